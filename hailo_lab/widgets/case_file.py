"""Append a case to a YAML file as text, which preserves the user's comments and formatting."""

import textwrap
from pathlib import Path
from typing import Any

import yaml

from hailo_lab.errors import InputError
from hailo_lab.evals import Case, dump_cases
from hailo_lab.runtime import files
from hailo_lab.runtime.yaml_format import parse_yaml


def append_case(path: Path, case: Case) -> None:
    """Append `case` to the list at the top level or under `cases:`. On an InputError, the file is unchanged."""
    text, old_cases = (files.read_text(path), _extract_cases(files.read_data(path))) if path.exists() else ("", [])
    entry = dump_cases([case])
    node, indent = yaml.compose(text, yaml.CSafeLoader), 0
    if isinstance(node, yaml.MappingNode) and node.value:
        node = node.value[0][1]
    if isinstance(node, yaml.SequenceNode) and not node.flow_style:
        indent = node.start_mark.column
    elif isinstance(node, yaml.SequenceNode) and not node.value:  # Remove the brackets of an empty list.
        start, end = node.start_mark.index, node.end_mark.index
        text = text[:start] + text[start + 1 : end - 1] + text[end:]
    text = (text.rstrip() + "\n" if text.strip() else "") + textwrap.indent(entry, " " * indent)
    try:
        is_appended = _extract_cases(parse_yaml(text, path)) == [*old_cases, *parse_yaml(entry, path)]
    except InputError:
        is_appended = False
    if not is_appended:
        raise InputError(f"Cannot append to {path}: expected a YAML list in which each case starts a line with '- '.")
    files.write_text(path, text)


def _extract_cases(data: Any) -> list[Any]:
    if isinstance(data, dict) and [str(key).lower() for key in data] == ["cases"]:
        (data,) = data.values()
    return data if isinstance(data, list) else [] if data is None else [data]
