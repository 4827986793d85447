"""Who may call the routes."""

import ipaddress
import json
import os
import re
import secrets
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response

TOKEN_VARIABLE = "DEMUR_TOKEN"
INBOX = "/inbox"
# They tell nothing of the rows. The page must load before a token can be typed into it.
_OPEN = re.compile(rf"/|{INBOX}(/|/\w+\.js|/inbox\.css)?")
# What proxies and tunnels add to a request, beside the headers that begin with X-Forwarded-.
_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "true-client-ip", "cf-connecting-ip")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def token_for(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not _is_local(host):
        raise ValueError(
            f"On {host}, other machines could reach the service. Put a bearer token in the "
            f"environment variable {TOKEN_VARIABLE}, or keep to 127.0.0.1."
        )
    return token


def _is_local(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_this_machine(header: str) -> bool:
    """A page whose name is pointed at this machine sends no Origin, but its own name as Host."""
    try:
        return _is_local(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False


def _came_through_a_proxy(headers: Headers) -> bool:
    return any(name in _PROXY_HEADERS or name.startswith("x-forwarded-") for name in headers)


def _is_from_another_site(path: str, headers: Headers) -> bool:
    """Only the inbox's own page may call, and only the inbox's routes."""
    if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return True
    if "origin" not in headers:
        return False
    return not path.startswith(f"{INBOX}/") or headers["origin"] != f"http://{headers.get('host')}"


class Guard:
    """Checks the token. Without one, keeps out proxies and the web pages in a local browser."""

    def __init__(self, app: Any, token: str | None) -> None:
        self._app = app
        self._expected = token and f"Bearer {token}".encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def send_with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope)) if "path" in scope else None
        await (refusal or self._app)(scope, receive, send_with_policy)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        is_local = _names_this_machine(headers.get("host", "localhost"))
        if path != "/health" and not self._expected and _came_through_a_proxy(headers):
            return _refused(403, f"A request through a proxy needs a token: set {TOKEN_VARIABLE}.")
        if path == "/health" or (_OPEN.fullmatch(path) and (self._expected or is_local)):
            return None
        if self._expected:
            given = headers.get("authorization", "").encode("latin-1")
            if secrets.compare_digest(given, self._expected):
                return None
            return _refused(401, "This takes the header Authorization: Bearer TOKEN.")
        if _is_from_another_site(path, headers):
            return _refused(403, f"Web pages need a token: set {TOKEN_VARIABLE}.")
        if not is_local:
            return _refused(403, f"Any name but localhost needs a token: set {TOKEN_VARIABLE}.")
        return None


def _refused(status: int, detail: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")
