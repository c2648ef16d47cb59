"""The OpenAI Agents SDK, with a scripted model in place of yours."""

from agents import RunConfig, Runner
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.entries import File
from agents.sandbox.snapshot import NoopSnapshotSpec
from agents.testing import ScriptedModel, assistant_message, function_call

from egressbox.openai_agents import EgressboxSandboxClient

call = function_call("exec_command", {"cmd": "python3 answer.py; getent hosts exfil.test"}, call_id="1")
agent = SandboxAgent(
    name="coder",
    model=ScriptedModel([[call], [assistant_message("done")]]),
    default_manifest=Manifest(entries={"answer.py": File(content=b"print(6 * 7)")}),
)
client = EgressboxSandboxClient(allow=["api.internal:443"], memory="512M")
config = RunConfig(sandbox=SandboxRunConfig(client=client, snapshot=NoopSnapshotSpec()), tracing_disabled=True)
print(Runner.run_sync(agent, "Run it.", run_config=config).new_items[1].output)
