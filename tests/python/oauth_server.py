"""An MCP server that the official SDK protects with OAuth, and that issues its own tokens.

Usage: oauth_server.py CERTIFICATE KEY AUTHORITY. It prints its port, and answers each line of its input
with its state in JSON: `visit URL` plays a browser, `lifetime SECONDS` sets that of later access tokens
(0 for no stated end), and `revoke access` or `revoke refresh` ends those tokens.
"""

import json
import secrets
import socket
import ssl
import sys
import threading
import time
import urllib.request

import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

Client = OAuthClientInformationFull


class Provider(
    OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]
):
    """Consents to everything. Each refresh token serves once."""

    def __init__(self) -> None:
        self.clients: dict[str, Client] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}
        self.lifetime = 0
        self.issued = 0

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 300,
            client_id=client.client_id,
            code_challenge=params.code_challenge,
            redirect_uri=params.redirect_uri,
            redirect_uri_provided_explicitly=params.redirect_uri_provided_explicitly,
            resource=params.resource,
        )
        return construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self.issue(
            client, authorization_code.scopes, authorization_code.resource
        )

    async def load_refresh_token(
        self, client: Client, refresh_token: str
    ) -> RefreshToken | None:
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return self.issue(client, scopes, refresh_token.resource)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.access.pop(token.token, None)
        self.refresh.pop(token.token, None)

    def issue(
        self, client: Client, scopes: list[str], resource: str | None
    ) -> OAuthToken:
        access, refresh = (f"MARK-{secrets.token_hex(16)}" for _ in range(2))
        self.issued += 1
        self.access[access] = AccessToken(
            token=access,
            client_id=client.client_id,
            scopes=scopes,
            expires_at=int(time.time()) + self.lifetime if self.lifetime else None,
            resource=resource,
        )
        self.refresh[refresh] = RefreshToken(
            token=refresh, client_id=client.client_id, scopes=scopes, resource=resource
        )
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=self.lifetime or None
        )


def obey(provider: Provider, notes: list[str], authority: str) -> None:
    trust = ssl.create_default_context(cafile=authority)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for line in sys.stdin:
        page = None
        match line.split():
            case ["visit", url]:
                page = urllib.request.urlopen(url, context=trust).read().decode()
            case ["lifetime", seconds]:
                provider.lifetime = int(seconds)
            case ["revoke", "access"]:
                provider.access.clear()
            case ["revoke", "refresh"]:
                provider.refresh.clear()
        state = {"page": page, "notes": notes, "issued": provider.issued}
        print(json.dumps(state), flush=True)


def serve(certificate: str, key: str, authority: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    provider = Provider()
    settings = AuthSettings.model_validate(
        {
            "issuer_url": f"https://localhost:{port}",
            "resource_server_url": f"https://localhost:{port}/mcp",
            "validate_token_resource": True,
            "required_scopes": ["notes"],
            "client_registration_options": ClientRegistrationOptions(
                enabled=True, valid_scopes=["notes"]
            ),
        }
    )
    server = MCPServer(
        "notes", auth_server_provider=provider, auth=settings, log_level="ERROR"
    )
    notes: list[str] = []

    @server.tool()
    def add(text: str) -> str:
        """Adds a note."""
        notes.append(text)
        return "added"

    threading.Thread(
        target=obey, args=(provider, notes, authority), daemon=True
    ).start()
    config = uvicorn.Config(
        server.streamable_http_app(),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="warning",
    )
    print(port, flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    serve(*sys.argv[1:])
