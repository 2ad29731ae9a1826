"""Does the job on standard input in a cell, with the official client, and prints what it saw."""

import asyncio
import json
import shutil
import sys
from typing import Any

from anchorite_cells import AnchoriteError, open_cell
from mcp import Client, StdioServerParameters


async def do(job: Any, seen: dict[str, object]) -> None:
    with open_cell(job["template"], job["bindings"], **job["options"]) as cell:
        seen.update(id=cell.id, name=cell.name, file=str(cell.file))
        shutil.copy(cell.file, job["copy"])
        server = StdioServerParameters(command=cell.command, args=cell.args)
        async with Client(server) as client:
            results = [await client.call_tool("echo", it) for it in job["echoes"]]
        seen["failed"] = [result.is_error for result in results]
        if job["throws"]:
            raise ValueError("the job failed")


if __name__ == "__main__":
    seen: dict[str, object] = {}
    try:
        asyncio.run(do(json.load(sys.stdin.buffer), seen))
    except AnchoriteError as error:
        seen.update(error=str(error), status=error.status)
    except (TypeError, ValueError) as error:
        seen["error"] = str(error)
    print(json.dumps(seen))
