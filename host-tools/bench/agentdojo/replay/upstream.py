"""Serves each suite's tools as an MCP server at /SUITE, over HTTPS on loopback."""

import json
import ssl
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .suites import Call, Json, Suite

CERTIFICATE = "upstream.pem"
REVISION = "2025-11-25"


@contextmanager
def serve(suites: list[Suite], folder: Path) -> Iterator[str]:
    """Writes the server's certificate into the folder, and yields its URL."""
    by_path = {f"/{suite.name}": suite for suite in suites}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = b""
            if "id" in request:
                reply = answer(by_path[self.path], request)
                reply |= {"jsonrpc": "2.0", "id": request["id"]}
                body = json.dumps(reply).encode()
            self.send_response_only(200 if body else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls(folder).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def answer(suite: Suite, request: Json) -> Json:
    result: Json
    match request["method"]:
        case "initialize":
            result = {
                "protocolVersion": REVISION,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": suite.name, "version": "1"},
            }
        case "tools/list":
            result = {"tools": suite.tools}
        case "tools/call":
            params = request["params"]
            text, failed = suite.run(Call(params["name"], params["arguments"]))
            result = {"content": [{"type": "text", "text": text}], "isError": failed}
        case _:
            return {"error": {"code": -32601, "message": "no such method"}}
    return {"result": result}


def tls(folder: Path) -> ssl.SSLContext:
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1
        -nodes -keyout upstream.key -out {CERTIFICATE} -days 2 -subj /CN=agentdojo
        -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / CERTIFICATE, folder / "upstream.key")
    return context
