"""Lists tools and makes the calls on standard input with the official client, and prints what it saw.

Usage: client.py MODE URL, or client.py MODE COMMAND ARGUMENT...
"""

import asyncio
import json
import sys
from typing import Literal

from mcp import Client, StdioServerParameters


async def main(mode: Literal["auto", "legacy"], server: list[str]) -> None:
    command, *arguments = server
    target = (
        StdioServerParameters(command=command, args=arguments) if arguments else command
    )
    calls = json.load(sys.stdin.buffer)
    async with Client(target, mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = []
        for call in calls:
            result = await client.call_tool(call["name"], call["arguments"])
            results.append(result.model_dump(mode="json", by_alias=True))
        revision = client.protocol_version
    print(json.dumps({"revision": revision, "tools": tools, "results": results}))


if __name__ == "__main__":
    asyncio.run(main("legacy" if sys.argv[1] == "legacy" else "auto", sys.argv[2:]))
