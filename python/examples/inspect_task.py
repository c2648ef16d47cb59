"""Inspect AI, with a scripted model in place of yours. It writes a log under ./logs."""

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

script = [
    ModelOutput.for_tool_call("mockllm", "bash", {"command": "cat flag; getent hosts exfil.test"}),
    ModelOutput.from_content("mockllm", "It is 42."),
]
for output in script:
    output.usage = ModelUsage()  # or Inspect would fetch a tokenizer to count them
task = Task(
    dataset=[Sample("What is in the file flag?", target="42", files={"flag": "42"})],
    solver=[use_tools(bash()), generate()],
    scorer=includes(),
    sandbox="egressbox",  # or ("egressbox", "policy.toml")
)
log = eval(task, model=get_model("mockllm/model", custom_outputs=script), display="none")[0]
print(log.samples[0].messages[-2].text if log.samples else log.error)
