"""Parse the source of one call, in JSON or Python syntax, into a name and arguments. No code is evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import json_repair

Schemas = Mapping[str, dict[str, Any]]

MAX_CALL_CHARS = 50_000
MAX_REPAIR_CHARS = 4_000  # json-repair takes quadratic time on some input.
NAME_KEYS = ("name", "tool", "tool_name", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input")
JSON_CONSTANTS = {"true": True, "false": False, "null": None}
KEYWORD_ARGUMENT = re.compile(r"""["']?([^\W\d][\w.-]*)["']?\s*(=(?!=)|:)(.*)""", re.S)
# Python's parser raises RecursionError or MemoryError for deeply nested input.
PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)

warnings.filterwarnings("ignore", module="<model output>")  # Such as "invalid escape sequence".


class CallSyntaxError(Exception):
    """The text cannot be parsed as a call."""


@dataclass(frozen=True)
class ParsedCall:
    """A call as the model wrote it, before the registry validates the name and the arguments."""

    name: str
    arguments: dict[str, Any]


def parse_python_call(name: str, items: list[str], schemas: Schemas, repairs: list[str]) -> ParsedCall:
    """Parse the call `name(*items)`. A value that is not a literal, such as `left` or `1/4`, becomes a string."""
    if sum(map(len, items)) > MAX_CALL_CHARS:
        raise CallSyntaxError
    names = _get_parameter_names(name, schemas) or []
    positional, named = [], {}
    for item in items:
        keyword = KEYWORD_ARGUMENT.fullmatch(item)
        if not keyword or (keyword[2] == ":" and keyword[1] not in names):
            positional.append(_parse_value(item, repairs))
        elif keyword[1] in named:
            raise CallSyntaxError
        else:
            named[keyword[1]] = _parse_value(keyword[3].strip(), repairs)
    if len(items) == len(positional) == 1 and isinstance(positional[0], dict) and set(positional[0]) <= set(names):
        return ParsedCall(name, positional[0])
    return _bind_arguments(name, positional, named, schemas)


def parse_json(source: str, repairs: list[str]) -> Any:
    """Parse JSON, and repair it if it is malformed."""
    if len(source) > MAX_CALL_CHARS:
        raise CallSyntaxError
    try:
        return json.loads(source, strict=False)
    except (ValueError, RecursionError):
        repairs.append("repaired malformed JSON")
    try:
        return _parse_literal(source)  # First, because json-repair would read 3*4 as 3.
    except PARSE_ERRORS:
        if len(source) > MAX_REPAIR_CHARS:
            raise CallSyntaxError from None
    try:
        return json_repair.loads(source, skip_json_loads=True)
    except (ValueError, RecursionError):
        raise CallSyntaxError from None


def extract_json_calls(value: Any, schemas: Schemas, repairs: list[str], *, is_tagged: bool) -> list[ParsedCall]:
    """Return the calls in a JSON value. Unless `is_tagged`, an object must have the exact structure of a call."""
    if isinstance(value, list) and (value or is_tagged):
        return [call for item in value for call in extract_json_calls(item, schemas, repairs, is_tagged=is_tagged)]
    if not isinstance(value, dict):
        raise CallSyntaxError
    for wrapper in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value.get(wrapper), dict | list):
            return extract_json_calls(value[wrapper], schemas, repairs, is_tagged=is_tagged)
    name_key = next((key for key in NAME_KEYS if isinstance(value.get(key), str) and value[key].strip()), None)
    if name_key is None or ("description" in value and "parameters" in value):  # A tool definition.
        raise CallSyntaxError
    name, rest = value[name_key].strip(), {key: item for key, item in value.items() if key != name_key}
    for key in ARGUMENT_KEYS:
        if key in rest:
            return [bind_json_arguments(name, rest[key], schemas, repairs)]
    if is_tagged or (name in schemas and set(rest) <= set(_get_parameter_names(name, schemas) or [])):
        return [ParsedCall(name, rest)]
    raise CallSyntaxError


def bind_json_arguments(name: str, arguments: Any, schemas: Schemas, repairs: list[str]) -> ParsedCall:
    """Return the call of `name`. `arguments` is an object, a list, None, or a JSON string of an object or list."""
    if isinstance(arguments, str) and arguments.strip():
        if not arguments.rstrip().endswith(("}", "]")):
            raise CallSyntaxError
        repairs.append("read arguments that were written as a string")
        arguments = parse_json(arguments.strip(), repairs)
    if isinstance(arguments, list):
        return _bind_arguments(name, arguments, {}, schemas)
    if isinstance(arguments, dict) or arguments in (None, ""):
        return ParsedCall(name, arguments or {})
    raise CallSyntaxError


def _get_parameter_names(name: str, schemas: Schemas) -> list[str] | None:
    tool_name = name if name in schemas else next((other for other in schemas if other.lower() == name.lower()), None)
    return None if tool_name is None else list(schemas[tool_name].get("properties", {}))


def _bind_arguments(name: str, positional: list[Any], named: dict[str, Any], schemas: Schemas) -> ParsedCall:
    names = _get_parameter_names(name, schemas)
    if names is None:
        names = [f"argument_{index + 1}" for index in range(len(positional))]
    unbound = [key for key in names if key not in named]
    if len(positional) > len(unbound):
        raise CallSyntaxError
    return ParsedCall(name, dict(zip(unbound, positional, strict=False)) | named)


def _parse_value(source: str, repairs: list[str]) -> Any:
    if source.startswith(("{", "[")):
        return parse_json(source, [])
    for parse in (json.loads, _parse_literal):
        with suppress(*PARSE_ERRORS):
            return parse(source)
    if len(source) > 1 and source[0] == source[-1] and source[0] in "\"'":
        source = source[1:-1]
    if not source or '"' in source:
        raise CallSyntaxError
    repairs.append(f"read {source[:40]!r} as text")
    return source


def _parse_literal(source: str) -> Any:
    lines = source.encode().splitlines()

    def convert_node(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() | int() | float() | None):
                return node.value
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant(value=int() | float())):
                return ast.literal_eval(node)
            case ast.Name(id=word):
                return JSON_CONSTANTS.get(word, word)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [convert_node(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                return {
                    str(convert_node(key)): convert_node(value) for key, value in zip(keys, values, strict=True) if key
                }
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        return lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()

    return convert_node(ast.parse(source, "<model output>", "eval").body)
