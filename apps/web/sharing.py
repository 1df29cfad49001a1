"""Remote access to the app: a public link, the LAN address, and a QR code for either."""

import io
import ipaddress
import secrets
import socket
from contextlib import ExitStack

import psutil
import segno
from gradio import networking, tunneling

from hailo_lab.errors import LabError


def open_tunnel(host: str, port: int, stack: ExitStack) -> str:
    """Open a tunnel through Gradio's relay, and return its public URL. It closes when `stack` does."""
    token = secrets.token_urlsafe(32)
    stack.callback(lambda: [tunnel.kill() for tunnel in tunneling.CURRENT_TUNNELS if tunnel.share_token == token])
    try:
        url = networking.setup_tunnel(host, port, token, None, None)
    except Exception as error:  # Gradio raises built-in errors, its own and those of its HTTP library.
        raise LabError(f"No public link: {error} Check the internet connection, or use --host 0.0.0.0.") from error
    return f"https://{url.rpartition('://')[2].strip()}"


def find_lan_address(host: str) -> str:
    """Return the LAN address of a server that listens on `host`."""
    if not ipaddress.ip_address(host).is_unspecified:
        return host
    active_interfaces = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    addresses = [
        (not name.lower().startswith(("e", "w")), entry.address)  # Ethernet and Wi-Fi before bridges and tunnels.
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in active_interfaces
        and entry.family == socket.AF_INET
        and not entry.address.startswith(("127.", "169.254."))
    ]
    return str(min(addresses)[1]) if addresses else socket.gethostname()


def render_qr_code(url: str) -> str:
    """Return `url` as a QR code in terminal characters."""
    buffer = io.StringIO()
    segno.make_qr(url).terminal(buffer, compact=True, border=2)
    return buffer.getvalue().rstrip("\n")
