"""Coercion and validation of a call's arguments. The language model reads these error messages."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

import jsonschema_rs

from hailo_lab.errors import InputError
from hailo_lab.registry.schema import MAX_DEPTH, CompiledSchema, Json, describe_schema, list_branches
from hailo_lab.runtime import files

_NUMBER = re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d+|(?=\.\d))(\.\d*)?(e[+-]?\d{1,3})?", re.ASCII)
_BOOLEAN_WORDS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)


def validate_arguments(
    tool_name: str, compiled_schema: CompiledSchema, arguments: Any, is_partial: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Return the coerced arguments and the list of repairs, or raise an `InputError` that lists the allowed values.

    If `is_partial` is true, required arguments may be missing.
    """
    schema = compiled_schema.validation_schema
    arguments = _convert_type({} if arguments is None else arguments, "object")
    if not isinstance(arguments, dict):
        raise InputError(f"{tool_name}: give the arguments by name. {_describe_parameters(schema)}")
    hidden_names = [
        key for key in arguments if key not in schema["properties"] and find_matching_name(key, compiled_schema.hidden)
    ]
    repairs = [f"{name}: ignored, since a caller cannot set it" for name in hidden_names]
    arguments = {name: value for name, value in arguments.items() if name not in hidden_names}
    if "properties" not in compiled_schema.source:
        schema = {"additionalProperties": True, **schema}
    try:
        coerced = _coerce_value(arguments, schema, (), repairs)
        _raise_first_error(coerced, compiled_schema, is_partial)
    except InputError as error:
        raise InputError(f"{tool_name}: {error}") from None
    return coerced, repairs


def find_matching_name(query: Any, names: Iterable[Any]) -> Any:
    """Return the only one of `names` that equals `query` apart from letter case and separators, or None."""
    matches = [name for name in names if _normalize_name(name) == _normalize_name(query)]
    return matches[0] if len(matches) == 1 else None


def format_value(value: Any) -> str:
    """Format `value` as JSON for an error message, truncated to 200 characters."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    except (TypeError, ValueError, RecursionError):
        return f"that {type(value).__name__}"
    return text if len(text) <= 200 else f"{text[:200]}..."


def _normalize_name(word: Any) -> str:
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", "", str(word).strip().casefold())


def _describe_parameters(schema: Json) -> str:
    parts = [f"{name} ({describe_schema(part)})" for name, part in schema.get("properties", {}).items()]
    return f"It takes {', '.join(parts) or 'no arguments'}."


def _raise_first_error(arguments: Json, compiled_schema: CompiledSchema, is_partial: bool) -> None:
    schema, errors = compiled_schema.validation_schema, compiled_schema.validator.iter_errors(arguments)
    if is_partial:
        errors = (error for error in errors if error.instance_path or error.kind.name != "required")
    if (error := next(errors, None)) is None:
        return
    if not error.instance_path:
        raise InputError(f"{error.message.replace('a required property', 'missing')}. {_describe_parameters(schema)}")
    name, location = error.instance_path[0], ".".join(map(str, error.instance_path))
    # For these keywords, the validator's message would duplicate the list of allowed values.
    detail = "" if location == name and error.kind.name in ("enum", "type", "anyOf") else f" ({error.message})"
    allowed = describe_schema(schema["properties"].get(name, {}))
    raise InputError(f"{location} cannot be {format_value(error.instance)}{detail}. Allowed for {name}: {allowed}.")


def _coerce_value(value: Any, schema: Any, path: tuple[str, ...], repairs: list[str]) -> Any:
    if len(path) > MAX_DEPTH:
        raise InputError(f"{path[0]} is nested deeper than the limit of {MAX_DEPTH}.")
    branches = list_branches(schema if isinstance(schema, dict) else {})
    if len(branches) > 1:
        return _coerce_union(value, branches, path, repairs)
    schema, location = branches[0], ".".join(path)
    value = value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
    coerced = _convert_type(value, schema.get("type"))
    if "enum" in schema and _is_json_scalar(coerced) and coerced is not None and coerced not in schema["enum"]:
        coerced = coerced if (enum_value := find_matching_name(coerced, schema["enum"])) is None else enum_value
    if isinstance(coerced, dict):
        coerced = _coerce_object(coerced, schema, path, repairs)
    elif isinstance(coerced, list):
        prefix_schemas = schema.get("prefixItems", [])
        item_schemas = prefix_schemas + [schema.get("items")] * (len(coerced) - len(prefix_schemas))
        coerced = [
            _coerce_value(item, item_schemas[index], (*path, str(index)), repairs) for index, item in enumerate(coerced)
        ]
    elif not _is_json_scalar(coerced):
        raise InputError(f"{location} cannot be {format_value(coerced)}. Allowed: {describe_schema(schema)}.")
    if type(coerced) is not type(value) or (isinstance(coerced, str) and coerced != value):
        repairs.append(f"{location}: {format_value(value)} became {format_value(coerced)}")
    return coerced


def _is_json_scalar(value: Any) -> bool:
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return value is None or (isinstance(value, int | float) and abs(value) <= sys.float_info.max)


def _coerce_union(value: Any, branches: list[Json], path: tuple[str, ...], repairs: list[str]) -> Any:
    """Coerce `value` to the valid branch that needs the fewest repairs. If none is valid, the validator reports it."""
    candidates: list[tuple[bool, int, Any, list[str]]] = []
    errors = []
    for branch in branches:
        branch_repairs: list[str] = []
        try:
            candidate = _coerce_value(value, branch, path, branch_repairs)
        except InputError as error:
            errors.append(error)
        else:
            is_invalid = not jsonschema_rs.is_valid(branch, candidate)
            candidates.append((is_invalid, len(branch_repairs), candidate, branch_repairs))
    if not candidates or (errors and all(candidate[0] for candidate in candidates)):
        raise errors[0]
    *_, best, branch_repairs = min(candidates, key=lambda candidate: candidate[:2])
    repairs += branch_repairs
    return best


def _coerce_object(value: dict[Any, Any], schema: Json, path: tuple[str, ...], repairs: list[str]) -> Json:
    properties = schema.get("properties", {})
    additional_schema = schema.get("additionalProperties", "properties" not in schema or "patternProperties" in schema)
    coerced: Json = {}
    for key, item in value.items():
        name = key if key in properties else find_matching_name(key, properties.keys() - value.keys() - coerced.keys())
        if name is None and (additional_schema is False or not isinstance(key, str) or not _is_json_scalar(key)):
            parent = f" of {'.'.join(path)}" if path else ""
            raise InputError(f"{format_value(key)} is not an argument{parent}. {_describe_parameters(schema)}")
        if name is None:
            coerced[key] = _coerce_value(item, additional_schema, (*path, key), repairs)
            continue
        if name != key:
            repairs.append(f"{format_value(key)} became {name}")
        if name in schema.get("required", []) or not _is_absent(item, properties[name]):
            coerced[name] = _coerce_value(item, properties[name], (*path, name), repairs)
    return coerced


def _is_absent(value: Any, schema: Any) -> bool:
    """Return whether `value` is null, or is "", "null" or "none" where `schema` does not accept that string."""
    if isinstance(value, str) and value.strip().lower() in ("", "null", "none") and isinstance(schema, dict):
        return not any(
            find_matching_name(value, branch["enum"]) is not None
            if "enum" in branch
            else branch.get("type", "string") == "string"
            for branch in list_branches(schema)
        )
    return value is None


def _convert_type(value: Any, json_type: Any) -> Any:
    """Convert `value` to `json_type` if the conversion is unambiguous. Otherwise return it unchanged."""
    text = value.strip().lower().replace("−", "-") if isinstance(value, str) else None
    if json_type in ("number", "integer"):
        if text and len(text) < 100 and _NUMBER.fullmatch(text) and not re.match(r"[+-]?0\d*,", text):
            digits = text.replace(",", "")
            value = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        value = files.parse_numeric_string(value)
        return int(value) if json_type == "integer" and isinstance(value, float) and value.is_integer() else value
    if json_type == "boolean" and isinstance(value, str | int):
        return _BOOLEAN_WORDS.get(text or format_value(value), value)
    if json_type == "string" and isinstance(value, int | float) and _is_json_scalar(value):
        return json.dumps(value)
    if json_type in ("array", "object") and text and text[0] in "[{":
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return value
    return [value] if json_type == "array" and value is not None and not isinstance(value, list) else value
