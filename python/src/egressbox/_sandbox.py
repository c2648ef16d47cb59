"""The Sandbox class."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

from ._interpreter import Interpreter
from ._placement import Placement
from ._process import IsCancelled, execute, in_thread
from ._result import Result
from ._settings import Settings, StrPath, normalise, to_flags
from ._tempdir import holding

if TYPE_CHECKING:
    from typing_extensions import Unpack

Input = Union[str, bytes, bytearray, memoryview, None]

# Bytes kept of stdout, and of stderr: more than a model can read, and little for the caller to hold.
_MAX_OUTPUT = 1 << 20
_SUFFIXES = {"python": "py", "bash": "sh", "sh": "sh", "javascript": "js"}
_ALIASES = {"py": "python", "python3": "python", "shell": "sh", "js": "javascript", "node": "javascript"}
# Where a run's own files, such as run_code's, appear inside: outside /tmp, which a grant may replace with the host's.
_CODE_DIRECTORY = "/egressbox"
# A longer shell string goes in a file. Linux takes 128 KiB for one argument, and on a small stack for all together.
_MAX_SHELL_ARGUMENT = 64 << 10


class Sandbox:
    """A policy under which to run commands. Each run gets a fresh sandbox.

    The keywords are those of `Settings`. The object holds nothing else, so it can be pickled and
    shared between threads. Relative paths are resolved when it is made.
    """

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self._settings = normalise(settings)

    def __repr__(self) -> str:
        return " ".join(["<egressbox.Sandbox", *to_flags(self._settings)[0]]) + ">"

    def run(self, command: str | Sequence[StrPath], *, input: Input = b"", timeout: float | None = None) -> Result:
        """Run a list of arguments, or a string with ``sh -c``.

        A command that fails is a Result. SandboxError means that the sandbox failed.
        ``timeout`` replaces the setting of that name for this run.
        """
        return self._run(command, input, timeout, never)

    def run_code(
        self, code: str, language: str = "python", *, input: Input = b"", timeout: float | None = None
    ) -> Result:
        """Run source text in ``python``, ``bash``, ``sh`` or ``javascript``. ``Python``, ``py`` and the like do too."""
        return self._run_code(code, language, input, timeout, never)

    async def arun(
        self, command: str | Sequence[StrPath], *, input: Input = b"", timeout: float | None = None
    ) -> Result:
        """Like `run`. Cancelling the task kills the command's whole tree."""
        return await in_thread(lambda cancelled: self._run(command, input, timeout, cancelled))

    async def arun_code(
        self, code: str, language: str = "python", *, input: Input = b"", timeout: float | None = None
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
        self, code: str, language: str, stdin: Input, timeout: float | None, cancelled: IsCancelled
    ) -> Result:
        if language_named(language) not in _SUFFIXES:
            raise ValueError(f"unknown language {language!r}; use one of {', '.join(_SUFFIXES)}")
        language = language_named(language)
        name = f"main.{_SUFFIXES[language]}"
        box = self._with(env={"PYTHONPATH": "."}) if language == "python" else self  # as if the file lay in "."
        argv = [*self._program(language), f"{_CODE_DIRECTORY}/{name}"]
        return box._execute(argv, {name: encode(code)}, stdin, timeout, cancelled)

    def _program(self, language: str) -> list[str]:
        """Return the arguments that run a file of this language."""
        if language == "python":
            return [self._python, "-u"]  # unbuffered, so that output survives a timeout
        return ["node" if language == "javascript" else language]

    def _run(
        self, command: str | Sequence[StrPath], stdin: Input, timeout: float | None, cancelled: IsCancelled
    ) -> Result:
        argv = ["sh", "-c", command] if isinstance(command, str) else [os.fsdecode(arg) for arg in command]
        if not argv:
            raise ValueError("the command is empty")
        if any("\0" in argument for argument in argv):
            raise ValueError("the command contains a NUL character")
        files = {}
        if isinstance(command, str) and len(os.fsencode(command)) > _MAX_SHELL_ARGUMENT:
            argv, files = ["sh", "-c", f". {_CODE_DIRECTORY}/command"], {"command": os.fsencode(command)}
        return self._execute(argv, files, stdin, timeout, cancelled)

    def _execute(
        self, argv: list[str], files: Mapping[str, bytes], stdin: Input, timeout: float | None, cancelled: IsCancelled
    ) -> Result:
        """Run argv with the interpreter shown, and with files in _CODE_DIRECTORY."""
        interpreter = Interpreter(self._python)
        placement = Placement(interpreter, self._settings)
        box = self._with(timeout=timeout, ro=placement.grants(), hide=placement.credentials())
        env = placement.variables(_merge_variables(interpreter.env, self._settings.get("env", {})))
        path = placement.search_path(os.pathsep.join([os.path.dirname(interpreter.executable), *os.get_exec_path()]))
        if launchers := placement.launchers():
            files = {**files, **{f"bin/{name}": text for name, text in launchers.items()}}
            originals = placement.inside(os.path.dirname(interpreter.executable))
            env["PATH"] = (env.get("PATH") or path).replace(originals, f"{_CODE_DIRECTORY}/bin:{originals}")

        with contextlib.ExitStack() as cleanup:
            if files:
                box = box._with(ro=f"{cleanup.enter_context(holding(files))}:{_CODE_DIRECTORY}")
            flags, carried = to_flags({**box._settings, "env": env})
            arguments = [*flags, "--", placement.program(argv[0]), *argv[1:]]
            environ = {**os.environ, "PATH": path, **carried}
            return execute(arguments, environ, encode(stdin), self._settings.get("max_output", _MAX_OUTPUT), cancelled)


def language_named(name: str) -> str:
    """Return our name for a language, given one that a model writes after three backticks."""
    return _ALIASES.get(name.lower(), name.lower())


def never() -> bool:
    """The IsCancelled of a run that only an exception can interrupt."""
    return False


def encode(data: Input) -> bytes:
    """Return text as UTF-8. A model can produce lone surrogates, which must not raise."""
    if isinstance(data, str):
        return data.encode(errors="backslashreplace")
    if data is None:
        return b""
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise TypeError(f"expected a string or bytes, not {type(data).__name__}")
    return bytes(data)


def _merge_variables(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = {**old, **new}
    for name in {"PATH", "PYTHONPATH"} & old.keys() & new.keys():
        values = (os.environ.get(name) if side[name] is None else side[name] for side in (new, old))
        merged[name] = os.pathsep.join(filter(None, values))
    return merged
