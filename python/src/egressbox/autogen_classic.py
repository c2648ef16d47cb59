"""A code executor for classic AutoGen (the distribution ``autogen``, 0.14)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from autogen.coding.base import CodeBlock, CommandLineCodeResult
from autogen.coding.func_with_reqs import _build_python_functions_file
from autogen.coding.local_commandline_code_executor import LocalCommandLineCodeExecutor
from autogen.coding.utils import _get_file_name_from_content

from ._blocks import BlockRunner, executor_sandbox
from ._call import never
from ._settings import Paths, Strings
from ._workspace import Workspace

__all__ = ["EgressboxCodeExecutor"]


class EgressboxCodeExecutor(LocalCommandLineCodeExecutor):
    """For ``UserProxyAgent(code_execution_config={"executor": EgressboxCodeExecutor()})``.

    It takes LocalCommandLineCodeExecutor's arguments, but ``work_dir`` defaults to a temporary
    directory. The keyword-only arguments are those of egressbox.autogen.EgressboxCodeExecutor.
    """

    def __init__(
        self,
        timeout: int = 60,
        virtual_env_context: SimpleNamespace | None = None,
        work_dir: Path | str | None = None,
        functions: Sequence[Callable[..., Any]] = (),
        functions_module: str = "functions",
        execution_policies: dict[str, bool] | None = None,
        *,
        fs_read: Paths = (),
        fs_write: Paths = (),
        net_allow: Strings = (),
        max_memory_mb: int | None = None,
        max_procs: int | None = None,
        **settings: Any,
    ) -> None:
        sandbox = executor_sandbox(
            settings, timeout, virtual_env_context, fs_read, fs_write, net_allow, max_memory_mb, max_procs
        )
        workspace = Workspace(sandbox, work_dir)
        super().__init__(
            timeout=timeout,
            work_dir=workspace.given or workspace.directory,
            functions=list(functions),
            functions_module=functions_module,
            execution_policies=execution_policies,
        )
        self._runner = BlockRunner(
            workspace, _get_file_name_from_content, self.functions, functions_module, _build_python_functions_file
        )

    def execute_code_blocks(self, code_blocks: list[CodeBlock]) -> CommandLineCodeResult:
        """Run the blocks up to the first that fails. Exit code 124 is a timeout."""
        # This never calls the base class's method, which would run the code on the host.
        languages = {name: self.execution_policies.get(name, False) for name in self.SUPPORTED_LANGUAGES}
        outcome = self._runner.run(code_blocks, languages, never)
        return CommandLineCodeResult(exit_code=outcome.exit_code, output=outcome.output, code_file=outcome.code_file)
