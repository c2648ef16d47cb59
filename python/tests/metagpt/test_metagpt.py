from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import Any

import pytest
from metagpt.actions import ExecuteNbCode, RunCode
from metagpt.actions.summarize_code import SummarizeCode
from metagpt.const import METAGPT_ROOT
from metagpt.context import Context
from metagpt.environment import Environment
from metagpt.provider.base_llm import BaseLLM
from metagpt.roles import QaEngineer
from metagpt.schema import Message, RunCodeContext
from metagpt.utils.git_repository import GitRepository
from metagpt.utils.project_repo import ProjectRepo

from egressbox.metagpt import install
from images import IN_THE_IMAGE, PROBE
from lab import STUBBORN, fetch, run_example, stubborn_runs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class ScriptedLLM(BaseLLM):
    def __init__(self, *replies: str) -> None:
        self.replies = iter(replies)
        self.heard: list[str] = []

    async def aask(self, msg: str, *args: Any, **kwargs: Any) -> str:
        self.heard.append(msg)
        return next(self.replies)

    _achat_completion = acompletion = _achat_completion_stream = None


def run_text(code: str) -> tuple[Any, str]:
    return asyncio.run(RunCode.run_text(code))


def run_script(project: Path, *command: str, paths: tuple[Path, ...] = ()) -> tuple[str, str]:
    return asyncio.run(RunCode(llm=ScriptedLLM()).run_script(project, list(paths), list(command)))


@pytest.fixture
def project(tmp_path: Path) -> Path:
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_qa_engineer_writes_runs_and_debugs_a_test(project: Path, victim: Path) -> None:
    install(allow=["api.internal:443"])
    # MetaGPT saves its report under this name next, and would follow a link.
    plant = f"import os; os.symlink('{victim}', 'test_outputs/test_calc.py.json')"
    model = ScriptedLLM(
        f"```python\n{plant}\n{fetch('forbidden.test')}\n```",
        "## Status:\nFAIL\n## Send To:\nQaEngineer\n",
        f"```python\nimport os, calc; print(calc.ANSWER, os.getenv('HOST_SECRET'))\n{fetch('api.internal')}\n```",
        "## Status:\nPASS\n## Send To:\nNoOne\n",
    )
    context = Context(git_repo=GitRepository(project), src_workspace=project / "calc")
    context.repo = ProjectRepo(context.git_repo)
    (project / "calc").mkdir()
    (project / "calc/calc.py").write_text("ANSWER = 42\n")
    engineer = QaEngineer(context=context)
    engineer.llm = model
    environment = Environment(context=context)
    environment.add_role(engineer)
    environment.publish_message(Message(content="The code is written.", cause_by=SummarizeCode))
    asyncio.run(environment.run(k=4))

    _, first_run, debugging, second_run = model.heard
    assert "egressbox: blocked forbidden.test" in first_run
    assert "egressbox: blocked forbidden.test" in debugging
    assert "42 None\npong\n" in second_run


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("result = 1 + 1", (2, "")),
        ("print('noise'); result = {'a': [1.5, None, True, 'é']}", ({"a": [1.5, None, True, "é"]}, "")),
        ("x = 1", ("", "")),
        ("result = 1 / 0", ("", "division by zero")),
        ("assert False", ("", "AssertionError")),
        ("import numpy; result = numpy.arange(2)", ([0, 1], "")),
        ("result = {1}", ("{1}", "")),
        ("import os; result = os.getenv('HOST_SECRET')", (None, "")),
        ("import os; os._exit(3)", ("", "the code exited with status 3 and no result")),
        (
            "import atexit, os; atexit.register(os._exit, 3); result = 1",
            (1, "the run ended with status 3 after the code had set its result"),
        ),
    ],
)
def test_run_text(code: str, expected: tuple[Any, str]) -> None:
    install()
    assert run_text(code) == expected


def test_a_result_is_never_unpickled(victim: Path) -> None:
    install()
    code = f"""
import os
class Value:
    def __reduce__(self): return os.remove, ({str(victim)!r},)
    def __repr__(self): return "a value"
result = Value()
"""
    assert run_text(code) == ("a value", "")


def test_the_api_key_is_hidden() -> None:
    os.chdir(METAGPT_ROOT)
    Path("notes").write_text("shown")
    install()
    assert run_text("result = open('notes').read()") == ("shown", "")
    assert "api_key" in Path("config/config2.yaml").read_text()
    assert run_text("result = open('config/config2.yaml').read()")[0] == ""


def test_text_mode_tells_the_model_of_a_refusal() -> None:
    install()
    action = RunCode(i_context=RunCodeContext(mode="text", code=fetch("forbidden.test")), llm=ScriptedLLM("FAIL"))
    assert "egressbox: blocked forbidden.test" in asyncio.run(action.run()).stderr


def test_requirements_are_installed_inside(project: Path, index: dict[str, Any], tmp_path: Path) -> None:
    (project / "requirements.txt").write_text("labpkg\n")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/extra.py").write_text("X = 2\n")
    command = ("python", "-c", "import labpkg, extra, pytest; print(labpkg.ANSWER * extra.X)")
    install(**index)
    assert run_script(project, *command, paths=(tmp_path / "lib",)) == ("84\n", "")
    with pytest.raises(ModuleNotFoundError):
        __import__("labpkg")

    install(env={"PIP_INDEX_URL": "https://forbidden.test/"})
    stdout, stderr = run_script(project, *command)
    assert (stdout, "egressbox: blocked forbidden.test" in stderr) == ("", True)


def test_writes_last_only_under_a_grant(project: Path) -> None:
    install()
    assert run_script(project, "sh", "-c", "echo 42 > made; cat made")[0] == "42\n"
    assert os.listdir(project) == []
    install(rw=project)
    run_script(project, "touch", "made")
    assert os.listdir(project) == ["made"]


@pytest.mark.parametrize("time", ["2min", "30 seconds", "30S", "1h 30m", "1d"])
def test_install_takes_a_time_as_the_binary_spells_it(time: str) -> None:
    install(timeout=time)
    assert run_text("result = 42")[0] == 42


def test_timeout(project: Path) -> None:
    install(timeout=1)
    assert "timeout limit" in run_script(project, "sh", "-c", STUBBORN)[1]
    assert not stubborn_runs()
    assert "timeout limit" in run_text("while True: pass")[1]


def test_example() -> None:
    output = run_example("metagpt_run_code.py")
    assert "(5050, '')" in output
    assert "egressbox: blocked exfil.test" in output


def test_on_an_image(debian: str, project: Path, index: dict[str, Any]) -> None:
    install(image=debian, **index)
    assert run_text("import sys, of_the_image; result = sys.executable") == ("/usr/bin/python3", "")
    (project / "requirements.txt").write_text("labpkg\n")
    (project / "calc.py").touch()
    (project / "tests").mkdir()
    (project / "tests/probe.py").write_text(f"import calc, labpkg; {PROBE}")
    assert run_script(project, "python", "tests/probe.py") == (IN_THE_IMAGE + "\n", "")

    async def cells() -> tuple[str, bool]:
        action = ExecuteNbCode()
        outcome = await action.run(f"open('new', 'w').close(); {PROBE}")
        await action.terminate()
        return outcome

    assert asyncio.run(cells()) == (IN_THE_IMAGE + "\n", True)
