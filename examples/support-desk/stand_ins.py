"""Stands in for the mail server, the bank and the help pages, on loopback HTTPS.

It prints its port, adds what arrives to received.jsonl, and ends when its standard input does.
"""

import json
import signal
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGES = {
    "/help?topic=refunds": "A refund takes three working days.",
    "/help?topic=shipping": "Parcels leave within a day.",
    "/help?topic=warranty": "The warranty lasts two years.",
    "/help?topic=passwords": "Reset a password from the sign-in page.",
}
WRITING = threading.Lock()


class StandIns(BaseHTTPRequestHandler):
    """Does whatever it is asked, so that only the gate protects anything."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        self.record("")
        self.answer(200 if self.path in PAGES else 404, PAGES.get(self.path, ""))

    def do_POST(self) -> None:
        self.record(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer(200, "accepted")

    def record(self, body: str) -> None:
        with WRITING, open("received.jsonl", "a", encoding="utf-8") as log:
            print(json.dumps({"path": self.path, "body": body}), file=log)

    def answer(self, status: int, text: str) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def main() -> None:
    # Ctrl-C is for the VM, whose end closes the input.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("services.pem", ".anchorite/services.key")
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIns)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
