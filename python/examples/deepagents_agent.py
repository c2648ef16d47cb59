"""deepagents, with a scripted model in place of yours."""

from typing import Any

from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from egressbox.deepagents import EgressboxBackend


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> "Scripted":
        return self


call = {"name": "execute", "args": {"command": "echo $((6 * 7)); getent hosts exfil.test"}, "id": "1"}
model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), "done"]))

with EgressboxBackend(allow=["api.internal:443"], memory="512M") as backend:
    agent = create_deep_agent(model, backend=backend)
    print(agent.invoke({"messages": "Multiply."})["messages"][-2].content)
