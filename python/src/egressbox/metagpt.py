"""Sandboxes MetaGPT 0.8's actions RunCode and ExecuteNbCode."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metagpt.actions.di.execute_nb_code import ExecuteNbCode
from metagpt.actions.run_code import RunCode
from metagpt.const import CONFIG_ROOT, METAGPT_ROOT

from ._notebook import Notebooks
from ._result import explain
from ._sandbox import Sandbox
from ._settings import Settings, StrPath, grants
from ._workspace import Packages, with_packages

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["install"]

_TIMEOUT = 10  # seconds, as in RunCode.run_script
_PIP_TIMEOUT = 300  # enough for large wheels

# Runs the code on stdin, and writes [result, error] to stdout. What the code prints goes to stderr.
_RUN_TEXT = """
import json, os, sys
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
namespace = {}
try:
    exec(sys.stdin.buffer.read().decode(), namespace)
    value, error = namespace.get("result", ""), ""
except Exception as exception:
    value, error = "", str(exception) or type(exception).__name__
try:
    text = json.dumps([value, error], default=lambda array: array.tolist())
except Exception:
    text = json.dumps([repr(value), error])
answer.write(text)
answer.close()
"""

_NEED_PYTEST = """
import importlib.util, runpy, sys
if importlib.util.find_spec("pytest") is None:
    sys.argv[1:] = ["install", "pytest"]
    runpy.run_module("pip", run_name="__main__")
"""


def install(**settings: Unpack[Settings]) -> None:
    """Make every RunCode and ExecuteNbCode in this process use a sandbox with these settings, whichever role has it.

    The classes are changed in place, not subclassed: MetaGPT routes messages by an action's class name.
    A later call replaces the settings.
    """
    # These hold the model's API key, and the first usually lies in the working directory, which is visible.
    configs = [METAGPT_ROOT / "config/config2.yaml", CONFIG_ROOT / "config2.yaml"]
    sandbox = Sandbox(**settings)._with(
        quiet=True, no_entrypoint=True, hide=[path for path in configs if path.exists()]
    )
    runner = _Runner(sandbox._with(timeout=sandbox._settings.get("timeout", _TIMEOUT)))
    RunCode.run_text = staticmethod(runner.run_text)
    RunCode.run_script = staticmethod(runner.run_script)
    Notebooks(sandbox._settings).take_over(ExecuteNbCode)


class _Runner:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._packages: defaultdict[Path, Packages] = defaultdict(Packages)  # by project

    async def run_text(self, code: str) -> tuple[Any, str]:
        """Return the code's variable ``result``, and an error or ""."""
        result = await self._sandbox.arun([self._sandbox._python, "-c", _RUN_TEXT], input=code)
        try:
            # The code can write what it likes here, so this is JSON and never pickle.
            value, error = json.loads(result.stdout)
        except (ValueError, TypeError, RecursionError):
            value, error = "", f"{result.stderr}the code exited with status {result.exit_code} and no result"
        if result.exit_code != 0 and not error:
            error = f"{result.stderr}the run ended with status {result.exit_code} after the code had set its result"
        return value, f"{error}{explain(result)}" if error else ""

    async def run_script(
        self,
        working_directory: StrPath,
        additional_python_paths: Sequence[StrPath] = (),
        command: Sequence[str] = (),
    ) -> tuple[str, str]:
        """Install the project's requirements, run command in it, and return stdout and stderr."""
        project = Path(working_directory).resolve()
        sandbox = self._for_project(project, [project / path for path in additional_python_paths])
        errors = await _install_dependencies(sandbox, project)
        if list(command[:1]) == ["python"]:  # a system may have only python3
            command = [*sandbox._program("python"), *command[1:]]
        result = await sandbox.arun(command)
        return result.stdout, errors + result.stderr + explain(result)

    def _for_project(self, project: Path, python_paths: list[Path]) -> Sandbox:
        # MetaGPT goes on to read, write and commit the project on the host, following any link in it.
        # So the code's writes go to an overlay and are dropped, unless the caller granted the project.
        in_place = [source for source, dest in grants(self._sandbox._settings, "rw") if source == dest]
        granted = any(project.is_relative_to(source.resolve()) for source in in_place)
        sandbox = self._sandbox._with(
            workdir=project,
            overlay=[] if granted else [project],
            ro=[path for path in python_paths if not path.is_relative_to(project) and path.exists()],
        )
        search_path = os.pathsep.join(map(str, [project, *python_paths]))
        return with_packages(sandbox, self._packages[project].path)._searching(PYTHONPATH=search_path)


async def _install_dependencies(sandbox: Sandbox, project: Path) -> str:
    """Install requirements.txt and pytest. Return why the former failed; like MetaGPT, go on regardless."""
    errors = ""
    requirements = project / "requirements.txt"
    if requirements.is_file() and requirements.stat().st_size > 0:
        pip = [sandbox._python, "-m", "pip", "install", "-q", "-r", "requirements.txt"]
        result = await sandbox.arun(pip, timeout=_PIP_TIMEOUT)
        if result.exit_code != 0:
            errors = f"pip install -r requirements.txt failed:\n{result.stderr}{explain(result)}\n"
    await sandbox.arun([sandbox._python, "-c", _NEED_PYTEST], timeout=_PIP_TIMEOUT)
    return errors
