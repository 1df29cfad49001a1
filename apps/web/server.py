"""The HTTP server for the page and the REST API. Both use one port and one security middleware."""

import ipaddress
import secrets
import socket
import threading
from contextlib import ExitStack, suppress
from typing import Any

import gradio as gr
import uvicorn
from fastapi import FastAPI, Response

from hailo_lab.apps.server import rest
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.server.security import SecurityMiddleware
from hailo_lab.apps.web import page, panels, routes, sharing
from hailo_lab.apps.web.session_store import SessionStore
from hailo_lab.errors import InputError, LabError
from hailo_lab.lab import Lab
from hailo_lab.settings import load_settings

MAX_PORT_ATTEMPTS = 20
# Gradio's routes that read, write or fetch files. The page needs none of them.
BLOCKED_FILE_ROUTES = ("file", "upload", "proxy", "process_recording")
PASSWORD_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"


class AppServer:
    """A running app, as `Lab.launch` returns it.

    `url`, `lan_url` and `share_url` are its addresses. A server that is shared, or listens beyond loopback, always has
    a `password`. It generates one if the settings have none.
    """

    def __init__(self, resources: AppResources, share: bool = False) -> None:
        self.resources, self.sessions = resources, SessionStore(resources)
        self.share_url: str | None = None
        with ExitStack() as stack:
            stack.callback(resources.close)
            listener = stack.enter_context(_open_listener(resources))
            host, self.port = listener.getsockname()[:2]
            address = ipaddress.ip_address(host)
            local_host = ("127.0.0.1" if address.version == 4 else "::1") if address.is_unspecified else host
            self.url = _format_url(local_host, self.port)
            self.lan_url = None if address.is_loopback else _format_url(sharing.find_lan_address(host), self.port)
            self.password = resources.settings.password.get_secret_value() if resources.settings.password else None
            if not self.password and (share or self.lan_url):
                self.password = "-".join("".join(secrets.choice(PASSWORD_ALPHABET) for _ in range(4)) for _ in range(3))
            resources.start_loading()
            app: Any = self._create_app(share)
            _start_uvicorn(app, listener, stack)
            # The last route is Gradio's app. Its heartbeat streams would outlast uvicorn's shutdown timeout.
            stack.callback(app.routes[-1].app.stop_event.set)
            stack.callback(self.sessions.close)
            if share:
                self.share_url = sharing.open_tunnel(local_host, self.port, stack)
            self._stack, self.closed = stack.pop_all(), threading.Event()

    def wait(self) -> None:
        """Block until Ctrl-C, or until the server is closed."""
        with suppress(KeyboardInterrupt):
            while not self.closed.wait(1):  # On Windows, Ctrl-C cannot end a wait that has no timeout.
                pass

    def close(self) -> None:
        """Stop the server, free the port and close `resources`."""
        self._stack.close()
        self.closed.set()

    def _create_app(self, share: bool) -> FastAPI:
        app = FastAPI(title="Hailo Lab", openapi_url=None)
        app.add_middleware(SecurityMiddleware, password=self.password, is_shared=share)
        rest.add_routes(app, self.resources)
        routes.add_routes(app, self.sessions)
        for route in BLOCKED_FILE_ROUTES:
            app.add_route(f"/gradio_api/{route}{{rest:path}}", lambda _: Response(status_code=404), ["GET", "POST"])
        gr.mount_gradio_app(app, page.build_page(self.sessions), "/", **page.MOUNT_OPTIONS)
        return app

    def __str__(self) -> str:
        entries = {"This computer": self.url, "Your network": self.lan_url, "Public link": self.share_url}
        if self.password:
            entries["Password"] = "the one in your settings" if self.resources.settings.password else self.password
        lines = [f"{label + ':':<15}{value}" for label, value in entries.items() if value]
        if link := self.share_url or self.lan_url:
            lines.append(sharing.render_qr_code(link))
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<App at {self.url}>"

    def _repr_html_(self) -> str:
        return str(
            panels.macros.render_launched(self.share_url or self.lan_url or self.url, has_frame=not self.password)
        )


_launched: tuple[AppServer, dict[str, Any]] | None = None


def launch(
    lab: Lab, *, host: str | None = None, port: int | None = None, password: str | None = None, share: bool = False
) -> AppServer:
    """Serve `lab` in a background thread, and return the server.

    A second call with the same arguments returns the same server. A call with other arguments replaces it.

    Args:
        lab: The lab whose model, tools and prompt are served.
        host: The address to listen on. `0.0.0.0` serves the local network. None uses the `host` setting.
        port: The port to listen on. None uses the `port` setting.
        password: The login password and REST bearer token. None uses the `password` setting.
        share: Whether to open a public link through Gradio's relay.
    """
    global _launched
    arguments: dict[str, Any] = {"lab": lab, "host": host, "port": port, "password": password, "share": share}
    if _launched and _launched[1] != arguments:
        _launched[0].close()
    if not _launched or _launched[0].closed.is_set():
        settings = load_settings(lab.settings, host=host, port=port, password=password)
        _launched = AppServer(AppResources(settings, lab), share), arguments
    print(_launched[0])
    return _launched[0]


def _open_listener(resources: AppResources) -> socket.socket:
    """Listen on the configured port. If no port is set, use the first free one from the default."""
    host, first_port = resources.settings.host.strip("[]"), resources.settings.port
    for port in range(
        first_port, first_port + (1 if "port" in resources.settings.model_fields_set else MAX_PORT_ATTEMPTS)
    ):
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
    raise InputError(f"Cannot serve on {host}, port {first_port}: {cause}. Choose another --host or --port.")


def _start_uvicorn(app: FastAPI, listener: socket.socket, stack: ExitStack) -> None:
    # asyncio leaves Nagle's algorithm on for a socket that it did not create, which delays small replies by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, proxy_headers=False, timeout_graceful_shutdown=2))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(setattr, server, "should_exit", True)
    while not server.started:
        thread.join(0.01)
        if not thread.is_alive():
            raise LabError("The web server did not start. Run with --debug to see why.")


def _format_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
