"""Describes a tool's parameters as text fields, and reads the typed values. The page and the widgets share it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hailo_lab.calls.numbers import NumberSpecification
from hailo_lab.calls.quantities import Quantity, find_quantities
from hailo_lab.calls.units import DIMENSIONS
from hailo_lab.errors import InputError
from hailo_lab.registry import Tool
from hailo_lab.routing.encoding import split_identifier

NO_TOOL_CHOICE = "(no tool)"
UNSET_CHOICE = "(not set)"
_TYPE_LABELS = {"array": "a JSON list", "object": "a JSON object", "string": ""}
_CONSTRAINT_LABELS = {"minimum": "from", "maximum": "to", "default": "default"}


class FormField(NamedTuple):
    """The input for one parameter: a dropdown if it has `choices`, and otherwise a text box."""

    label: str
    value: str
    choices: list[str]
    placeholder: str
    description: str


def list_form_fields(tool: Tool, arguments: Mapping[str, Any]) -> list[FormField]:
    """Return a field for each parameter of `tool`, filled in from `arguments`."""
    fields = []
    for name, schema in tool.schema["properties"].items():
        is_required = name in tool.schema.get("required", [])
        value = _format_value(arguments[name]) if name in arguments else ""
        options = schema.get("enum", [True, False] if schema.get("type") == "boolean" else [])
        if choices := [_format_value(option) for option in options]:
            choices = choices if is_required else [UNSET_CHOICE, *choices]
            value = value if value in choices else choices[0]
        type_label = _TYPE_LABELS.get(str(schema.get("type")), schema.get("type"))
        constraints = [f"{prefix} {schema[key]}" for key, prefix in _CONSTRAINT_LABELS.items() if key in schema]
        placeholder = " ".join(str(part) for part in [type_label, *constraints] if part)
        label = name if is_required else f"{name} (optional)"
        fields.append(FormField(label, value, choices, placeholder, schema.get("description", "")))
    return fields


def parse_form_values(tool: Tool, values: Sequence[str | None]) -> dict[str, Any]:
    """Return the arguments for the `values` of the fields. The registry converts any remaining text to its type.

    A number with a unit, such as "30%" or "90 s", is converted to the parameter's unit, or raises InputError.
    """
    arguments: dict[str, Any] = {}
    for (name, schema), value in zip(tool.schema["properties"].items(), values, strict=True):
        if not value or value == UNSET_CHOICE:
            continue
        arguments[name], text = value, value.strip()
        types = [branch.get("type") for branch in schema.get("anyOf", [schema])]
        if "string" in types or not ("number" in types or "integer" in types):
            continue
        for quantity in find_quantities(text):
            if quantity.unit and (quantity.start, quantity.end) == (0, len(text)):
                arguments[name] = _convert_quantity(quantity, tool, name)
    return arguments


def _convert_quantity(quantity: Quantity, tool: Tool, name: str) -> float:
    schema = tool.schema["properties"][name]
    specification = NumberSpecification.parse_schema(split_identifier(name), schema, tool.description, False)
    dimensions = {DIMENSIONS[unit] for unit in specification.name_units}
    if dimensions and DIMENSIONS[quantity.unit] not in dimensions and quantity.unit != "degree":
        raise InputError(f"{name} cannot be given in {quantity.unit}. Expected {specification.name_units[0]}.")
    return specification.convert_quantity(quantity)


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
