"""What the adapters share: a working directory and installed packages that last from run to run."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from ._interpreter import Interpreter
from ._sandbox import Sandbox, give_to_invoker


class TempDir:
    """A directory for sandboxed code to write, made on first use and removed with this object.

    Not tempfile.TemporaryDirectory: before Python 3.11.8 its clean-up changes modes through symlinks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._path: Path | None = None

    def __reduce__(self) -> tuple[type[TempDir], tuple[()]]:
        return TempDir, ()  # a copy gets a directory of its own

    @property
    def path(self) -> Path:
        with self._lock:
            if self._path is None:
                self._path = Path(tempfile.mkdtemp(prefix="egressbox-")).resolve()
                self._remove = weakref.finalize(self, _remove_tree, self._path, os.getpid())
                give_to_invoker(self._path)
            return self._path

    def remove(self) -> None:
        with self._lock:
            if self._path is not None:
                self._remove()
                self._path = None


def _remove_tree(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not in a fork
        with contextlib.suppress(RecursionError):
            shutil.rmtree(path, ignore_errors=True)


def with_packages(sandbox: Sandbox, prefix: Path) -> Sandbox:
    """Make ``pip install`` work inside: it writes to prefix, since the interpreter is read-only."""
    python = sandbox._python
    path = [os.path.dirname(python), *os.get_exec_path()] if "PATH" not in sandbox._settings.get("env", {}) else []
    return sandbox._with(
        rw=prefix,
        env={
            "PIP_PREFIX": str(prefix),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_RETRIES": "1",  # a refusal is final; the default spends seconds on it
            "PYTHONPATH": os.pathsep.join(Interpreter(python).site_directories(prefix)),
            "PATH": os.pathsep.join([str(prefix / "bin"), *path]),
        },
    )


class Workspace:
    """A sandbox whose working directory, and what pip installs, outlast a run."""

    def __init__(self, sandbox: Sandbox, directory: str | os.PathLike[str] | None) -> None:
        for name in ("scratch", "workdir"):
            if name in sandbox._settings:
                raise TypeError(f"{name} cannot be set here; name the working directory with work_dir")
        self.given = None if directory is None else Path(directory)
        # Resolved once, before any code has run that could plant a link on the way.
        self._real = None if directory is None else Path(directory).resolve()
        if self._real is not None:
            self._real.mkdir(parents=True, exist_ok=True)
        self._base = sandbox
        self._temporary = TempDir()
        self._packages = TempDir()

    @property
    def directory(self) -> Path:
        return self._real or self._temporary.path

    @property
    def packages(self) -> Path:
        """Where pip installs. After close(), and in a copy, it is a new directory."""
        return self._packages.path

    @property
    def sandbox(self) -> Sandbox:
        # Quiet, because the adapters append refusals from the result, where the output cap cannot cut them.
        return with_packages(self._base._with(scratch=self.directory, quiet=True), self.packages)

    def close(self) -> None:
        """Remove the packages, and the working directory if it is a temporary one."""
        self._temporary.remove()
        self._packages.remove()
