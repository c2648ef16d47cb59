from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

import pytest
from ag2 import Agent
from ag2.events import ToolCallEvent
from ag2.testing import TestConfig, TrackingConfig
from ag2.tools import SandboxCodeTool
from ag2.tools.code import CodeEnvironment, CodeRunResult

from egressbox.ag2 import EgressboxEnvironment
from images import IN_THE_IMAGE, PROBE
from lab import NOISY, STUBBORN, fetch, need, run_example, stubborn_runs, stubborn_started


def call(code: str, language: str) -> ToolCallEvent:
    return ToolCallEvent(name="run_code", arguments=json.dumps({"code": code, "language": language}))


def test_conversation(victim: Path) -> None:
    model = TrackingConfig(
        TestConfig(
            call(fetch("forbidden.test"), "python"),
            call(f"echo [$HOST_SECRET]; cat {victim}; echo x > {victim}", "bash"),
            call(fetch("api.internal"), "python"),
            "Done.",
        )
    )
    environment = EgressboxEnvironment(allow=["api.internal:443"])
    assert isinstance(environment, CodeEnvironment)
    agent = Agent("coder", config=model, tools=[SandboxCodeTool(environment)])
    assert asyncio.run(agent.ask("Ping the API.")).body == "Done."

    results = (heard.args[0].results[0] for heard in model.mock.call_args_list[1:])
    refused, contained, allowed = (each.result.parts[0].content for each in results)
    assert "egressbox: blocked forbidden.test" in refused
    assert refused.endswith("[exit code: 1]")
    assert "[]" in contained
    assert "untouched" not in contained
    assert allowed == "pong"


def test_files_and_packages_last_until_close(index: dict[str, Any]) -> None:
    environment = EgressboxEnvironment(**index)
    assert asyncio.run(environment.run("pip install -q labpkg && echo 'X = 2' > lib.py", "bash")).exit_code == 0
    use = "import labpkg, lib; print(labpkg.ANSWER * lib.X)"
    assert asyncio.run(environment.run(use, "python")) == CodeRunResult("84", 0)
    directory = environment.work_dir
    environment.close()
    assert not directory.exists()
    assert "No module named 'labpkg'" in asyncio.run(environment.run(use, "python")).output


def test_languages() -> None:
    need("node")
    environment = EgressboxEnvironment(languages=["javascript"])
    assert asyncio.run(environment.run("console.log(42)", "javascript")) == CodeRunResult("42", 0)
    assert asyncio.run(environment.run("print(42)", "python")).exit_code == 2
    with pytest.raises(ValueError, match="typescript"):
        EgressboxEnvironment(languages=["typescript"])


def test_other_names_of_a_language() -> None:
    environment = EgressboxEnvironment(languages=["Python"])
    assert environment.supported_languages == ("python",)
    for name in ("py", "Python"):
        assert asyncio.run(environment.run("print(42)", name)) == CodeRunResult("42", 0)


def test_the_traceback_survives_a_flood() -> None:
    assert "KeyError: 'the cause'" in asyncio.run(EgressboxEnvironment().run(NOISY, "python")).output


def test_timeout_and_cancelling_kill_the_tree() -> None:
    async def cancel() -> None:
        task = asyncio.create_task(EgressboxEnvironment().run(STUBBORN, "bash"))
        await stubborn_started()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert not stubborn_runs()
    result = asyncio.run(EgressboxEnvironment(timeout=1).run(STUBBORN, "bash"))
    assert (result.exit_code, "timeout limit" in result.output) == (124, True)
    assert not stubborn_runs()


def test_example() -> None:
    output = run_example("ag2_agent.py")
    assert "egressbox: blocked exfil.test" in output
    assert "5050" in output


def test_on_an_image(debian: str, index: dict[str, Any]) -> None:
    model = TrackingConfig(
        TestConfig(call("pip install -q labpkg && greet", "bash"), call(f"import labpkg; {PROBE}", "python"), "Done.")
    )
    agent = Agent("coder", config=model, tools=[SandboxCodeTool(EgressboxEnvironment(image=debian, **index))])
    asyncio.run(agent.ask("Go."))
    heard = [each.args[0].results[0].result.parts[0].content for each in model.mock.call_args_list[1:]]
    assert heard == ["hello", IN_THE_IMAGE]
