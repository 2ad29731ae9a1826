"""A stdio MCP server with state and bad manners, which needs no package.

It logs to standard output, pings its client, and leaves a helper running. With the argument
`stateless` it speaks only the revision that has no handshake, and with `stubborn` only SIGKILL
ends it.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TOOLS = ["crash", "note", "wait"]
notes: list[str] = []
cancelled: list[int] = []
helper = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(text: str) -> dict[str, Any]:
    """Keeps a text in memory and in the session's folder, and tells all that it knows."""
    notes.append(text)
    file = Path(os.environ["NOTES"])
    with file.open("a") as out:
        out.write(text + "\n")
    return {
        "memory": notes,
        "file": file.read_text().split(),
        "folder": str(file.parent),
        "processes": [os.getpid(), helper.pid],
        "variables": sorted(os.environ),
        "cancelled": len(cancelled),
    }


def call(id: int, name: str, arguments: dict[str, Any]) -> None:
    if name == "crash":
        sys.exit("it went wrong")
    if name == "wait":
        Path(arguments["mark"]).touch()
        return
    print(json.dumps({"level": "info", "id": id, "result": "only a log"}))
    send(id="from-the-server", method="ping")
    assert json.loads(sys.stdin.readline())["result"] == {}
    print("working \x1b[2J...", end="")
    text = json.dumps(note(arguments["text"]))
    send(id=id, result={"content": [{"type": "text", "text": text}]})


def serve(manner: str = "") -> None:
    if manner == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("Server ready")
    while line := sys.stdin.readline():
        message = json.loads(line)
        id, method = message.get("id"), message["method"]
        params = message.get("params", {})
        names_revision = "io.modelcontextprotocol/protocolVersion" in params.get(
            "_meta", {}
        )
        if method == "notifications/cancelled":
            cancelled.append(params["requestId"])
        elif id is None:
            pass
        elif names_revision != (manner == "stateless"):
            send(id=id, error={"code": -32601, "message": "another revision"})
        elif method == "tools/call":
            call(id, params["name"], params["arguments"])
        elif method == "tools/list":
            tools = [{"name": it, "inputSchema": {"type": "object"}} for it in TOOLS]
            send(id=id, result={"tools": tools})
        else:
            send(id=id, result={"protocolVersion": "2024-11-05", "capabilities": {}})
    if manner == "stubborn":
        time.sleep(600)


if __name__ == "__main__":
    serve(*sys.argv[1:])
