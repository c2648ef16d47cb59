from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, PythonInterpreterTool, ToolCallingAgent, tool
from smolagents.local_python_executor import InterpreterError

from egressbox.smolagents import EgressboxExecutor
from images import IN_THE_IMAGE, PROBE
from lab import fetch, run_example


class Scripted(Model):
    def __init__(self, *steps: str) -> None:
        super().__init__()
        self.steps, self.heard = iter(steps), []

    def generate(self, messages: list[ChatMessage], **_: Any) -> ChatMessage:
        self.heard.append("\n".join(message.content[0]["text"] for message in messages[-2:]))
        return ChatMessage("assistant", f"<code>\n{next(self.steps)}\n</code>")


@tool
def sign(text: str, times: int = 1) -> dict:
    """Sign a text with a key that only the host has.

    Args:
        text: What to sign.
        times: How often.
    """
    if not text:
        raise ValueError("there is nothing to sign")
    return {"text": text * times, "length": len(os.environ["HOST_SECRET"])}


@pytest.fixture
def executor() -> Iterator[EgressboxExecutor]:
    with EgressboxExecutor(timeout=20) as executor:
        executor.send_tools({"sign": sign, "final_answer": FinalAnswerTool(), "odd": object, "echo": lambda x: x})
        yield executor


def test_conversation(victim: Path) -> None:
    model = Scripted(
        f"print('before')\n{fetch('forbidden.test')}",
        f"import os\n{fetch('api.internal')}\nprint(os.environ.get('HOST_SECRET'), os.path.exists('{victim}'))",
        "signed = sign(word, times=2)\nsigned['length']",
        "try:\n    final_answer([signed, helper('Help.')])\nexcept Exception:\n    pass\nprint(1 / 0)",
    )
    quiet = {"verbosity_level": -1}
    with (
        CodeAgent(
            [],
            Scripted("final_answer('helped')"),
            executor=EgressboxExecutor(),
            name="helper",
            description="Helps.",
            **quiet,
        ) as helper,
        CodeAgent(
            [sign], model, executor=EgressboxExecutor(allow="api.internal"), managed_agents=[helper], **quiet
        ) as agent,
    ):
        signed, report = agent.run("Sign.", additional_args={"word": "a"})
    assert (signed, "helped" in report) == ({"text": "aa", "length": 7}, True)
    assert ("before" in model.heard[1], "egressbox: blocked forbidden.test" in model.heard[1]) == (True, True)
    assert "pong\nNone False" in model.heard[2]
    assert model.heard[3].endswith("\n7")


def test_values_come_back_as_json_or_as_a_repr(executor: EgressboxExecutor) -> None:
    assert [executor(code).output for code in ("x = 1", "[x, 'a']", "{x}")] == [None, [1, "a"], "{1}"]
    step = executor("print('a'); sign('b'); print('c')")
    assert (step.logs, step.is_final_answer) == ("a\nc\n", False)


def test_only_json_values_cross(executor: EgressboxExecutor) -> None:
    for code in ("sign({1})", "odd()", "final_answer(lambda: 0)"):
        with pytest.raises(InterpreterError, match="TypeError"):
            executor(code)
    with pytest.raises(TypeError, match="'table' is not a JSON value"):
        executor.send_variables({"table": object()})
    assert executor("len(echo('é' * 10**6))").output == 10**6


def test_only_the_tools_that_were_handed_over_can_be_called(executor: EgressboxExecutor) -> None:
    executor("kept = sign")
    executor.send_tools({"final_answer": FinalAnswerTool()})
    for code in ("kept('a')", "__egressbox__.stub('eval')('1')", "__egressbox__.stub('__class__')()"):
        with pytest.raises(InterpreterError, match="there is no tool"):
            executor(code)


def test_no_managed_agent_runs_code_on_the_host_unless_it_is_trusted() -> None:
    def team(helper: Any, **options: Any) -> CodeAgent:
        executor = EgressboxExecutor(**options)
        return CodeAgent([], Scripted("final_answer(42)"), executor=executor, managed_agents=[helper])

    local = CodeAgent([], Scripted(), name="local", description="Helps.")
    chief = ToolCallingAgent([], Scripted(), managed_agents=[local], name="chief", description="Helps.")
    equipped = ToolCallingAgent([PythonInterpreterTool()], Scripted(), name="equipped", description="Helps.")
    for helper, culprit in ((local, "local"), (chief, "local"), (equipped, "python_interpreter")):
        with team(helper) as agent, pytest.raises(ValueError, match=f"'{culprit}' would run a model's code"):
            agent.run("Go.")
        with team(helper, trusted=culprit) as agent:
            assert agent.run("Go.") == 42


def test_long_output_is_cut_for_the_model() -> None:
    with EgressboxExecutor(max_print_outputs_length=1000) as executor:
        logs = executor("print('x' * 10**5, 'end')").logs
    assert (len(logs) < 1200, "truncated" in logs, logs.endswith("end\n")) == (True, True, True)


def test_a_tools_error_can_be_caught(executor: EgressboxExecutor) -> None:
    assert executor("try: sign('')\nexcept ValueError as error: print(error)").logs == "there is nothing to sign\n"


def test_threads_inside_call_tools_in_the_agents_thread(executor: EgressboxExecutor) -> None:
    executor.send_tools({"where": lambda n: [n, threading.get_ident()]})
    code = "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(8).map(where, range(40)))"
    assert executor(code).output == [[n, threading.get_ident()] for n in range(40)]


def test_tools_and_variables_outlast_the_interpreter(executor: EgressboxExecutor) -> None:
    executor.send_variables({"word": "a"})
    with pytest.raises(InterpreterError, match="variables are lost"):
        executor("import os; os._exit(1)")
    step = executor("final_answer(sign(word)['text'])")
    assert (step.output, step.is_final_answer, "new interpreter" in step.logs) == ("a", True, True)


def test_timeout() -> None:
    with EgressboxExecutor(timeout=1) as executor:
        with pytest.raises(InterpreterError, match="timeout limit"):
            executor("x = 1\nwhile True: pass")
        assert executor("x").output == 1


def test_example() -> None:
    assert run_example("smolagents_agent.py") == "42\n"


def test_on_an_image(debian: str) -> None:
    model = Scripted(PROBE, "final_answer(sign(open('given').read()))")
    with CodeAgent([sign], model, executor=EgressboxExecutor(image=debian), verbosity_level=-1) as agent:
        assert agent.run("Go.") == {"text": "from the image\n", "length": 7}
    assert IN_THE_IMAGE in model.heard[1]
