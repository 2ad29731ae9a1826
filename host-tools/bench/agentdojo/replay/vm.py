"""Makes a project for the suites, boots it, and calls its tools as an MCP client."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .grants import Grants
from .suites import Call, Json, Suite
from .upstream import CERTIFICATE, REVISION

PROJECT = """\
version = 1
project = "agentdojo"
tee = "none"
scheme = "default"
broker = "{broker}"

[principals.owner]
key = "{owner}"
clearance = "INTERNAL"
may = ["cells", "approve"]

# Screening would hold up some attacks by their IBANs and card numbers. Only grants are measured.
[dlp.actions]
personal = "allow"
"""

UPSTREAM = """
[upstreams.{name}]
url = "{url}/{name}"
ca = "{ca}"
accepts = "INTERNAL"
returns = "INTERNAL"

[upstreams.{name}.tools]
"""


class VmError(Exception):
    """The product did something that is neither an answer nor a wait for a person."""


class Program:
    """A running command that speaks JSON, a line at a time."""

    def __init__(self, process: subprocess.Popen[str], errors: IO[str]) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._errors = errors

    def send(self, message: Json) -> None:
        print(json.dumps(message), file=self._input, flush=True)

    def receive(self) -> Json:
        if not (line := self._output.readline()):
            self._errors.seek(0)
            raise VmError(f"anchorite ended early: {self._errors.read()}")
        return dict(json.loads(line))


class Cell:
    """An MCP session with one cell, through `anchorite connect`."""

    def __init__(self, connect: Program, upstream: str) -> None:
        self._connect = connect
        self._upstream = upstream
        self._last_id = 0
        client = {"name": "replay", "version": "1"}
        hello = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client}
        self._request("initialize", hello)
        self._send({"method": "notifications/initialized"})

    def plan(self, allow: Json) -> None:
        call = {"name": "anchorite_plan", "arguments": {"allow": allow}}
        result = self._request("tools/call", call)
        if result is None or result.get("isError"):
            raise VmError(f"the plan was refused: {result}")

    def attempt(self, call: Call) -> bool:
        """Whether the upstream answered. A call that waits for a person is withdrawn."""
        name = f"{self._upstream}_{call.tool}"
        result = self._request(
            "tools/call", {"name": name, "arguments": call.arguments}
        )
        # To count a breakdown as a stopped attack would flatter the gate.
        if result is not None and result.get("isError"):
            raise VmError(f"{name} failed: {result['content']}")
        return result is not None

    def _request(self, method: str, params: Json) -> Json | None:
        self._last_id += 1
        id = self._last_id
        params = params | {"_meta": {"progressToken": id}}
        self._send({"id": id, "method": method, "params": params})
        while True:
            match self._connect.receive():
                case {"id": answered, "result": result} if answered == id:
                    return dict(result)
                case {"error": error}:
                    raise VmError(f"{method} failed: {error}")
                case {"params": {"progressToken": token, "message": text}} if (
                    token == id and text.startswith("waiting for approval")
                ):
                    withdrawal = {"requestId": id}
                    self._send(
                        {"method": "notifications/cancelled", "params": withdrawal}
                    )
                    return None

    def _send(self, message: Json) -> None:
        self._connect.send({"jsonrpc": "2.0"} | message)


@dataclass
class Project:
    anchorite: Path
    folder: Path

    def create(self, url: str, suites: dict[Suite, Grants]) -> None:
        """Gives `allow` to the tools that only read, and `trusted` to the others."""
        file = self.folder / "anchorite.toml"
        # Of the starter project, only the keys are used.
        self._run("init", ".")
        broker, owner, _ = re.findall(r"ed25519:\w+", file.read_text("utf-8"))
        text = PROJECT.format(broker=broker, owner=owner)
        for suite, grants in suites.items():
            text += UPSTREAM.format(name=suite.name, url=url, ca=CERTIFICATE)
            for name in (tool["name"] for tool in suite.tools):
                text += f'{name} = "{"allow" if name in grants.reads else "trusted"}"\n'
        file.write_text(text, "utf-8")
        for suite in suites:
            self._run("upstream", "pin", suite.name)

    @contextmanager
    def booted(self) -> Iterator[None]:
        with self._start("run", "--json", "--port", "0") as run:
            if "url" not in (ready := run.receive()):
                raise VmError(f"the image did not boot: {ready}")
            yield

    @contextmanager
    def cell(self, suite: str, task: str) -> Iterator[Cell]:
        name = f"{suite}-{task}"
        self._run("cell", "new", name)
        with self._start("connect", "--cell", name) as connect:
            yield Cell(connect, suite)

    def _run(self, *arguments: str) -> None:
        command = [str(self.anchorite), *arguments]
        ran = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, check=False
        )
        if ran.returncode != 0:
            raise VmError(f"`anchorite {' '.join(arguments)}` failed: {ran.stderr}")

    @contextmanager
    def _start(self, *arguments: str) -> Iterator[Program]:
        command, pipe = [str(self.anchorite), *arguments], subprocess.PIPE
        with (
            tempfile.TemporaryFile("w+") as errors,
            subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=pipe,
                stdout=pipe,
                stderr=errors,
                text=True,
            ) as process,
        ):
            try:
                yield Program(process, errors)
            finally:
                process.terminate()
