"""What the adapters share: a working directory and installed packages that last from run to run."""

from __future__ import annotations

import os
from importlib import resources
from pathlib import Path

from ._interpreter import Interpreter
from ._sandbox import Sandbox
from ._tempdir import TempDir, give_to_invoker, write_for_all

# Where the two halves of Packages appear inside: outside /tmp, which a grant may replace.
_PREFIX = "/egressbox-pip/prefix"
_STARTUP = "/egressbox-pip/startup"


class Packages(TempDir):
    """Holds ``prefix``, where pip installs, and ``startup``, which adjusts Python and pip to that."""

    def _fill(self, path: Path) -> None:
        source = resources.files("egressbox").joinpath("_sitecustomize.py").read_bytes()
        write_for_all(path / "startup", {"sitecustomize.py": source})
        # pip takes the prefix for a virtual environment, and warns if that lacks this file.
        write_for_all(path / "prefix", {"pyvenv.cfg": b"include-system-site-packages = true\n"})
        give_to_invoker(path / "prefix")


def with_packages(sandbox: Sandbox, packages: Path) -> Sandbox:
    """Make ``pip install`` work inside. The interpreter is read-only, so it writes to the path of a Packages."""
    interpreter = Interpreter(sandbox._python)
    path = [os.path.dirname(interpreter.executable), *os.get_exec_path()]
    if "PATH" in sandbox._settings.get("env", {}):
        path = []
    return sandbox._with(
        rw=f"{packages}/prefix:{_PREFIX}",
        ro=f"{packages}/startup:{_STARTUP}",
        env={
            "PIP_PREFIX": _PREFIX,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_RETRIES": "1",  # a refusal is final; the default spends seconds on it
            "PYTHONPATH": os.pathsep.join([_STARTUP, *interpreter.site_directories(Path(_PREFIX))]),
            "PATH": os.pathsep.join([f"{_PREFIX}/bin", *path]),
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
        self._packages = Packages()

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _packages=Packages())  # an older pickle has a plain TempDir there

    @property
    def directory(self) -> Path:
        return self._real or self._temporary.path

    @property
    def packages(self) -> Path:
        """What holds the installed packages. After close(), and in a copy, it is a new directory."""
        return self._packages.path

    @property
    def sandbox(self) -> Sandbox:
        # Quiet, because the adapters append refusals from the result, where the output cap cannot cut them.
        return with_packages(self._base._with(scratch=self.directory, quiet=True), self.packages)

    def close(self) -> None:
        """Remove the packages, and the working directory if it is a temporary one."""
        self._temporary.remove()
        self._packages.remove()
