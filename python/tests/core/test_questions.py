"""on_question, and what the hints of a session say."""

from __future__ import annotations

import asyncio
import gc
from typing import Any

import pytest

from egressbox import Answer, AsyncSession, Question, Sandbox, SandboxError, Session, SessionEnded


def get(host: str) -> list[str]:
    return ["curl", "-sSf", "-m", "30", f"http://{host}/ping"]


def test_callback_decides_each_destination() -> None:
    asked: list[Question] = []
    answers: dict[str, Answer] = {"api.internal": "session", "site.test": "once", "203.0.113.11": "once"}

    def decide(question: Question) -> Answer:
        asked.append(question)
        return answers.get(question.host, "refuse")

    with Sandbox(deny="neighbour.test").session(on_question=decide) as session:
        for host in ["api.internal", "site.test", "api.internal", "site.test", "203.0.113.11"]:
            result = session.run(get(host))
            assert (result.stdout, result.stderr) == ("pong\n", "")
        assert session.run(get("forbidden.test")).blocked == ["forbidden.test:80"]
        assert session.run(get("neighbour.test")).blocked == ["neighbour.test"]
    assert [q.host for q in asked] == ["api.internal", "site.test", "site.test", "203.0.113.11", "forbidden.test"]
    assert asked[0] == Question("api.internal", 80, "api.internal:80")


@pytest.mark.parametrize("callback", [lambda _: 1 / 0, lambda _: True, lambda _: None])
def test_failing_callback_refuses(callback: Any, caplog: pytest.LogCaptureFixture) -> None:
    with Session(on_question=callback) as session:
        assert session.run(get("forbidden.test")).exit_code == 7
    assert "forbidden.test:80 is refused" in caplog.text


def test_async_callback_runs_in_the_loop() -> None:
    async def main() -> str:
        loop = asyncio.get_running_loop()

        async def decide(_: Question) -> Answer:
            await asyncio.sleep(0)
            return "once" if asyncio.get_running_loop() is loop else "refuse"

        with pytest.raises(TypeError, match="AsyncSession"):
            Session(on_question=decide)  # type: ignore[arg-type]
        session = AsyncSession(on_question=decide)
        try:
            return (await session.run(get("site.test"))).stdout
        finally:
            await session.close()

    assert asyncio.run(main()) == "pong\n"


def test_session_with_a_callback_dies_with_its_object() -> None:
    name = Session(on_question=lambda _: "refuse").id
    gc.collect()
    with pytest.raises(SessionEnded):
        Session.attach(name)


def test_hint_names_a_command_only_if_the_caller_chose_the_name() -> None:
    with Session() as session:
        assert "to allow it: --allow forbidden.test\n" in session.run(get("forbidden.test")).stderr
        name = f"{session.id}-named"
    with Session(name=name) as session:
        assert f"to allow it: egressbox allow {name} forbidden.test\n" in session.run(get("forbidden.test")).stderr


def test_a_run_that_asks_needs_a_name() -> None:
    with pytest.raises(SandboxError, match="--ask needs a name"):
        Sandbox(ask=True).run("true")
