"""Any MCP client can start egressbox-mcp. This one is the official SDK's."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

server = StdioServerParameters(
    command=str(Path(sys.executable).with_name("egressbox-mcp")), args=["--allow", "api.internal:443", "--memory", "1G"]
)


async def main() -> None:
    async with Client(server) as client:
        await client.call_tool("run_python", {"code": "x = 6"})
        print((await client.call_tool("run_python", {"code": "x * 7"})).content[0].text)
        print((await client.call_tool("run_command", {"command": "getent hosts exfil.test"})).content[0].text)


asyncio.run(main())
