"""The Sandbox class."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._interpreter import Interpreter
from ._process import IsCancelled, execute, in_thread
from ._result import Result
from ._settings import Settings, StrPath, normalise, to_flags

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Bytes kept of stdout, and of stderr: more than a model can read, and little for the caller to hold.
_MAX_OUTPUT = 1 << 20
_SUFFIXES = {"python": "py", "bash": "sh", "sh": "sh", "javascript": "js"}
# Where run_code's file appears inside: outside /tmp, which a grant may replace with the host's.
_CODE_DIRECTORY = "/egressbox"


class Sandbox:
    """A policy under which to run commands. Each run gets a fresh sandbox.

    The keywords are those of `Settings`. The object holds nothing else, so it can be pickled and
    shared between threads. Relative paths are resolved when it is made.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._settings = normalise(settings)

    def __repr__(self) -> str:
        return " ".join(["<egressbox.Sandbox", *to_flags(self._settings)[0]]) + ">"

    def run(
        self, command: str | Sequence[StrPath], *, input: str | bytes = b"", timeout: float | None = None
    ) -> Result:
        """Run a list of arguments, or a string with ``sh -c``.

        A command that fails is a Result. SandboxError means that the sandbox failed.
        ``timeout`` replaces the setting of that name for this run.
        """
        return self._run(command, input, timeout, never)

    def run_code(
        self, code: str, language: str = "python", *, input: str | bytes = b"", timeout: float | None = None
    ) -> Result:
        """Run source text in ``python``, ``bash``, ``sh`` or ``javascript``."""
        return self._run_code(code, language, input, timeout, never)

    async def arun(
        self, command: str | Sequence[StrPath], *, input: str | bytes = b"", timeout: float | None = None
    ) -> Result:
        """Like `run`. Cancelling the task kills the command's whole tree."""
        return await in_thread(lambda cancelled: self._run(command, input, timeout, cancelled))

    async def arun_code(
        self, code: str, language: str = "python", *, input: str | bytes = b"", timeout: float | None = None
    ) -> Result:
        """Like `run_code`. Cancelling the task kills the code's whole tree."""
        return await in_thread(lambda cancelled: self._run_code(code, language, input, timeout, cancelled))

    @property
    def _python(self) -> str:
        return self._settings.get("python") or sys.executable

    def _with(self, **settings: Any) -> Sandbox:
        """Return a copy with more settings. Lists and variables add up, search paths go in front."""
        merged = dict(self._settings)
        for name, value in normalise(settings).items():
            if name == "env":
                value = _merge_variables(merged.get(name, {}), value)
            elif isinstance(value, list):
                value = [*merged.get(name, []), *value]
            merged[name] = value
        return Sandbox(**merged)

    def _run_code(
        self, code: str, language: str, stdin: str | bytes, timeout: float | None, cancelled: IsCancelled
    ) -> Result:
        if language not in _SUFFIXES:
            raise ValueError(f"unknown language {language!r}; use one of {', '.join(_SUFFIXES)}")
        name = f"main.{_SUFFIXES[language]}"
        with tempfile.TemporaryDirectory(prefix="egressbox-") as private:
            # One level down, so that the directory can be readable inside and still private on the host.
            directory = Path(private, "code")
            directory.mkdir()
            (directory / name).write_bytes(encode(code))
            directory.chmod(0o755)
            (directory / name).chmod(0o644)
            give_to_invoker(private)
            box = self._with(ro=f"{directory}:{_CODE_DIRECTORY}")
            if language == "python":
                box = box._with(env={"PYTHONPATH": "."})  # as if the file lay in the working directory
            return box._run([*self._program(language), f"{_CODE_DIRECTORY}/{name}"], stdin, timeout, cancelled)

    def _program(self, language: str) -> list[str]:
        """Return the arguments that run a file of this language."""
        if language == "python":
            return [self._python, "-u"]  # unbuffered, so that output survives a timeout
        return ["node" if language == "javascript" else language]

    def _run(
        self, command: str | Sequence[StrPath], stdin: str | bytes, timeout: float | None, cancelled: IsCancelled
    ) -> Result:
        argv = ["sh", "-c", command] if isinstance(command, str) else [os.fspath(arg) for arg in command]
        if not argv:
            raise ValueError("the command is empty")
        interpreter = Interpreter(self._python)
        settings = self._with(timeout=timeout, ro=self._paths_for(interpreter))._settings
        settings["env"] = _merge_variables(interpreter.env, settings.get("env", {}))
        flags, carried = to_flags(settings)
        path = os.pathsep.join([os.path.dirname(interpreter.executable), *os.get_exec_path()])
        environ = {**os.environ, "PATH": path, **carried}
        cap = settings.get("max_output", _MAX_OUTPUT)
        return execute([*flags, "--", *argv], environ, encode(stdin), cap, cancelled)

    def _paths_for(self, interpreter: Interpreter) -> list[str]:
        """Return what to show of the interpreter, leaving out what the caller granted by name."""

        def paths(name: str) -> list[Path]:
            return [Path(grant.rsplit(":/", 1)[0]) for grant in self._settings.get(name, [])]

        named = [*paths("ro"), *paths("rw"), *paths("overlay")]
        writable = [*paths("rw"), *paths("overlay")]
        if "scratch" in self._settings:
            writable.append(Path(self._settings["scratch"]))
        return [path for path in interpreter.paths(writable, paths("hide")) if Path(path) not in named]


def never() -> bool:
    """The IsCancelled of a run that only an exception can interrupt."""
    return False


def encode(text: str | bytes) -> bytes:
    """Return text as UTF-8. A model can produce lone surrogates, which must not raise."""
    return text if isinstance(text, bytes) else text.encode(errors="backslashreplace")


def give_to_invoker(directory: StrPath) -> None:
    """Under sudo the binary opens paths as the invoker, who must therefore own our temporary directories."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() == 0 and uid.isdecimal() and gid.isdecimal():
        os.chown(directory, int(uid), int(gid), follow_symlinks=False)


def _merge_variables(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = {**old, **new}
    for name in {"PATH", "PYTHONPATH"} & old.keys() & new.keys():
        values = (os.environ.get(name) if side[name] is None else side[name] for side in (new, old))
        merged[name] = os.pathsep.join(filter(None, values))
    return merged
