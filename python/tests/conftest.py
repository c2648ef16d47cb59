from __future__ import annotations

import functools
import http.server
import os
import pwd
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from egressbox import Session
from images import debian_image
from lab import SYSTEM_PYTHON, USER, far_side, write_wheel


def pytest_configure(config: pytest.Config) -> None:
    if "LAB" not in os.environ:
        raise pytest.UsageError("these tests send packets, so they run only in the lab; use python/check")
    # Not under /tmp: the sandbox has its own, where a stray write would seem to succeed.
    config.option.basetemp = tempfile.mkdtemp(dir=os.environ["LAB"])


@pytest.fixture(autouse=True)
def contained(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Each test has its own working directory, and fails if anything reached forbidden.test."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    yield
    assert int(urllib.request.urlopen("http://203.0.113.1/leaked").read()) == 0
    assert "forbidden" not in far_side("dns.log")


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """No test uses the images and snapshots of whoever runs it."""
    path = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EGRESSBOX_STORE", str(path))
        yield path


@pytest.fixture(scope="session")
def debian(tmp_path_factory: pytest.TempPathFactory) -> str:
    """A value for ``image``; see debian_image."""
    return debian_image(tmp_path_factory.mktemp("debian"))


@pytest.fixture
def session() -> Iterator[Session]:
    with Session() as session:
        yield session


@pytest.fixture
def anyio_backend() -> str:
    """For the suites whose tests are marked anyio. The package supports no other backend."""
    return "asyncio"


@pytest.fixture
def victim(tmp_path: Path) -> Iterator[Path]:
    """A file outside every grant, which must stay as it is."""
    path = tmp_path / "outside" / "victim"
    path.parent.mkdir()
    path.write_text("untouched")
    yield path
    assert path.read_text() == "untouched"
    assert os.listdir(path.parent) == ["victim"]


@pytest.fixture
def sudo(monkeypatch: pytest.MonkeyPatch) -> dict[str, Any]:
    """Pose as started by the lab's ordinary user through sudo. Returns the settings that this user needs."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    invoker = pwd.getpwuid(USER)
    monkeypatch.setenv("SUDO_UID", str(invoker.pw_uid))
    monkeypatch.setenv("SUDO_GID", str(invoker.pw_gid))
    monkeypatch.chdir(invoker.pw_dir)
    return {"python": SYSTEM_PYTHON}


@pytest.fixture
def index(tmp_path: Path) -> Iterator[dict[str, Any]]:
    """The settings under which pip can install from a local index.

    It has `labpkg`, whose ANSWER is 42, and versions 0.1 and 0.2 of `iniconfig`, which the caller has too.
    `bypth` can be imported only through its .pth file.
    """
    root = tmp_path / "index"
    write_wheel(root, "labpkg", "1.0", {"labpkg.py": "ANSWER = 42\n"})
    write_wheel(root, "iniconfig", "0.1", {"iniconfig.py": "V = 1\n", "only_in_the_first.py": ""})
    write_wheel(root, "iniconfig", "0.2", {"iniconfig.py": "V = 2\n"})
    write_wheel(root, "bypth", "1.0", {"bypth.pth": "elsewhere\n", "elsewhere/bypth.py": ""})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(root))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        address = f"localhost:{server.server_port}"
        yield {"allow": [address], "env": {"PIP_INDEX_URL": f"http://{address}/"}}
        server.shutdown()
