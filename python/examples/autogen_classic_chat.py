"""Classic AutoGen 0.14. Needs no API key: the coder's replies are scripted."""

from autogen import ConversableAgent, UserProxyAgent

from egressbox.autogen_classic import EgressboxCodeExecutor

replies = iter(
    [
        "```python\nimport socket; socket.create_connection(('exfil.test', 443))\n```",
        "```python\nprint(sum(range(101)))\n```",
        "TERMINATE",
    ]
)
coder = ConversableAgent("coder", llm_config=False, human_input_mode="NEVER")
coder.register_reply(ConversableAgent, lambda *args, **kwargs: (True, next(replies)))

executor = EgressboxCodeExecutor(net_allow=["api.internal:443"], max_memory_mb=256)
user = UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"executor": executor})
user.initiate_chat(coder, message="Add the numbers from 1 to 100.")
