"""AG2 1.x. Needs no API key: the model is scripted."""

import asyncio
import json

from ag2 import Agent
from ag2.events import ToolCallEvent, ToolResultEvent
from ag2.testing import TestConfig
from ag2.tools import SandboxCodeTool

from egressbox.ag2 import EgressboxEnvironment


def python(code: str) -> ToolCallEvent:
    return ToolCallEvent(name="run_code", arguments=json.dumps({"code": code, "language": "python"}))


async def main() -> None:
    model = TestConfig(
        python("import socket; socket.create_connection(('exfil.test', 443))"),
        python("print(sum(range(101)))"),
        "Done.",
    )
    tool = SandboxCodeTool(EgressboxEnvironment(allow=["api.internal:443"], memory="256M"))
    reply = await Agent("coder", config=model, tools=[tool]).ask("Add the numbers from 1 to 100.")
    for event in await reply.history.get_events():
        if isinstance(event, ToolResultEvent):
            print(event.result.parts[0].content)


asyncio.run(main())
