"""The HTTP client of the server backends: address parsing, JSON streams and error translation."""

import json
import os
import re
import socket
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx

from hailo_lab.backends.protocol import Chat
from hailo_lab.backends.threaded_iteration import iterate_in_thread
from hailo_lab.backends.tokens import estimate_token_count
from hailo_lab.errors import InputError, ModelError
from hailo_lab.runtime.hefs import rank_model_name
from hailo_lab.settings import Settings

_TEMPLATE_TOKENS_PER_MESSAGE = 5
_SERVER_DEFAULTS = {
    "ollama": ("Ollama", 11434, "ollama serve"),
    "hailo-ollama": ("hailo-ollama", 8000, "hailo-ollama"),
    "openai": ("The model server", 8080, "llama-server -m MODEL.gguf"),
}


class ServerResponseError(ModelError):
    """An error response from the server, with its HTTP `status`."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RequestAborter:
    """Disconnects one request from another thread, so that an unresponsive server stops processing it."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._is_aborted = False

    def trace_connection(self, event: str, details: dict[str, Any]) -> None:
        """Record the socket. Before the response starts, httpx exposes it only to this `trace` callback."""
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")
            if self._is_aborted:
                self.abort_request()

    def abort_request(self) -> None:
        """Shut the connection down, if it is still open."""
        self._is_aborted = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def format_chat(chat: Chat) -> str:
    """Return `chat` as JSON lines. The trace shows this, because the server's rendered prompt is not available."""
    return "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in chat)


def estimate_chat_tokens(chat: Chat) -> int:
    """Overestimate the token count of `chat`, including the server's chat template."""
    content_tokens = sum(estimate_token_count(message["content"]) for message in chat)
    return content_tokens + (len(chat) + 1) * _TEMPLATE_TOKENS_PER_MESSAGE


def match_model(kind: str, target: str, names: Iterable[str]) -> str | None:
    """Return the name that `target` selects. `target` may omit the tag `:latest`, or on hailo-ollama any tag."""
    if kind == "hailo-ollama":
        names = sorted(names, key=rank_model_name)
        return next((name for name in names if target in ("", name, name.partition(":")[0])), None)
    return next((name for name in names if target in ("", name, name.removesuffix(":latest"))), None)


def _resolve_url(kind: str, base_url: str | None, default_port: int) -> httpx.URL:
    """Return the validated root of the server's API, from `base_url` or else from the default for `kind`."""
    if kind == "openai" and not base_url:
        raise InputError("An openai model needs a server address. Set HAILO_LAB_BASE_URL=http://HOST:PORT/v1.")
    address = base_url or (kind == "ollama" and os.environ.get("OLLAMA_HOST")) or "127.0.0.1"
    address = re.sub(r"^(\w+://)?(?=:\d)", r"\g<0>127.0.0.1", address.strip())  # ":port" means localhost.
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or (url.port or 0) > 65535:
        raise InputError(  # The message omits the address, which may contain a secret.
            f"The model server's address must look like http://127.0.0.1:{default_port}. "
            f"Correct {'HAILO_LAB_BASE_URL' if base_url else 'OLLAMA_HOST'}, and put any key in HAILO_LAB_API_KEY."
        )
    if "://" not in address and not url.port and not address.endswith(":80"):
        url = url.copy_with(port=default_port)
    if url.host in ("0.0.0.0", "::"):  # OLLAMA_HOST is also the server's bind address.
        url = url.copy_with(host="127.0.0.1")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    path = (path or "/v1") if kind == "openai" else path.removesuffix("/v1").removesuffix("/api")
    return url.copy_with(path=path, fragment=None)


class ServerClient:
    """A client of an ollama, hailo-ollama or openai server. It holds no connection between requests."""

    def __init__(self, kind: str, settings: Settings) -> None:
        product, port, command = _SERVER_DEFAULTS[kind]
        url = _resolve_url(kind, settings.base_url, port)
        self.url = str(url).rstrip("/")
        self.label = f"{product} at {self.url}"
        self._kind, self._timeout = kind, settings.model_timeout
        self._hint = f"Start it with `{command}`. If it runs elsewhere, set HAILO_LAB_BASE_URL=http://HOST:{port}."
        self._key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("HAILO_LAB_API_KEY contains a character that is not printable ASCII. Copy the key again.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(self._timeout, connect=min(self._timeout, 5)),
            # llama-server silently closes the connection after a stream, which would fail the next request.
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=url.host not in ("127.0.0.1", "localhost", "::1"),  # A proxy cannot reach localhost.
        )

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translate a connection error or a malformed response into a `ModelError`."""
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, ConnectionError) as error:
            raise ModelError(f"Cannot reach {self.label} ({error}). {self._hint}") from None
        except httpx.TimeoutException:
            hint = "If it is only slow, raise HAILO_LAB_MODEL_TIMEOUT."
            raise ModelError(f"{self.label} sent nothing for {self._timeout:g} s. {hint}") from None
        except httpx.HTTPError:
            raise self.make_disconnect_error() from None
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"{self.label} sent a malformed response. {self._hint}") from error

    def make_disconnect_error(self) -> ModelError:
        """Return the error for a stream that ends before its final chunk."""
        return ModelError(f"{self.label} stopped in the middle of its reply. Check that it is running, and try again.")

    def _make_response_error(self, status: int, body: str) -> ServerResponseError:
        """Return the error for an error response. Mask the API key, which `body` may quote."""
        with suppress(ValueError, AttributeError, LookupError, TypeError):  # hailo-ollama and proxies send plain text.
            error = json.loads(body)
            error = error.get("error", error)
            body = error if isinstance(error, str) else str(error["message"])
        body = body.partition("stacktrace:")[0]
        cause = " ".join((body.replace(self._key, "***") if self._key else body).split())[:300].rstrip(".")
        hint = "Set HAILO_LAB_API_KEY to its key." if status in (401, 403) else "Check its log and the address."
        message = f"{self.label} returned {status if status > 200 else 'an error'}: {cause}. {hint}"
        return ServerResponseError(message, status)

    def fetch_models(self) -> dict[str, Any]:
        """Return the metadata of the server's chat models, by name."""
        path, field, key = ("/models", "data", "id") if self._kind == "openai" else ("/api/tags", "models", "name")
        with self.translate_errors():
            return {model[key]: model for model in self.fetch_json(path)[field] or () if "embed" not in model[key]}

    def fetch_json(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """GET `path`, or POST `body` to it, and return the parsed response."""
        with self._send_request(path, body) as response:
            return self._parse_json(response.read().decode())

    def stream_json(self, path: str, body: dict[str, Any], aborter: RequestAborter | None = None) -> Generator[Any]:
        """POST `body`, and yield each object of a stream of JSON lines or server-sent events."""
        with self._send_request(path, body, {"trace": aborter.trace_connection} if aborter else None) as response:
            buffer = b""
            # `iter_lines` would also split at Unicode line separators inside the model's text.
            for block in response.iter_bytes():
                *lines, buffer = (buffer + block).split(b"\n")
                for line in lines:
                    if (data := line.decode().removeprefix("data:").strip()).startswith("{"):
                        yield self._parse_json(data)
            if buffer.rstrip().endswith(b"}"):
                yield self._parse_json(buffer.decode().removeprefix("data:"))

    def stream_in_thread(self, path: str, body: dict[str, Any]) -> Generator[Any]:
        """Run `stream` in a thread, and yield None while waiting. Closing the generator disconnects the request."""
        aborter = RequestAborter()
        return iterate_in_thread(self.stream_json(path, body, aborter), aborter.abort_request)

    @contextmanager
    def _send_request(self, path: str, body: object, extensions: Any = None) -> Iterator[httpx.Response]:
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json"}
        request = self._client.stream(method, self.url + path, content=content, headers=headers, extensions=extensions)
        with self.translate_errors(), request as response:
            if not response.is_success:
                raise self._make_response_error(response.status_code, response.read().decode(errors="replace"))
            yield response

    def _parse_json(self, text: str) -> Any:
        data = json.loads(text)
        if data.get("error"):  # An error can arrive with status 200, or in the middle of a stream.
            raise self._make_response_error(200, text)
        return data

    def close(self) -> None:
        """Close any connection that is still in use."""
        self._client.close()


def list_models(kind: str, settings: Settings) -> tuple[str, list[str]]:
    """Return the label and model names of the server for `kind`, without loading or pulling a model."""
    with closing(ServerClient(kind, settings)) as server:
        return server.label, list(server.fetch_models())
