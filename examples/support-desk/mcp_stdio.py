"""Just enough of an MCP client that the example needs no package. Any other would do."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def connect(
    server: list[str], on_progress: Callable[[], None]
) -> Iterator[Callable[..., str]]:
    """Starts a server, and gives a function that calls one of its tools and returns the text."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        server, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8"
    ) as process:
        requests, replies, errors = process.stdin, process.stdout, process.stderr
        assert requests and replies and errors
        sent = 0

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=requests, flush=True)

        def ask(method: str, **params: object) -> Any:
            nonlocal sent
            sent += 1
            params["_meta"] = {"progressToken": sent}
            send(id=sent, method=method, params=params)
            for message in map(json.loads, replies):
                if "error" in message:
                    raise RuntimeError(message["error"]["message"])
                if "result" in message:
                    return message["result"]
                if message["method"] == "notifications/progress":
                    on_progress()
            raise RuntimeError(f"the MCP server has ended: {errors.read()}")

        def call(tool: str, **arguments: object) -> str:
            result = ask("tools/call", name=tool, arguments=arguments)
            return "".join(block["text"] for block in result["content"])

        ask(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={},
            clientInfo={"name": "support-desk", "version": "1"},
        )
        send(method="notifications/initialized")
        yield call
