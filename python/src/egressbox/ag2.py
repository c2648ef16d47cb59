"""A code environment for AG2 1.x."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from ag2.tools.code import CodeLanguage, CodeRunResult

from ._call import language_named
from ._result import explain
from ._sandbox import Sandbox
from ._settings import StrPath, listed
from ._workspace import Workspace

__all__ = ["EgressboxEnvironment"]

_LANGUAGES = ("python", "bash", "javascript")


class EgressboxEnvironment:
    """For ``SandboxCodeTool(EgressboxEnvironment(allow=[...]))``.

    Args:
        work_dir: The writable working directory, kept between calls. By default a temporary one.
        languages: Those offered to the model, of python, bash and javascript.
        timeout: Seconds for each call.
        **settings: Any other keyword of egressbox.Sandbox.
    """

    def __init__(
        self,
        work_dir: StrPath | None = None,
        *,
        languages: Iterable[CodeLanguage] = ("python", "bash"),
        timeout: float = 60,
        **settings: Any,
    ) -> None:
        self._languages = tuple(cast("CodeLanguage", language_named(name)) for name in listed(languages))
        for language in self._languages:
            if language not in _LANGUAGES:
                raise ValueError(f"unknown language {language!r}; use one of {', '.join(_LANGUAGES)}")
        self._workspace = Workspace(Sandbox(timeout=timeout, **settings), work_dir)

    @property
    def supported_languages(self) -> tuple[CodeLanguage, ...]:
        return self._languages

    @property
    def work_dir(self) -> Path:
        return self._workspace.directory

    async def run(self, code: str, language: CodeLanguage, *, context: object = None) -> CodeRunResult:
        if language_named(language) not in self._languages:
            return CodeRunResult(f"{language} is not available; use {' or '.join(self._languages)}", 2)
        result = await self._workspace.sandbox.arun_code(code, language)
        return CodeRunResult((result.stdout + result.stderr + explain(result)).strip(), result.exit_code)

    def close(self) -> None:
        """Remove what pip installed, and the working directory if it is a temporary one."""
        self._workspace.close()
