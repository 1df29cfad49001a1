"""Access control for the page and the API: Host and Origin checks, the login, and body size limits."""

import hashlib
import ipaddress
import json
import re
import secrets
import time
from importlib import resources
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_API_BYTES = 1_000_000
MAX_PAGE_BYTES = 20_000_000
MAX_LOGIN_BYTES = 10_000
MAX_BROWSER_FAILURES_PER_MINUTE = 20
MAX_ADDRESS_FAILURES_PER_MINUTE = 100
"""The limit for all the browsers behind one address, such as a classroom's router."""

_BROWSER_COOKIE = "hailo_lab_browser"
_RELAY_NETWORKS = [
    ipaddress.ip_network(name) for name in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8")
]


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback address."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return bool((getattr(address, "ipv4_mapped", None) or address).is_loopback)


def create_error_response(error: HTTPException) -> Response:
    """Return `error` as a JSON response: `{"ok": false, "error": ...}`."""
    return Response(
        json.dumps({"ok": False, "error": error.detail}), error.status_code, error.headers, "application/json"
    )


class SecurityMiddleware:
    """ASGI middleware for every route.

    Without a `password`, only loopback clients are served. With one, each request needs it as a bearer token, or needs
    the login form's session cookie. Cross-origin requests are always rejected.

    `is_shared` means that requests arrive through Gradio's relay.
    """

    def __init__(self, app: ASGIApp, password: str | None = None, is_shared: bool = False) -> None:
        self.app, self._is_shared = app, is_shared
        self._password_hash = _hash_secret(password) if password else None
        self._session_token = secrets.token_urlsafe(32)
        self._failure_times: dict[tuple[str, str, bytes], float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        connection, app = HTTPConnection(scope), self.app
        try:
            send = _add_security_headers(send, self._validate_source(connection))
            if self._password_hash and scope["path"] == "/login" and scope.get("method") == "POST":
                app = await self._log_in(Request(scope, receive))
            elif scope["path"].rstrip("/") == "/login" and _is_page_request(connection):
                app = _render_login_page(connection, status=200) if self._password_hash else RedirectResponse("/", 303)
            elif self._password_hash and not self._is_authenticated(connection):
                app = _request_login(connection)
            elif scope["type"] == "http":
                receive = await _buffer_body(Request(scope, receive))
        except HTTPException as error:
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            app = create_error_response(error)
        except ClientDisconnect:
            return None
        await app(scope, receive, send)

    def _validate_source(self, connection: HTTPConnection) -> str:
        """Validate the Host and Origin headers and the peer address, and return the requested host name."""
        headers = connection.headers
        host = re.fullmatch(r"([\w.-]+|\[[\da-f:.]+\])(:\d+)?", headers.get("host", "").lower(), re.ASCII)
        if not host:
            raise HTTPException(400, "The Host header is missing or malformed.")
        is_proxied = any(name == "forwarded" or name.startswith("x-forwarded-") for name in headers)
        peer = connection.client.host if connection.client else "localhost"
        if not self._password_hash and (is_proxied or not is_loopback(host[1]) or not is_loopback(peer)):
            raise HTTPException(403, "Only localhost is served. For remote access, set HAILO_LAB_PASSWORD.")
        # A tunnel or proxy puts the public name in X-Forwarded-Host. A cross-origin page cannot set that header.
        own_hosts = {host[0], headers.get("x-forwarded-host", host[0]).lower().partition(",")[0]}
        if "origin" in headers and headers["origin"].lower().partition("://")[2] not in own_hosts:
            raise HTTPException(403, "Cross-origin request rejected: the Origin header must match the Host header.")
        return host[1]

    def _is_authenticated(self, connection: HTTPConnection) -> bool:
        if secrets.compare_digest(
            _hash_secret(connection.cookies.get(_get_cookie_name(connection), "")), _hash_secret(self._session_token)
        ):
            return True
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        # Headers are decoded as Latin-1, while curl sends an accented password as UTF-8.
        return scheme.lower() == "bearer" and self._verify_password(
            connection, token.encode("latin-1").decode(errors="replace")
        )

    def _verify_password(self, connection: HTTPConnection, password: str) -> bool:
        """Return whether `password` is correct, or raise HTTP 429 after too many failures.

        Only distinct wrong passwords count, so a script that repeats an old token locks nobody out.
        """
        address, browser = self._get_client_address(connection), connection.cookies.get(_BROWSER_COOKIE, "")[:64]
        now = time.monotonic()
        self._failure_times = {
            key: failure_time for key, failure_time in self._failure_times.items() if now - failure_time < 60
        }
        browsers = [key[1] for key in self._failure_times if key[0] == address]
        if (
            browsers.count(browser) >= MAX_BROWSER_FAILURES_PER_MINUTE
            or len(browsers) >= MAX_ADDRESS_FAILURES_PER_MINUTE
        ):
            raise HTTPException(429, "Too many wrong passwords. Wait a minute.", {"Retry-After": "60"})
        if secrets.compare_digest(_hash_secret(password), self._password_hash or b""):
            return True
        self._failure_times[address, browser, _hash_secret(password)] = now
        return False

    def _get_client_address(self, connection: HTTPConnection) -> str:
        """Return the peer's address or, if the peer is a tunnel or proxy on this machine, the one that it forwards."""
        peer = connection.client.host if connection.client else "localhost"
        if not is_loopback(peer):
            return peer
        # Each proxy appends the address that it saw. Entries to the left of the client's own can be forged.
        hops = [hop.strip() for hop in ",".join(connection.headers.getlist("x-forwarded-for")).split(",")]
        return next((hop for hop in reversed(hops) if not (self._is_shared and _is_relay_hop(hop))), hops[0]) or peer

    async def _log_in(self, request: Request) -> Response:
        form = parse_qs((await _read_body(request, MAX_LOGIN_BYTES)).decode(errors="replace"))
        try:
            if not self._verify_password(request, form.get("password", [""])[0]):
                return _render_login_page(request, "Incorrect password.")
        except HTTPException as error:
            return _render_login_page(request, error.detail, error.status_code)
        response = RedirectResponse("/", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            _get_cookie_name(request), self._session_token, httponly=True, samesite="lax", secure=secure
        )
        return response


def _is_relay_hop(address: str) -> bool:
    """Return whether `address` is private. Clients have public addresses, so a private hop is the relay's own."""
    try:
        return any(ipaddress.ip_address(address) in network for network in _RELAY_NETWORKS)
    except ValueError:
        return False


def _hash_secret(text: str) -> bytes:
    return hashlib.sha256(text.strip().encode()).digest()


def _get_cookie_name(connection: HTTPConnection) -> str:
    """Return a cookie name that includes the server's port, because browsers share cookies between ports."""
    return f"hailo_lab_{(connection.scope.get('server') or ('', 0))[1]}"


def _render_login_page(connection: HTTPConnection, error: str = "", status: int = 401) -> Response:
    page = resources.files("hailo_lab.apps.server").joinpath("login.html").read_text(encoding="utf-8")
    response = HTMLResponse(page.replace("<!--error-->", error), status, {"Cache-Control": "no-store"})
    if _BROWSER_COOKIE not in connection.cookies:
        response.set_cookie(_BROWSER_COOKIE, secrets.token_urlsafe(16), httponly=True, samesite="lax")
    return response


def _is_page_request(connection: HTTPConnection) -> bool:
    return connection.scope.get("method") == "GET" and "text/html" in connection.headers.get("accept", "")


def _request_login(connection: HTTPConnection) -> Response:
    if _is_page_request(connection):
        return _render_login_page(connection)
    raise HTTPException(401, "Send the password as `Authorization: Bearer ...`.", {"WWW-Authenticate": "Bearer"})


async def _read_body(request: Request, max_bytes: int) -> bytes:
    size_error = HTTPException(413, f"The request body exceeds the limit of {max_bytes / 1e6:g} MB.")
    if (content_length := request.headers.get("content-length", "")).isdecimal() and int(content_length) > max_bytes:
        raise size_error
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise size_error
    return bytes(body)


async def _buffer_body(request: Request) -> Receive:
    """Read and validate the request body, and return a `receive` callable that replays it."""
    is_api = request.scope["path"].startswith("/api/")
    body = await _read_body(request, MAX_API_BYTES if is_api else MAX_PAGE_BYTES)
    if (
        is_api
        and body
        and request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json"
    ):
        raise HTTPException(415, "Send JSON, with the header `Content-Type: application/json`.")
    unread_bodies = [body]

    async def receive() -> Message:
        return {"type": "http.request", "body": unread_bodies.pop()} if unread_bodies else await request.receive()

    return receive


def _add_security_headers(send: Send, host: str) -> Send:
    # A local notebook may embed the page in a frame. Other sites may not, which prevents clickjacking.
    frame_policy = f"frame-ancestors 'self' localhost:* 127.0.0.1:* {host}:* vscode-webview: vscode-file:"

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers["X-Content-Type-Options"] = "nosniff"
            headers.append("Content-Security-Policy", frame_policy)
        await send(message)

    return send_with_headers
