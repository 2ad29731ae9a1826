"""Lists and calls the starter's tools with the official MCP client, and prints what it saw.

Usage: client.py MODE URL, or client.py MODE COMMAND [ARGUMENT...]
"""

import asyncio
import json
import sys
from typing import Literal

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

CALLS: list[tuple[str, dict[str, object]]] = [
    ("echo", {"text": 'naïve "quotes"\n🦀'}),
    ("echo", {"text": 7}),
    ("post_note", {"text": "before"}),
    ("read_record", {"id": "1"}),
    ("post_note", {"text": "after"}),
]


async def main(mode: Literal["auto", "legacy"], server: list[str]) -> None:
    command, *arguments = server
    target = (
        StdioServerParameters(command=command, args=arguments) if arguments else command
    )
    async with Client(target, mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = []
        for name, call in CALLS:
            result = await client.call_tool(name, call)
            texts = [c.text for c in result.content if isinstance(c, TextContent)]
            results.append(
                {"text": texts[0], "failed": result.is_error, "meta": result.meta}
            )
        revision = client.protocol_version
    print(json.dumps({"revision": revision, "tools": tools, "results": results}))


if __name__ == "__main__":
    asyncio.run(main("legacy" if sys.argv[1] == "legacy" else "auto", sys.argv[2:]))
