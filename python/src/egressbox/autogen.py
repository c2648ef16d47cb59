"""A code executor for Microsoft AutoGen (autogen-core 0.7)."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import Any, ClassVar

from autogen_core import CancellationToken, Component
from autogen_core.code_executor import (
    CodeBlock,
    CodeExecutor,
    CodeResult,
    FunctionWithRequirements,
    FunctionWithRequirementsStr,
)
from autogen_core.code_executor._func_with_reqs import build_python_functions_file, to_stub
from pydantic import BaseModel
from typing_extensions import Self

from ._blocks import BlockRunner, executor_sandbox
from ._call import IsCancelled
from ._settings import Paths, Strings, without_secrets
from ._stateful_blocks import StatefulRunner
from ._threads import in_thread
from ._workspace import Workspace

__all__ = ["CommandLineCodeResult", "EgressboxCodeExecutor", "EgressboxCodeExecutorConfig", "StatefulCodeResult"]


@dataclass
class CommandLineCodeResult(CodeResult):
    code_file: str | None
    """The file that the first block was saved to."""


@dataclass
class StatefulCodeResult(CommandLineCodeResult):
    output_files: list[Path]
    """The images that the blocks have shown. They are the caller's to remove."""


class EgressboxCodeExecutorConfig(BaseModel):
    """A stored executor. It holds no secret's value, no functions and no temporary directory."""

    timeout: int = 60
    work_dir: str | None = None
    functions_module: str = "functions"
    cleanup_temp_files: bool = True
    stateful: bool | None = None
    settings: dict[str, Any] = {}
    """The keywords of egressbox.Sandbox; fs_read, max_procs and the like are stored as these."""


class EgressboxCodeExecutor(CodeExecutor, Component[EgressboxCodeExecutorConfig]):
    """LocalCommandLineCodeExecutor's arguments and behaviour, with each block run in a sandbox.

    Args:
        fs_read: Paths that the code may read, besides the system and the interpreter.
        fs_write: Paths that it may write, besides ``work_dir``.
        net_allow: Destinations that it may reach. There are none by default.
        max_memory_mb: A limit on the memory of all its processes together.
        max_procs: A limit on its processes. The kernel counts threads, so 24 are added for those.
        stateful: Run all blocks in one session, where Python's variables last and images come back as files.
        **settings: Any other keyword of egressbox.Sandbox.
    """

    component_config_schema = EgressboxCodeExecutorConfig
    component_provider_override = "egressbox.autogen.EgressboxCodeExecutor"

    SUPPORTED_LANGUAGES: ClassVar[list[str]] = ["bash", "shell", "sh", "pwsh", "powershell", "ps1", "python"]
    FUNCTION_PROMPT_TEMPLATE: ClassVar[str] = (
        "The module `$module_name` defines the functions below. "
        "To use one named `foo`, write `from $module_name import foo`.\n\n$functions"
    )

    def __init__(
        self,
        timeout: int = 60,
        work_dir: Path | str | None = None,
        functions: Sequence[FunctionWithRequirements[Any, Any] | Callable[..., Any] | FunctionWithRequirementsStr] = (),
        functions_module: str = "functions",
        cleanup_temp_files: bool = True,
        virtual_env_context: SimpleNamespace | None = None,
        *,
        fs_read: Paths = (),
        fs_write: Paths = (),
        net_allow: Strings = (),
        max_memory_mb: int | None = None,
        max_procs: int | None = None,
        stateful: bool = False,
        **settings: Any,
    ) -> None:
        if not functions_module.isidentifier():
            raise ValueError("Module name must be a valid Python identifier")
        self._sandbox = executor_sandbox(
            settings, timeout, virtual_env_context, fs_read, fs_write, net_allow, max_memory_mb, max_procs
        )
        self._workspace = Workspace(self._sandbox, work_dir)
        if work_dir is not None and self._workspace.directory == Path.cwd():
            warnings.warn(
                "Using the current directory as work_dir is deprecated. The code can change all of it; name another.",
                DeprecationWarning,
                stacklevel=2,
            )
        self._timeout = timeout
        self._functions = list(functions)
        self._functions_module = functions_module
        self._cleanup_temp_files = cleanup_temp_files
        arguments = (self._workspace, _file_name, self._functions, functions_module, build_python_functions_file)
        self._runner = StatefulRunner(*arguments, timeout) if stateful else BlockRunner(*arguments)

    @property
    def timeout(self) -> int:
        return self._timeout

    @property
    def work_dir(self) -> Path:
        return self._workspace.given or self._workspace.directory

    @property
    def functions_module(self) -> str:
        return self._functions_module

    @property
    def cleanup_temp_files(self) -> bool:
        return self._cleanup_temp_files

    def format_functions_for_prompt(self, prompt_template: str = FUNCTION_PROMPT_TEMPLATE) -> str:
        """Fill ``$module_name`` and ``$functions`` (their stubs) into prompt_template."""
        stubs = "\n\n".join(to_stub(function) for function in self._functions)
        return Template(prompt_template).substitute(module_name=self._functions_module, functions=stubs)

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CommandLineCodeResult:
        """Run the blocks up to the first that fails. Exit code 124 is a timeout, 125 a cancelled token."""

        def work(task_cancelled: IsCancelled) -> CommandLineCodeResult:
            return self._execute(code_blocks, lambda: task_cancelled() or cancellation_token.is_cancelled())

        return await in_thread(work)

    def _execute(self, blocks: list[CodeBlock], cancelled: IsCancelled) -> CommandLineCodeResult:
        outcome = self._runner.run(blocks, dict.fromkeys(self.SUPPORTED_LANGUAGES, True), cancelled)
        if self._cleanup_temp_files:
            for path in outcome.files:
                self._runner.remove(path)
        if isinstance(self._runner, StatefulRunner):
            return StatefulCodeResult(outcome.exit_code, outcome.output, outcome.code_file, outcome.images)
        return CommandLineCodeResult(outcome.exit_code, outcome.output, outcome.code_file)

    async def start(self) -> None:
        """Nothing needs starting: the sandbox is made when a block runs."""

    async def stop(self) -> None:
        """Remove what pip installed, and the working directory if it is a temporary one."""
        if isinstance(runner := self._runner, StatefulRunner):
            await in_thread(lambda _: runner.close())
        self._workspace.close()

    async def restart(self) -> None:
        """With ``stateful``, end the session with its variables, processes and packages. ``work_dir`` stays."""
        if isinstance(runner := self._runner, StatefulRunner):
            await in_thread(lambda _: runner.close())
            return
        warnings.warn(
            "No process outlives its code block, so there is nothing to restart. No action is taken.", stacklevel=2
        )

    def _to_config(self) -> EgressboxCodeExecutorConfig:
        settings = without_secrets(self._sandbox._settings)
        return EgressboxCodeExecutorConfig(
            timeout=settings.pop("timeout"),
            work_dir=str(self._workspace.directory) if self._workspace.given else None,
            functions_module=self._functions_module,
            cleanup_temp_files=self._cleanup_temp_files,
            stateful=isinstance(self._runner, StatefulRunner) or None,
            settings=settings,
        )

    @classmethod
    def _from_config(cls, config: EgressboxCodeExecutorConfig) -> Self:
        return cls(**config.model_dump(exclude={"settings"}, exclude_none=True), **config.settings)


def _file_name(code: str, directory: Path) -> str | None:
    first_line = code.partition("\n")[0]
    if not first_line.startswith("# filename:"):
        return None
    return str((directory / first_line.split(":")[1].strip()).resolve().relative_to(directory))
