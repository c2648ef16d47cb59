"""Temporary directories on the host that a sandbox is shown."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path

log = logging.getLogger("egressbox")


class TempDir:
    """A directory that is made on first use, and removed with this object.

    Not tempfile.TemporaryDirectory: a fork of the caller removes that one when it exits, and before
    Python 3.11.8 its clean-up changes modes through symlinks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._path: Path | None = None

    def __reduce__(self) -> tuple[type[TempDir], tuple[()]]:
        return type(self), ()  # a copy gets a directory of its own

    @property
    def path(self) -> Path:
        with self._lock:
            if self._path is None:
                path = Path(tempfile.mkdtemp(prefix="egressbox-")).resolve()
                self._remove = weakref.finalize(self, _remove_tree, path, os.getpid())
                self._fill(path)
                give_to_invoker(path)
                self._path = path
            return self._path

    def _fill(self, path: Path) -> None:
        """A subclass writes its files here, before any other process can."""

    def remove(self) -> None:
        with self._lock:
            if self._path is not None:
                self._remove()
                self._path = None


def _remove_tree(path: Path, owner: int) -> None:
    if os.getpid() != owner:  # a fork
        return
    with contextlib.suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        log.error("Failed to delete temporary directory %s: it holds something that cannot be removed", path)


class _Files(TempDir):
    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__()
        self._files = files

    def _fill(self, path: Path) -> None:
        # One level down, so that the directory can be readable inside and still private on the host.
        write_for_all(path / "files", self._files)


@contextlib.contextmanager
def holding(files: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a temporary directory with these files."""
    directory = _Files(files)
    try:
        yield directory.path / "files"
    finally:
        directory.remove()


def write_for_all(directory: Path, files: Mapping[str, bytes]) -> None:
    """Make a directory of files that the command can read and run, whoever it runs as and whatever the umask."""
    directory.mkdir()
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)


def give_to_invoker(directory: Path) -> None:
    """Under sudo the binary opens paths as the invoker, who must therefore own our temporary directories."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() == 0 and uid.isdecimal() and gid.isdecimal():
        os.chown(directory, int(uid), int(gid), follow_symlinks=False)
