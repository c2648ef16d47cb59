from __future__ import annotations

import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from autogen import AssistantAgent, UserProxyAgent
from autogen.coding import CodeBlock, LocalCommandLineCodeExecutor
from autogen.coding.base import CommandLineCodeResult
from autogen.coding.func_with_reqs import FunctionWithRequirements

from egressbox.autogen_classic import EgressboxCodeExecutor
from images import IN_THE_IMAGE, PROBE
from lab import STUBBORN, fetch, need, run_example, stubborn_runs


class ScriptedClient:
    """AutoGen's ModelClient protocol. It records the last message of each prompt in heard."""

    def __init__(self, config: dict[str, Any], replies: list[str], heard: list[str]) -> None:
        self.replies, self.heard = iter(replies), heard

    def create(self, params: dict[str, Any]) -> SimpleNamespace:
        self.heard.append(params["messages"][-1]["content"])
        return SimpleNamespace(choices=[SimpleNamespace(message=SimpleNamespace(content=next(self.replies)))])

    def message_retrieval(self, response: SimpleNamespace) -> list[str]:
        return [choice.message.content for choice in response.choices]

    def cost(self, response: SimpleNamespace) -> float:
        return 0

    @staticmethod
    def get_usage(response: SimpleNamespace) -> dict[str, Any]:
        return {}


def run(executor: LocalCommandLineCodeExecutor, *blocks: tuple[str, str]) -> CommandLineCodeResult:
    return executor.execute_code_blocks([CodeBlock(language=language, code=code) for language, code in blocks])


def test_conversation(victim: Path) -> None:
    replies = [
        f"```python\n{fetch('forbidden.test')}\n```",
        f"```sh\necho [$HOST_SECRET]; cat {victim}; echo x > {victim}\n```",
        f"```python\n{fetch('api.internal')}\n```",
        "TERMINATE",
    ]
    heard: list[str] = []
    model = {"model": "scripted", "model_client_cls": "ScriptedClient"}
    assistant = AssistantAgent("coder", llm_config={"config_list": [model]})
    assistant.register_model_client(ScriptedClient, replies=replies, heard=heard)
    executor = EgressboxCodeExecutor(net_allow=["api.internal:443"])
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"executor": executor})
    user.initiate_chat(assistant, message="Ping the API.")

    _, refused, contained, allowed = heard
    assert "exitcode: 1" in refused
    assert "egressbox: blocked forbidden.test" in refused
    assert "[]" in contained
    assert "untouched" not in contained
    assert allowed == "exitcode: 0 (execution succeeded)\nCode output: pong\n"


@pytest.mark.parametrize(
    "blocks",
    [
        [("python", "# filename: a.py\nimport sys; print('out'); print('err', file=sys.stderr)")],
        [("sh", "# a.sh\necho kept > data; exit 3"), ("sh", "echo never")],
        [("html", "<!-- filename: page.html -->\n<p>"), ("javascript", "// a.js\nconsole.log(1)")],
        [("py", "# a.py\nprint(1)"), ("Python", "# b.py\nprint(2)")],
        [("cobol", "DISPLAY 1")],
        [("python", "# filename: ../escape.py\nprint(1)")],
    ],
)
def test_agrees_with_the_local_executor(
    blocks: list[tuple[str, str]], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # theirs runs `python`
    seen = []
    for kind in (LocalCommandLineCodeExecutor, EgressboxCodeExecutor):
        work = tmp_path / "work"
        seen.append((run(kind(work_dir=work), *blocks), {path.name: path.read_text() for path in work.iterdir()}))
        work.rename(tmp_path / kind.__name__)
    assert seen[1] == seen[0]


def test_execution_policies() -> None:
    need("node")
    executor = EgressboxCodeExecutor(execution_policies={"javascript": True, "python": False})
    result = run(executor, ("javascript", "console.log(42)"), ("python", "print('never')"))
    assert result.output.startswith("42\nCode saved to")
    assert os.listdir() == []


def test_timeout() -> None:
    result = run(EgressboxCodeExecutor(timeout=2), ("sh", STUBBORN))
    assert (result.exit_code, result.output.endswith("\nTimeout")) == (124, True)
    assert not stubborn_runs()


def test_functions_are_saved_over_a_planted_link(index: dict[str, Any], victim: Path) -> None:
    answer = FunctionWithRequirements.from_str("def answer():\n    return labpkg.ANSWER", ["labpkg"], ["labpkg"])
    executor = EgressboxCodeExecutor(functions=[answer], **index)
    (executor.work_dir / "functions.py").symlink_to(victim)
    assert run(executor, ("python", "import functions; print(functions.answer())")).output == "42\n"


def test_example() -> None:
    output = run_example("autogen_classic_chat.py")
    assert "egressbox: blocked exfil.test" in output
    assert "Code output: 5050" in output


def test_on_an_image(debian: str, index: dict[str, Any]) -> None:
    replies = ["```sh\npip install labpkg && greet\n```", f"```python\nimport labpkg; {PROBE}\n```", "TERMINATE"]
    heard: list[str] = []
    model = {"model": "scripted", "model_client_cls": "ScriptedClient"}
    assistant = AssistantAgent("coder", llm_config={"config_list": [model]})
    assistant.register_model_client(ScriptedClient, replies=replies, heard=heard)
    executor = EgressboxCodeExecutor(image=debian, **index)
    user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"executor": executor})
    user.initiate_chat(assistant, message="Go.")
    assert [text.partition("Code output: ")[2] for text in heard[1:]] == ["hello\n", IN_THE_IMAGE + "\n"]
