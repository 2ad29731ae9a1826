"""HTTPS to the destinations that the project names."""

import binascii
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from ._abi import ask
from ._json import encode


@dataclass(frozen=True)
class Response:
    """A reply, of any status. The names of its headers are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


def fetch(
    destination: str,
    path: str,
    *,
    method: str = "GET",
    params: Mapping[str, object] | None = None,
    headers: Mapping[str, str] | None = None,
    body: object = "",
) -> Response:
    """`net.egress`: sends a request. The gateway adds the host and the credential.

    `params` are escaped and added to the query. A `body` that is not text is sent as JSON.
    """
    if params:
        path += ("&" if "?" in path else "?") + urlencode(params, doseq=True)
    request = {
        "method": method.upper(),
        "path": path,
        "headers": {name.lower(): value for name, value in (headers or {}).items()},
        "body": body.decode() if isinstance(body, bytes) else body,
    }
    reply = json.loads(ask("net_fetch", destination, encode(request)))
    if "body_base64" in reply:
        content = binascii.a2b_base64(reply["body_base64"])
    else:
        content = reply.get("body", "").encode()
    return Response(reply["status"], reply.get("headers", {}), content)
