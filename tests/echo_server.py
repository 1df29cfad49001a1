"""A loopback HTTP server that records requests. The first path segment selects a `serve_` method."""

import gzip
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        parts = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = {"method": self.command, "path": parts.path, "raw": self.path, "query": parse_qs(parts.query)}
        request |= {"headers": dict(self.headers), "body": json.loads(body) if body else None}
        self.server.requests.append(request)
        with suppress(OSError):
            getattr(self, f"serve_{parts.path.split('/')[1]}", self.serve_echo)(request)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def send_reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def serve_echo(self, request):
        self.send_reply(200, json.dumps(request).encode(), Content_Type="application/json")

    def serve_denied(self, request):
        self.send_reply(401, json.dumps(request).encode())

    def serve_canned(self, request):
        self.send_reply(200, self.server.body, Content_Type=self.server.content_type)

    def serve_moved(self, request):
        self.send_reply(307, Location=self.server.location)

    def serve_drop(self, request):
        self.connection.close()

    def serve_compressed(self, request):
        self.send_reply(200, gzip.compress(b" " * 50_000_000, 1), Content_Encoding="gzip")

    def serve_slow(self, request):
        self.send_reply(200)
        try:
            for _ in range(1000):
                self.wfile.write(b" ")
                time.sleep(0.02)
        except OSError:
            self.server.disconnected.set()

    def log_message(self, *_):
        pass


@contextmanager
def run_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.disconnected, server.url = (
            [],
            threading.Event(),
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
