from __future__ import annotations

import asyncio
import json
from pathlib import Path
from typing import Any

import nbformat
import pytest
from metagpt.actions import ExecuteNbCode
from metagpt.const import METAGPT_ROOT
from metagpt.roles.di.data_interpreter import DataInterpreter
from test_metagpt import ScriptedLLM

from egressbox.metagpt import install
from lab import STUBBORN, fetch, stubborn_runs

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_a_plan_is_carried_out_inside(victim: Path) -> None:
    Path("data.csv").write_text("6\n")
    install(allow="api.internal")
    tasks = [{"task_id": str(i), "dependent_task_ids": [], "instruction": "Go.", "task_type": "other"} for i in (1, 2)]
    cells = [
        f"x = int(open('data.csv').read())\n{fetch('forbidden.test')}",
        fetch("api.internal"),
        f"import os; x * 7, os.environ.get('HOST_SECRET'), os.path.exists('{victim}')",
    ]
    llm = ScriptedLLM(f"```json\n{json.dumps(tasks)}\n```", *(f"```python\n{code}\n```" for code in cells))
    interpreter = DataInterpreter()
    interpreter.actions[0].llm = interpreter.llm = llm
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metagpt.context.Context.llm_with_cost_manager_from_llm_config", lambda *_: llm)
        asyncio.run(interpreter.run("Multiply."))
    assert "egressbox: blocked forbidden.test" in str(llm.heard[2])
    assert [task.result for task in interpreter.planner.plan.tasks] == ["pong\n", "(42, None, False)"]
    assert interpreter.execute_code.nb_client.km is None  # no kernel was started on the host
    nbformat.validate(interpreter.execute_code.nb)


def test_cells_time_out_die_and_reset(monkeypatch: pytest.MonkeyPatch) -> None:
    async def main() -> None:
        action, other = ExecuteNbCode(timeout=2), ExecuteNbCode()
        text, success = await action.run(f"x = 1; import subprocess; subprocess.run({STUBBORN!r}, shell=True)")
        assert ("timeout limit" in text, success, stubborn_runs()) == (True, False, False)
        assert await action.run("x") == ("1", True)
        assert not (await other.run("x"))[1]
        assert not (await other.run("async def f(): pass\nf()"))[1]
        assert not (await other.run("open('config/config2.yaml').read()"))[1]
        assert "InterpreterDied" in (await action.run("import os; os._exit(0)"))[0]
        await action.run("y = 1")
        await action.reset()
        assert "NameError" in (await action.run("y"))[0]
        await asyncio.gather(action.terminate(), other.terminate())

    monkeypatch.chdir(METAGPT_ROOT)
    install()
    asyncio.run(main())


def test_the_host_opens_only_real_pictures(monkeypatch: pytest.MonkeyPatch) -> None:
    async def main() -> None:
        action = ExecuteNbCode()
        await action.run(
            "class P:\n    def __init__(self, data): self.data = data\n    def _repr_png_(self): return self.data"
        )
        await action.run(r"display(P(b'%!PS-Adobe')); display(P(b'\x89PNG\r\n\x1a\n'))")
        await action.terminate()

    opened: list[Any] = []
    monkeypatch.setattr(ExecuteNbCode, "show_bytes_figure", lambda _, data, __: opened.append(data))
    install()
    asyncio.run(main())
    assert opened == ["iVBORw0KGgo="]
