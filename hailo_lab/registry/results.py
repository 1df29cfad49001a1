"""Conversion of a tool's return value to a size-limited JSON `Result`."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from hailo_lab.errors import InputError
from hailo_lab.events import Result
from hailo_lab.registry.masking import sanitize_value

MAX_RESULT_BYTES = 1_000_000
MAX_ERROR_LENGTH = 2_000
LATE_REPLY_TIMEOUT = 60
"""The seconds that a request keeps waiting after the tool's timeout. A reply in that time is a late result."""
STATUS_KEYS = frozenset({"ok", "success", "status", "error", "errors"})
_FAILURE_WORDS = ("error", "fail", "failed", "failure")


def make_failure(error: object) -> Result:
    """Return a failed `Result` with `error` as its message."""
    return {"ok": False, "error": str(error).encode(errors="replace").decode()}


def sanitize_result(result: Result, secrets: frozenset[str]) -> Result:
    """Mask `secrets` in `result`, then truncate an error to `MAX_ERROR_LENGTH` characters."""
    masked = {key: sanitize_value(value, secrets, is_error=not result["ok"]) for key, value in result.items()}
    return masked if masked["ok"] else make_failure(masked["error"][:MAX_ERROR_LENGTH])


def is_failure_reply(reply: Any) -> bool:
    """Return whether a server's JSON reply reports a failure, as in `{"success": false}` or `{"error": "busy"}`."""
    if not isinstance(reply, dict):
        return False
    fields = {str(key).lower(): value for key, value in reply.items()}
    for flag in (fields.get("ok"), fields.get("success")):
        if isinstance(flag, int) or flag in ("true", "false"):
            return flag in (False, "false")
    states = [str(fields.get(key)).lower() for key in ("status", "result")]
    if any(state in _FAILURE_WORDS for state in states):
        return True
    # A number under "error" may be a measurement, and an error beside data is a partial success.
    error = fields.get("error") or fields.get("errors") or None
    has_error = isinstance(error, str | dict | list | bool) and str(error).lower() not in ("none", "ok", "false", "0")
    return has_error and not (fields.get("data") or fields.get("result") or states[0] in ("ok", "success"))


def convert_result(name: str, value: Any) -> Result:
    """Convert the return `value` of the tool `name`. Raise `InputError` if it is too large or has no JSON form."""
    limit = f"the limit of {MAX_RESULT_BYTES / 1e6:g} MB. Return less."
    try:
        encoded = _ResultEncoder().encode(value)
    except _IteratorLimitError:
        raise InputError(f"{name} ran, but the iterator that it returned passes {limit}") from None
    except (PydanticSerializationError, RecursionError) as error:
        cause = str(error).rpartition("Error: ")[2]
        raise InputError(f"{name} ran, but its result is not JSON: {cause}. Return text, numbers or lists.") from None
    if len(encoded) > MAX_RESULT_BYTES:
        raise InputError(f"{name} ran, but its result of {len(encoded) / 1e6:.1f} MB passes {limit}")
    data = json.loads(encoded)
    if not isinstance(data, dict) or not isinstance(data.get("ok"), bool):
        return {"ok": True, "result": data}
    payload = {key: item for key, item in data.items() if key != "ok"}
    # A hailo-apps tool reports an unsupported request as "ok" with only an error.
    if not data["ok"] or (payload.keys() == {"error"} and payload["error"]):
        return make_failure(data.get("error") or payload or f"{name} failed and gave no reason.")
    return data if "result" in data else {"ok": True, "result": payload or None}


class _IteratorLimitError(Exception):
    """The iterators of a result have yielded more than `MAX_RESULT_BYTES`."""


class _ResultEncoder:
    """A serializer for one result. It consumes iterators only up to `MAX_RESULT_BYTES`."""

    def __init__(self) -> None:
        self._iterated_bytes = 0

    def encode(self, value: Any) -> bytes:
        return self._serialize(self._normalize(value))

    def _serialize(self, value: Any) -> bytes:
        return to_json(value, inf_nan_mode="null", fallback=self._convert_array)

    def _normalize(self, value: Any) -> Any:
        """Return `value` with its iterators consumed and pandas missing values replaced by None."""
        if isinstance(value, dict):
            return {self._normalize(key): self._normalize(item) for key, item in value.items()}
        if isinstance(value, list | tuple | deque):
            return tuple(map(self._normalize, value))
        if isinstance(value, Iterator):
            return self._consume_iterator(value)
        if isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            bytes_before = self._iterated_bytes
            fields = self._normalize(_list_fields(value))
            # The object's own serializers apply unless one of its iterators has just been consumed.
            return value if self._iterated_bytes == bytes_before else fields
        return None if type(value).__name__ in ("NaTType", "NAType") else value

    def _consume_iterator(self, iterator: Iterator[Any]) -> list[Any]:
        items = []
        for item in iterator:
            bytes_before = self._iterated_bytes  # A nested iterator's bytes are part of this item's.
            items.append(self._normalize(item))
            self._iterated_bytes = bytes_before + len(self._serialize(items[-1])) + 1
            if self._iterated_bytes > MAX_RESULT_BYTES:
                raise _IteratorLimitError
        return items

    def _convert_array(self, value: Any) -> Any:
        """Convert a numpy or pandas value to lists and dicts."""
        if hasattr(value, "iloc") and not all(axis.is_unique for axis in value.axes):
            # As the keys of a dict, repeated labels would overwrite each other.
            return self._normalize((value.to_frame() if value.ndim == 1 else value).to_dict("split"))
        for method in ("to_dict", "tolist"):
            if hasattr(value, method):
                return self._normalize(getattr(value, method)())
        raise TypeError(f"it holds a value of type {type(value).__name__}")


def _list_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
