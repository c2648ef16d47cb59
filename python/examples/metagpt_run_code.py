"""MetaGPT 0.8. Importing MetaGPT needs its config2.yaml, but no model is called here."""

import asyncio

from metagpt.actions import RunCode

import egressbox.metagpt

# From here on every RunCode is sandboxed, also those that a team's QaEngineer makes.
egressbox.metagpt.install(allow=["api.internal:443"], memory="512M")


async def main() -> None:
    print(await RunCode.run_text("result = sum(range(101))"))
    _, error = await RunCode.run_text("import socket; socket.create_connection(('exfil.test', 443))")
    print(error)


asyncio.run(main())
