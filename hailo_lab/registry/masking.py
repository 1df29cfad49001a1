"""Detection of secrets, and masking of them in plain, URL-encoded, JSON-escaped, HTML-escaped or Base64 form."""

import base64
import functools
import html
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

MASK = "[hidden]"
_COOKIE = re.compile(r"=([^;]{8,})")
_PUBLIC_HEADER = re.compile(r"accept.*|content-.*|user-agent|cache-control|.*-version", re.IGNORECASE)
_PUBLIC_VARIABLE = re.compile(r"lang.*|lc_.*|tz|term|.*(level|_version)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SECRET_NAME = re.compile(
    r"key(?!word)|token(?!s)|secret|pass(?!eng)|pwd|auth(?!or(?!i))|credential|cookie|signature|app_?id|\b(pin|sig)\b",
    re.IGNORECASE,
)
_NON_SECRET_NAME = re.compile(
    r"(sort|order|group|partition|primary|foreign|cache|hot|mon|tur)[-_]?key|keyboard|(by|com)pass|passive"
    r"|(key|token|auth)[-_]?(type|name|field|mode|method)",
    re.IGNORECASE,
)
_PLAIN_WORDS = re.compile(r"-?[A-Za-z][a-z]{0,11}([-_.,A-Z][a-z]{1,12}){0,2}|[A-Z]{1,8}|\d")
_CREDENTIAL_NAME = re.compile(
    r"(^|_)((api|access|secret|private|licen[cs]e|app|auth|subscription)_?key|(api|auth|access)?token|secret"
    r"|pass(word|wd|phrase|code)|pwd|credentials?|app_?id|auth|authorization|bearer)$"
)
_URL = re.compile(r"https?://[^\s'\"<>]+", re.IGNORECASE)
# How requests, urllib3, httpx and aiohttp quote the URL of a failed request.
_FAILED_URL = re.compile(r"(?:(?<=for url: )|(?<=with url: )|(?<=for url ')|(?<=, url='))[^\s'\"]+")
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&]+=)[^&]+")


def _find_tokens(text: str) -> list[str]:
    """Return the substrings of `text` that look machine-generated, such as an API key or a UUID."""
    fragments = re.findall(r"[\w:~+-]+", text, re.ASCII)
    return [fragment for fragment in fragments if any(map(_is_generated, re.findall("[A-Za-z0-9]{8,}", fragment)))]


def _is_generated(text: str) -> bool:
    """Return whether `text` is long, or mixes letters with digits or random case. A name like esp32cam is excluded."""
    if len(text) >= 20:
        return True
    if re.fullmatch(r"[A-Za-z]+\d{1,2}[a-z]*", text):
        return bool(_SECRET_NAME.search(text))
    return bool(re.search(r"\d[A-Za-z]|[A-Za-z]\d|[A-Z]{2}.*[a-z][A-Z]", text))


def is_distinctive(secret: str) -> bool:
    """Return whether `secret` is unlikely to occur in unrelated text. A PIN or a word is not distinctive."""
    return len(secret) >= 20 or bool(_find_tokens(secret))


def is_credential(name: str, value: Any) -> bool:
    """Return whether the default `value` must be hidden from the model. `pin=17` and `key="enter"` need not be."""
    if isinstance(value, dict):
        return any(is_credential(str(key), item) for key, item in value.items())
    if type(value) not in (str, int) or not _is_named_secret("secret", value) or value in ("", 0):
        return False
    snake_name = re.sub("(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    if _CREDENTIAL_NAME.search(snake_name) or (re.search(r"(^|_)pin(_?code)?$", snake_name) and len(str(value)) >= 4):
        return True
    if _URL.fullmatch(str(value)):
        return bool(find_request_secrets(value, {}))
    return _is_named_secret(name, value) and is_distinctive(str(value))


def find_credentials(values: Mapping[str, Any]) -> frozenset[str]:
    """Return the strings to mask for the credentials in `values`, such as the bound arguments of a partial."""
    secrets: set[str] = set()
    for name, value in values.items():
        if isinstance(value, SecretStr):
            secrets.update(find_secrets("secret", value.get_secret_value()))
        elif isinstance(value, dict):
            secrets |= find_credentials({str(key): item for key, item in list(value.items())[:100]})
        elif is_credential(name, value):
            secrets.update(find_secrets("secret", value))
    return frozenset(secrets)


def sanitize_value(value: Any, secrets: frozenset[str], is_error: bool) -> Any:
    """Mask `secrets` and the credentials in the URL of a failed request. If `is_error` is true, redact every URL."""
    value = _replace_text(mask_secrets(value, secrets), _FAILED_URL, _redact_url)
    return _replace_text(value, _URL, _redact_url) if is_error else value


def _redact_url(url_match: re.Match[str]) -> str:
    url = _QUERY_VALUE.sub(rf"\1{MASK}", re.sub(r"(?<=://)[^/@]+(?=@)", MASK, url_match[0]))
    origin = re.match(r"(\w+://[^/?]*)?", url)
    path_start = origin.end() if origin else 0
    return url[:path_start] + str(mask_secrets(url[path_start:], frozenset(_find_tokens(url[path_start:]))))


def _is_named_secret(name: str, value: object) -> bool:
    """Return whether `name` marks `value` as secret. Booleans and plain words under a name like `sort_key` do not."""
    text = str(value).strip()
    name = _NON_SECRET_NAME.sub("", name) if _PLAIN_WORDS.fullmatch(text) else name
    return bool(_SECRET_NAME.search(name)) and text.lower() not in ("true", "false", "yes", "off", "none", "null")


def find_secrets(name: str, value: Any) -> Iterator[str]:
    """Yield the strings to mask for a hidden value. Skip a plain word such as "metric", which results may contain."""
    if isinstance(value, str) and _URL.fullmatch(value):
        yield from find_request_secrets(value, {})
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find_secrets(f"{name} {key}", item)
    elif type(value) in (str, int) and _is_named_secret(name, value):
        text = str(value).strip()
        token = re.sub(r"(?i)^(bearer|basic|token|bot|key|api-?key) +", "", text)
        yield from (part for part in (text, token) if len(part) >= 3)
    elif isinstance(value, str) and len(value) >= 8 and not re.fullmatch(r"[A-Za-z][a-z]{7,11}", value):
        yield value


def find_request_secrets(url: str, headers: Mapping[str, str]) -> frozenset[str]:
    """Return the secrets in `headers` and in the user information, path and query of `url`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    pairs = [pair for pair in parse_qsl(parts.query) if _is_named_secret(*pair)]
    tokens = _find_tokens(unquote(re.sub(r"\{[\w.-]+\}", "/", f"{parts.path}?{parts.query}")))
    # Telegram's path segment is "bot<id>:<key>", and a server may echo only the key.
    pairs += [("token", part) for token in tokens for part in (token, *_find_tokens(token.replace(":", "/")))]
    pairs += [(name, value) for name, value in headers.items() if not _PUBLIC_HEADER.fullmatch(name)]
    cookies = ";".join(value for name, value in headers.items() if name.lower() == "cookie")
    pairs += [("cookie", value) for value in _COOKIE.findall(cookies)]
    if parts.username:
        login = unquote(parts.username), unquote(parts.password or "")
        pairs += [("password", login[1] or login[0]), ("password", ":".join(login))]
    return frozenset(secret for name, value in pairs for secret in find_secrets(name, value))


def find_private_url_secrets(url: str) -> Iterator[str]:
    """Yield the additional secrets of a URL from an environment variable. A webhook path can be any phrase."""
    parts = urlsplit(url)
    yield from _find_tokens(parts.hostname or "")
    for value in [parts.path.rstrip("/").rpartition("/")[2], *(value for _, value in parse_qsl(parts.query))]:
        yield from find_secrets("", unquote(value))


def find_environment_secrets(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the secrets in environment variables. Skip existing paths and standard settings such as the locale."""
    for name, value in variables.items():
        is_public = _PUBLIC_VARIABLE.fullmatch(name) or os.path.exists(str(value).split(os.pathsep)[0])  # noqa: PTH110
        if not is_public or _is_named_secret(name, value):
            yield from find_secrets(name, value)
        for password in _URL_PASSWORD.findall(str(value)):
            yield from find_secrets("password", unquote(password))


def mask_secrets(value: Any, secrets: frozenset[str]) -> Any:
    """Replace each of `secrets` with `MASK` in a string, or in the keys and values of JSON data."""
    if not secrets:
        return value
    # The full pattern is slow to compile and match, so it includes only secrets that have a fragment in the text.
    text = str(value).lower()
    text += unquote(unquote(unquote(text))).lower() if "%" in text else ""
    candidates = tuple(encoding for encoding, fragment in _list_encodings(secrets) if fragment in text)
    return _replace_text(value, _compile_pattern(candidates)) if candidates else value


def _replace_text(value: Any, regex: re.Pattern[str], new_text: str | Callable[[re.Match[str]], str] = MASK) -> Any:
    if isinstance(value, dict):
        return dict(_replace_text(list(pair), regex, new_text) for pair in value.items())
    if isinstance(value, list):
        return [_replace_text(item, regex, new_text) for item in value]
    if isinstance(value, str):
        return regex.sub(new_text, value)
    return MASK if type(value) is int and regex.fullmatch(str(value)) else value


@functools.lru_cache(maxsize=16)
def _list_encodings(secrets: frozenset[str]) -> list[tuple[str, str]]:
    """List each secret and its Base64 encoding, longest first, each with its longest alphanumeric fragment."""
    encodings = secrets | {base64.b64encode(text.encode()).decode().rstrip("=") for text in secrets}
    fragments = {encoding: max(re.split("[^A-Za-z0-9]", encoding), key=len).lower() for encoding in encodings}
    return sorted(fragments.items(), key=lambda pair: -len(pair[0]))


@functools.lru_cache(maxsize=64)
def _compile_pattern(encodings: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(_build_expression, encodings)), re.IGNORECASE)


def _build_expression(encoding: str) -> str:
    """Build the regular expression for `encoding`. A short number such as 1234 does not match inside 81234.5."""
    expression = "".join(map(_build_character_expression, encoding))
    if encoding.isdigit() and len(encoding) < 8:
        return rf"(?:(?<=%[0-9a-f]{{2}})|(?<!\d)(?<!\d\.)){expression}(?!\.?\d)"
    return expression


@functools.cache
def _build_character_expression(char: str) -> str:
    """Build a regular expression that matches `char` as a literal, or with URL, JSON or HTML escaping."""
    percent = "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in char.encode())
    if char.isascii() and char.isalnum():
        return f"(?:{char}|{percent})"
    code = ord(char)
    variants = {char, f"\\{char}", f"\\u{code:04x}", json.dumps(char)[1:-1], html.escape(char), f"&#{code};"}
    variants |= {f"&#x{code:x};", char.encode().decode("latin-1"), *{" ": ["+", "%2b"], "+": [" "]}.get(char, [])}
    return f"(?:{'|'.join([percent, *map(re.escape, sorted(variants, key=len, reverse=True))])})"
