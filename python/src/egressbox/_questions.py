"""Passes a session's questions to a callback, and its answers back."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import inspect
import logging
import threading
from collections.abc import Awaitable
from typing import Callable, Literal

from ._control import Connection, Endpoint, Message, raise_any_error
from ._result import SandboxError, SessionEnded

log = logging.getLogger("egressbox")

# Seconds after which the session has refused a question by itself.
_PATIENCE = 60

Answer = Literal["once", "session", "refuse"]


@dataclasses.dataclass(frozen=True)
class Question:
    """A destination that no rule covers. Its connections wait, and nothing about it has left the machine."""

    host: str
    """The name that the code asked for, or else the address. The code chooses it."""
    port: int
    rule: str
    """Both, as ``allow`` and ``deny`` take them."""


OnQuestion = Callable[[Question], Answer]


class AnswersInLoop:
    """An `OnQuestion` that runs a callback in the event loop that last used the session."""

    loop: asyncio.AbstractEventLoop

    def __init__(self, callback: Callable[[Question], Answer | Awaitable[Answer]]) -> None:
        self._callback = callback

    async def _decide(self, question: Question) -> Answer:
        answer = self._callback(question)
        return await answer if inspect.isawaitable(answer) else answer

    def __call__(self, question: Question) -> Answer:
        decision = asyncio.run_coroutine_threadsafe(self._decide(question), self.loop)
        try:
            return decision.result(_PATIENCE)
        finally:
            decision.cancel()


def answer_with(endpoint: Endpoint, callback: OnQuestion) -> None:
    """Have callback answer until the session ends. No thread holds the session, so that still dies with its object."""
    connection = endpoint.open({"op": "questions"})
    threading.Thread(target=_follow, args=(endpoint, connection, callback), name="egressbox", daemon=True).start()


def _follow(endpoint: Endpoint, connection: Connection, callback: OnQuestion) -> None:
    seen: set[int] = set()
    with connection, contextlib.suppress(SessionEnded):
        while "event" in (reply := connection.receive()[0]):
            if reply["event"] != "questions":
                continue
            questions = {question["id"]: question for question in reply.get("questions", [])}
            for number in sorted(questions.keys() - seen):
                work = (endpoint, questions[number], callback)
                threading.Thread(target=_answer, args=work, name="egressbox", daemon=True).start()
            seen = set(questions)
        raise_any_error(reply)


def _answer(endpoint: Endpoint, asked: Message, callback: OnQuestion) -> None:
    question = Question(asked.get("host") or asked["addr"], asked["port"], asked["rule"])
    answer: object = "refuse"
    try:
        answer = callback(question)
    except Exception:
        log.exception("on_question failed, so %s is refused", question.rule)
    if answer not in ("once", "session", "refuse"):
        log.error("on_question returned %r, so %s is refused; return once, session or refuse", answer, question.rule)
        answer = "refuse"
    try:
        endpoint.ask({"op": "answer", "question": asked["id"], "answer": answer})
    except SessionEnded:
        pass
    except SandboxError as error:
        log.warning("the answer about %s was not taken: %s", question.rule, error)
