"""Compare a tool's reading with the threshold in a condition."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from hailo_lab.calls.numbers import NumberSpecification
from hailo_lab.calls.quantities import Quantity, find_quantities
from hailo_lab.calls.units import DIMENSIONS, find_name_units
from hailo_lab.errors import InputError

OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "GREATER": operator.gt,
    "GREATER_OR_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_OR_EQUAL": operator.le,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
}


def find_readings(result: Any, label: str = "") -> list[tuple[str, Quantity]]:
    """Return each number in a tool's result, with the keys that lead to it."""
    if isinstance(result, Mapping):
        return [item for key, value in result.items() for item in find_readings(value, f"{label} {key}".strip())]
    if isinstance(result, list):
        return [item for value in result for item in find_readings(value, label)]
    if isinstance(result, str):
        return [(label, q) for q in find_quantities(result) if any(map(str.isdigit, result[q.start : q.end]))]
    if isinstance(result, int | float) and not isinstance(result, bool):
        return [(label, Quantity(0, 0, result, next(iter(find_name_units(label.replace("_", " "))), "")))]
    return []


def compare_reading(readings: list[Quantity], comparison: str, threshold: Quantity, tool_text: str) -> bool:
    """Return whether `reading <comparison> threshold` holds, in the reading's unit or the one in `tool_text`.

    Raise InputError unless exactly one of `readings` can be meant.
    """
    if len(readings) > 1:
        dimensions = {DIMENSIONS.get(threshold.unit), *(["temperature"] if threshold.unit == "degree" else [])}
        readings = [reading for reading in readings if threshold.unit and DIMENSIONS.get(reading.unit) in dimensions]
    if len(readings) != 1:
        raise InputError("the result does not hold one number to compare")
    specification = NumberSpecification.parse_schema("the reading", {}, tool_text, is_only_number=True)
    if unit := readings[0].unit:
        specification = replace(specification, name_units=(unit,), unit_groups=((unit,), *specification.unit_groups))
    return OPERATORS[comparison](readings[0].value, specification.convert_quantity(threshold))
