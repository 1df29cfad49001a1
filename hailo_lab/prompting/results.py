"""Format calls and their results as text, for the user and for the model."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hailo_lab.events import Call, Calling, Rejection, Result
from hailo_lab.prompting.formats import to_json
from hailo_lab.registry import Tool, ValidatedCall

RESULT_PREFIX = "Result of"
_MAX_RESULT_LENGTH = 4_000
_MAX_LABEL_LENGTH = 80
_MAX_SIMPLE_LENGTH = 400


def format_call(call: Call | Calling | ValidatedCall | Rejection) -> str:
    """Format `call` in Python syntax."""
    arguments = (f"{name}={to_json(value)}" for name, value in call.arguments.items())
    return f"{call.name}({', '.join(arguments)})"


def format_result(result: Result) -> str:
    """Format a tool's return value or error."""
    value = result.get("result" if result["ok"] else "error")
    return value if isinstance(value, str) else to_json(value)


def write_confirmation(calls: Sequence[ValidatedCall]) -> str:
    """Return the question that asks the user to confirm `calls`."""
    return f"Shall I run {' and '.join(map(format_call, calls))}? Say yes to go ahead."


def write_for_model(call: Call) -> str:
    """Format the result of `call` as a message to the model."""
    return f"{RESULT_PREFIX} {call.name}: {to_json(call.result['result'] if call.result['ok'] else call.result)}"


def is_complex(tool: Tool, call: Call) -> bool:
    """Return whether the result of `call` is long nested data for which `tool` has no answer template."""
    result = call.result.get("result")
    items = result.values() if isinstance(result, dict) else result if isinstance(result, list) else ()
    is_nested = any(isinstance(item, dict | list) for item in items)
    return is_nested and not tool.answer and len(_write_value(result)) > _MAX_SIMPLE_LENGTH


def write_for_user(tool: Tool, call: Call) -> str:
    """Return a result or an error as text, without the language model."""
    if not call.result["ok"]:
        error = str(call.result["error"])
        return f"{tool.name} failed with {error}" if re.match(r"\w+(?:Error|Exception)\b", error) else error
    result = call.result["result"]
    if tool.answer and (result is not None or "{result" not in tool.answer):
        displayed = _write_value(result) if isinstance(result, float) and "{result}" in tool.answer else result
        defaults = {
            name: schema["default"] for name, schema in tool.schema["properties"].items() if "default" in schema
        }
        with suppress(LookupError, ValueError, TypeError, AttributeError):
            return tool.answer.format_map({**defaults, **call.arguments, "result": displayed})
    text = _write_value(result).strip()
    if len(text) > _MAX_RESULT_LENGTH:
        note = f"(This is only part of the result: the first {_MAX_RESULT_LENGTH:,} of {len(text):,} characters.)"
        text = f"{text[:_MAX_RESULT_LENGTH]}\n{note}"
    if isinstance(result, str) and ("\n" in text or len(text.split()) > 2 or text.endswith((".", "!"))):
        return text
    summary = re.split(r"\.(?:\s|$)|\n", tool.description)[0]
    label = summary if 0 < len(summary) <= _MAX_LABEL_LENGTH else tool.name
    label += f" ({', '.join(map(_write_value, call.arguments.values()))})" if call.arguments else ""
    return f"{label}:\n{text}" if "\n" in text else f"{label}: {text or 'nothing'}"


def _write_value(value: Any, separator: str = "\n") -> str:
    if isinstance(value, dict):
        text = ", ".join(f"{key} {_write_value(item, '; ')}" for key, item in value.items())
        return text if separator == "\n" else f"({text})"
    if isinstance(value, list):
        items = [_write_value(item, "; ") for item in value]
        return (separator if any(isinstance(item, dict | list) for item in value) else ", ").join(items)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "no value" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
