"""The `run` function of an HTTP tool. Arguments can fill only placeholders, query parameters and the JSON body."""

import json
import logging
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, quote, urljoin, urlsplit

import jmespath
import requests

from hailo_lab.errors import InputError, LabError
from hailo_lab.events import Result
from hailo_lab.registry.results import LATE_REPLY_TIMEOUT, STATUS_KEYS, is_failure_reply
from hailo_lab.runtime.call_scope import current_scope

MAX_REPLY_BYTES = 10_000_000
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")

# At debug level, urllib3 logs full URLs, including API keys. Drop its records on a thread that sends a tool request.
_thread_state = threading.local()
for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(lambda record: not hasattr(_thread_state, "is_sending"))


class Endpoint:
    """A callable that sends one HTTP request and never retries it. The registry limits the total time."""

    def __init__(
        self, method: str, url: str, headers: Mapping[str, str], timeout: float, pick: str | list[str] | None
    ) -> None:
        try:
            parts = urlsplit(url)
            requests.Request(method, url).prepare()
        except (ValueError, requests.RequestException):
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or "{" in parts.netloc:
            raise InputError("url must start with http:// or https:// and a fixed host. Put {names} in the path.")
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
                raise InputError(f"headers.{name} is not a valid header: expected a token name and a one-line value.")
        try:
            texts = [pick] if isinstance(pick, str) else pick or []
            self._expressions = {text: jmespath.compile(text) for text in texts}
        except jmespath.exceptions.JMESPathError:
            raise InputError(f'pick is not JMESPath: {pick!r}. Use a path such as "items[:3].name".') from None
        self._method, self._url, self._timeout, self.host = method, url, timeout, parts.netloc.rpartition("@")[2]
        self._headers = {name: value.encode() for name, value in headers.items()}
        self._pick = pick
        self.fixed_query_names = set(parse_qs(parts.query))
        self.placeholders: list[str] = _PLACEHOLDER.findall(url)

    def __call__(self, arguments: dict[str, Any]) -> Result:
        url = _PLACEHOLDER.sub(lambda match: _escape_placeholder(match, arguments[match[1]]), self._url)
        values = {name: value for name, value in arguments.items() if name not in self.placeholders}
        request_options: dict[str, Any] = {"json": values}
        if self._method in ("GET", "DELETE"):
            query = {name: _list_query_values(values[name]) for name in values if name not in self.fixed_query_names}
            request_options = {"params": query}
        if "authorization" in map(str.lower, self._headers):
            request_options["auth"] = lambda request: request  # Otherwise ~/.netrc would replace the header.
        timeout = (self._timeout, self._timeout + LATE_REPLY_TIMEOUT)
        _thread_state.is_sending = True
        try:
            with requests.Session() as session:
                session.max_redirects = 5
                session.hooks["response"].append(lambda response, **_: _check_redirect(session, response))
                with session.request(
                    self._method, url, headers=self._headers, timeout=timeout, stream=True, **request_options
                ) as response:
                    reply = self._read_body(response)
        except requests.RequestException as error:  # Its message contains the URL, so only its type is reported.
            if isinstance(error, requests.Timeout) or "timed out" in str(error):
                raise LabError(f"{self.host} timed out after {self._timeout:g} s. It may still take effect.") from None
            error_type = type(error).__name__
            raise LabError(f"The request to {self.host} failed ({error_type}). Check the url and the server.") from None
        finally:
            del _thread_state.is_sending
        if response.status_code >= 300:
            raise LabError(f"{self.host} answered {response.status_code} {response.reason}: {_format_text(reply)}")
        # With `"pick": "status"`, the status field is data and does not signal a failure.
        if is_failure_reply(reply) and not self._expressions.keys() & STATUS_KEYS:
            raise LabError(f"{self.host} reported a failure: {_format_text(reply)}")
        return {"ok": True, "result": self._apply_pick(reply)}

    def _read_body(self, response: requests.Response) -> Any:
        is_stopped = threading.Event()

        def stop_reading(_: object) -> None:
            """Shut down the socket of a response that is still arriving when the call is abandoned."""
            with suppress(OSError, RuntimeError, ValueError):  # The body has just ended.
                is_stopped.set()
                response.raw.shutdown()

        if scope := current_scope.get():
            scope.rollbacks.add(stop_reading)
        body = bytearray()
        for chunk in response.iter_content(65_536):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise LabError(f"The reply of {self.host} passes the limit of {MAX_REPLY_BYTES // 10**6} MB.")
        if is_stopped.is_set():
            raise requests.Timeout
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            content_type = response.headers.get("Content-Type", "")
            if "charset" in content_type.lower():
                with suppress(LookupError):
                    return body.decode(response.encoding or "utf-8", errors="replace")
            return f"{len(body)} bytes of {content_type or 'data'}" if 0 in body else body.decode(errors="replace")

    def _apply_pick(self, reply: Any) -> Any:
        if not self._expressions:
            return reply
        values = {text: expression.search(reply) for text, expression in self._expressions.items()}
        if all(value is None for value in values.values()):
            raise LabError(f"pick found nothing in the reply of {self.host}: {_format_text(reply)}")
        return values[self._pick] if isinstance(self._pick, str) else values


def _format_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _list_query_values(value: Any) -> list[str]:
    return [_format_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def _escape_placeholder(placeholder: re.Match[str], value: Any) -> str:
    """Percent-encode `value`. Reject dot segments in a path, since some servers decode %2F before resolving them."""
    name, is_in_path = placeholder[1], "?" not in placeholder.string[: placeholder.start()]
    if is_in_path and any(segment.strip() in ("", ".", "..") for segment in re.split(r"[/\\]", _format_text(value))):
        raise InputError(f"{name} is part of a path, so it cannot be empty, start or end with '/', or hold '..'.")
    return quote(_format_text(value), safe="")


def _check_redirect(session: requests.Session, response: requests.Response) -> None:
    if response.is_redirect:
        response.close()  # requests would read this body with no limit.
        target = urljoin(response.url, response.headers["Location"])
        if session.should_strip_auth(response.url, target):
            raise LabError(
                f"The server redirects to another host or port ({urlsplit(target).netloc}), which is not followed. "
                "If you trust it, put that address in url."
            )
        method, status = response.request.method, response.status_code
        # requests would resend these as a GET or without the body. A 303 means that the request was processed.
        if method != "GET" and status in (301, 302) and (method, status) != ("DELETE", 301):
            raise LabError(
                f"The server redirects the {method} to {target.partition('?')[0]} ({status}), which is not followed, "
                "since the arguments would be lost. Put that address in url. The call may have had an effect."
            )
