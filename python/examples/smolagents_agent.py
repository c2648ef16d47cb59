"""smolagents, with a scripted model in place of yours. The tool runs here, so the code never holds its key."""

from typing import Any

from smolagents import ChatMessage, CodeAgent, Model, tool

from egressbox.smolagents import EgressboxExecutor


@tool
def price(item: str) -> int:
    """Look up a price.

    Args:
        item: What is for sale.
    """
    return {"tea": 6}[item]


class Scripted(Model):
    steps = iter(["unit = price('tea')", "final_answer(unit * 7)"])

    def generate(self, *_: Any, **__: Any) -> ChatMessage:
        return ChatMessage("assistant", f"<code>{next(self.steps)}</code>")


with CodeAgent([price], Scripted(), executor=EgressboxExecutor(memory="512M"), verbosity_level=-1) as agent:
    print(agent.run("What do seven teas cost?"))
