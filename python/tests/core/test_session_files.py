"""File operations resolve inside, with a command's rights."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from egressbox import Session
from lab import output_of


@pytest.fixture
def session() -> Iterator[Session]:
    with Session(ro=".") as session:
        yield session


def test_files_round_trip(session: Session) -> None:
    odd = os.fsdecode(b"d/\xff\n")
    session.write_file(odd, "é")
    session.write_file(Path("d/e/f"), io.BytesIO(b"longer"))
    session.write_file("d/e/f", memoryview(b"short"))
    session.run("ln -s e d/link; mkfifo d/pipe")
    assert (session.read_file(odd), session.read_file("d/link/../link/f")) == ("é".encode(), b"short")
    entries = session.list_dir("d")
    assert [(entry.name, entry.kind) for entry in entries] == [
        ("e", "directory"),
        ("link", "symlink"),
        ("pipe", "other"),
        (odd[2:], "file"),
    ]
    assert entries[-1].size == 2
    with pytest.raises(TypeError):
        session.write_file("d/e/f", io.StringIO("text"))
    with session.open_file("d/e/f") as file:
        assert file.read(2) == b"sh"


def test_a_long_listing(session: Session) -> None:
    session.run("seq -f %0200g 2500 | xargs touch")
    assert len(session.list_dir()) == 2500


@pytest.mark.parametrize("link", ["{}", "/proc/1/root{}", "/proc/self/root{}", "../../../..{}", "/proc/self/cwd/..{}"])
def test_a_planted_link_leads_to_no_host_file(session: Session, victim: Path, link: str) -> None:
    session.run(["ln", "-s", link.format(victim), "link"])
    session.run(["ln", "-s", link.format(victim.parent), "directory"])
    with pytest.raises((FileNotFoundError, PermissionError)):
        session.read_file("link")
    with pytest.raises((FileNotFoundError, PermissionError)):
        session.list_dir("directory")
    for name, target in (("link", victim), ("directory/new", victim.with_name("new"))):
        try:
            session.write_file(name, "spoiled")
        except OSError:
            continue
        assert session.run(["cat", target]).stdout == "spoiled"  # in a private directory; the fixture checks the host's


def test_inits_descriptors_lead_nowhere_else(session: Session, victim: Path) -> None:
    for fd in range(32):
        for directory in (f"/proc/1/fd/{fd}", f"/proc/self/fd/{fd}/..", f"/dev/fd/{fd}/../../../../.."):
            with pytest.raises(OSError, match="Errno"):
                session.read_file(f"{directory}{victim}")


def test_a_hidden_files_stand_in_is_not_taken_for_it() -> None:
    Path(".env").write_text("KEY=1")
    with Session(rw=".", workdir=".") as session:
        with pytest.raises(PermissionError, match="hidden"):
            session.read_file(".env")
        with pytest.raises(OSError, match="Errno"):
            session.write_file(".env", "x")
    assert Path(".env").read_text() == "KEY=1"


@pytest.mark.parametrize(
    ("path", "reading", "writing"),
    [
        ("", errno.ENOENT, errno.ENOENT),
        (".", errno.EISDIR, errno.EISDIR),
        ("fifo", errno.EINVAL, errno.EINVAL),
        ("/dev/zero", errno.EINVAL, errno.EINVAL),
        ("loop", errno.ELOOP, errno.ELOOP),
        ("closed", errno.EACCES, errno.EACCES),
        ("closed/x", errno.ENOTDIR, errno.ENOTDIR),
        ("/proc/self/status", errno.EACCES, None),
        ("{}/missing", errno.ENOENT, errno.EROFS),
    ],
)
def test_what_is_refused(session: Session, path: str, reading: int, writing: int | None) -> None:
    session.run("mkfifo fifo; ln -s loop loop; touch closed; chmod 0 closed")
    path = path.format(os.getcwd())
    with pytest.raises(OSError, match=rf"\[Errno {reading}\]") as caught:
        session.read_file(path)
    assert caught.value.filename == path
    with pytest.raises(OSError, match=rf"\[Errno {writing or ''}"):
        session.write_file(path, "x")


def test_a_huge_sparse_file_is_not_read(session: Session) -> None:
    session.run("truncate -s 1T huge")
    with pytest.raises(OSError, match="open_file"):
        session.read_file("huge")


def test_a_large_file_is_not_held_twice() -> None:
    code = """
import egressbox, resource
size = 300 << 20
with egressbox.Session(tmp_size="1G") as session:
    session.write_file("big", b"x" * size)
    assert len(session.read_file("big")) == size
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < size * 1.5)
"""
    assert output_of(sys.executable, "-c", code) == "True\n"
