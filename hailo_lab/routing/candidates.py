"""Describe a tool's JSON Schema in the terms that the reranker was trained on."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hailo_lab.registry import Example, Tool
from hailo_lab.routing.encoding import (
    MAX_OPTIONS,
    MAX_PARAMETERS,
    ParameterText,
    Query,
    ToolText,
    describe_turn,
    get_stems,
    split_identifier,
)

_SCALAR_TYPES = {"boolean": "flag", "integer": "number", "number": "number", "string": "text"}


@dataclass(frozen=True)
class Parameter:
    """One parameter. `values` holds the value of each of `text.options`, and `choices` the whole enum."""

    text: ParameterText
    schema: dict[str, Any]
    values: tuple[Any, ...]
    choices: tuple[Any, ...]


@dataclass(frozen=True)
class Candidate:
    """A tool as it is shown to the reranker for one request."""

    tool: Tool
    text: ToolText
    parameters: tuple[Parameter, ...]
    example: Example | None = None


def build_candidate(tool: Tool, description: str, query: Query, examples: Sequence[Example] = ()) -> Candidate:
    """Describe `tool`. `query` selects the options of a long enum, and the synonyms that apply.

    The first of `examples` is shown with the tool, and all of them teach synonyms.
    """
    properties, required = tool.schema["properties"], tool.schema["required"]
    names = list(properties)
    if len(names) > MAX_PARAMETERS:
        names = sorted(names, key=lambda name: name not in required)[:MAX_PARAMETERS]
    parameters = tuple(_build_parameter(name, properties[name], name in required, query, examples) for name in names)
    example = examples[0] if examples else None
    example_text = describe_call(example.say, tool.name, example.arguments or {})[0] if example else ""
    text = ToolText(tool.name, description, tuple(parameter.text for parameter in parameters), example_text)
    return Candidate(tool, text, parameters, example)


def describe_call(user_text: str, name: str, arguments: Mapping[str, Any]) -> tuple[str, dict[str, tuple[int, int]]]:
    """Return a request and its call as the reranker reads them, and the character range of each argument."""
    return describe_turn(user_text, name, {key: format_value(value)[:200] for key, value in arguments.items()})


def format_value(value: Any) -> str:
    """Return an argument or a result as plain words."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(format_value, value))
    if isinstance(value, float):
        return f"{value:.15g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _remove_null(schema: Any) -> dict[str, Any]:
    """Return the schema of `X` for the schema of `X | None`."""
    if not isinstance(schema, dict):
        return {}
    branches = [part for part in schema.get("anyOf", ()) if isinstance(part, dict) and part.get("type") != "null"]
    types = [part.get("type") for part in branches] or schema.get("type")
    merged = schema | branches[0] if len(branches) == 1 else dict(schema)
    if isinstance(types, list):
        kinds = [kind for kind in types if kind != "null"]
        merged["type"] = kinds[0] if len(kinds) == 1 else "number" if kinds == ["integer", "number"] else None
    return merged


def _build_parameter(name: str, schema: Any, is_required: bool, query: Query, examples: Sequence[Example]) -> Parameter:
    schema = _remove_null(schema)
    is_list = schema.get("type") == "array"
    item = _remove_null(schema.get("items")) if is_list else schema
    choices = tuple(
        value for value in item.get("enum", [item["const"]] if "const" in item else []) if value is not None
    )
    type_name = (
        "choice" if choices else _SCALAR_TYPES.get(str(item.get("type")), "text" if "type" not in item else "other")
    )
    if is_list:
        type_name = f"{type_name}s" if type_name in ("choice", "number", "text") else "other"
    labels = {index: format_value(value) for index, value in enumerate(choices)}
    values = list(choices)
    synonyms = _infer_synonyms(name, examples, query.focus_text) if choices else {}
    for key, phrase in (synonyms | _find_synonyms(schema.get("synonyms"), query.text)).items():
        index = next((i for i, value in enumerate(values) if key in (str(value), json.dumps(value))), len(values))
        values[index:index] = [key] if index == len(values) else []
        labels[index] = f"{key} ({phrase})"
    if len(labels) > MAX_OPTIONS:
        stems = get_stems(f"{query.text} {query.context}")
        best = sorted(labels, key=lambda index: -_measure_overlap(labels[index], stems))[:MAX_OPTIONS]
        labels = {index: labels[index] for index in best}
    text = ParameterText(name, type_name, is_required, str(schema.get("description", "")), tuple(labels.values()))
    return Parameter(text, schema | {"type": item.get("type")}, tuple(values[index] for index in labels), choices)


def _measure_overlap(label: str, stems: frozenset[str]) -> float:
    own_stems = get_stems(split_identifier(label))
    return len(own_stems & stems) ** 2 / max(len(own_stems), 1)


def _infer_synonyms(name: str, examples: Sequence[Example], text: str) -> dict[str, str]:
    """Return the word of `text` that examples use most with one value of parameter `name`, and never with another."""
    labelled = [(str(e.arguments[name]), get_stems(e.say)) for e in examples if e.arguments and name in e.arguments]
    if len({value for value, _ in labelled}) < 2:
        return {}
    exclusive = []
    for word in re.findall(r"[^\W\d]{3,}", text):
        values = [value for value, stems in labelled if get_stems(word) <= stems]
        exclusive += [(len(values), values[0], word)] if len(set(values)) == 1 else []
    return {value: word for _, value, word in sorted(exclusive)[-1:]}


def _find_synonyms(synonyms: Any, text: str) -> dict[str, str]:
    """Return, for each value, its longest synonym that occurs in `text`. A `#` in a synonym matches a number."""
    found = {}
    for key, phrases in synonyms.items() if isinstance(synonyms, dict) else ():
        patterns = (re.escape(str(phrase).removeprefix("?")).replace(r"\#", r"\d+") for phrase in phrases)
        matches = [match[0] for pattern in patterns if (match := re.search(rf"(?i)(?<!\w){pattern}(?!\w)", text))]
        if matches and "#" not in str(key):
            found[str(key)] = max(matches, key=len)
    return found
