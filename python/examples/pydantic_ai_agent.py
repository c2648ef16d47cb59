"""Pydantic AI, with a scripted model in place of yours."""

from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from egressbox.pydantic_ai import EgressboxWorkspace


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("shell", {"command": "echo $((6 * 7)); getent hosts exfil.test"})])
    return ModelResponse([TextPart(str(messages[-1].parts[0].content))])


# The workspace outlives the run, so that the conversation can go on. This one ends 10 s after its last use.
agent = Agent(FunctionModel(scripted), capabilities=[EgressboxWorkspace(allow=["api.internal:443"], idle_timeout=10)])


@agent.tool
async def shell(context: RunContext[None], command: str) -> str:
    result = await context.workspace.run(command, shell=True, timeout=60)
    return result.stdout + result.stderr


print(agent.run_sync("Multiply.").output)
