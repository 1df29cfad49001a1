"""Convert a quantity from a request into the value of a numeric parameter."""

import re
from dataclasses import dataclass
from typing import Any

from hailo_lab.calls.quantities import Quantity
from hailo_lab.calls.units import DIMENSIONS, convert_unit, find_description_units, find_name_units
from hailo_lab.errors import InputError

_UNCERTAIN_UNITS = ("degree", "pound", "meter", "minute")


@dataclass(frozen=True)
class NumberSpecification:
    """What a tool declares about a numeric parameter.

    Attributes:
        name_units: The units in the parameter's name.
        unit_groups: The units in each of its name, its description and the tool's text, in order of authority.
        is_ratio: It takes 0.5 for 50%.
    """

    name: str
    is_integer: bool
    minimum: float | None
    maximum: float | None
    name_units: tuple[str, ...]
    unit_groups: tuple[tuple[str, ...], ...]
    is_ratio: bool

    @classmethod
    def parse_schema(
        cls, words: str, schema: dict[str, Any], tool_text: str, is_only_number: bool
    ) -> "NumberSpecification":
        """Read the parameter named `words`. A range in `tool_text` applies only if `is_only_number`."""
        description = str(schema.get("description", ""))
        name_units = tuple(find_name_units(words))
        groups = (name_units, tuple(find_description_units(description)), tuple(find_description_units(tool_text)))
        is_percent = "percent" in (*name_units, *groups[1], *(groups[2] if is_only_number else ()))
        stated = _find_range(description) or (_find_range(tool_text) if is_only_number else None)
        bounds = stated or ((0, 100) if is_percent else (None, None))
        minimum, maximum = schema.get("minimum", bounds[0]), schema.get("maximum", bounds[1])
        is_ratio = (maximum == 1 and schema.get("type") != "integer") or bool(
            re.search(r"\b(decimal|fraction)\b", description)
        )
        return cls(words, schema.get("type") == "integer", minimum, maximum, name_units, groups, is_ratio)

    def convert_quantity(self, quantity: Quantity, is_difference: bool = False) -> float:
        """Return `quantity` in this parameter's unit. Raise InputError if it has another dimension."""
        value, unit, dimension = quantity.value, quantity.unit, DIMENSIONS.get(quantity.unit)
        if unit == "percent" and self.is_ratio:
            return round(value / 100, 10)
        for group in self.unit_groups:
            if units := [other for other in group if DIMENSIONS[other] == dimension]:
                return self.round_value(convert_unit(value, unit, unit if unit in units else units[0], is_difference))
        own_units = [other for other in self.name_units if other not in _UNCERTAIN_UNITS]
        if quantity.is_fraction or unit == "percent":
            fraction = value / 100 if unit else value
            if self.maximum is not None and (not unit or self.maximum != 100):
                minimum = 0 if is_difference or (self.minimum or 0) < 0 else self.minimum or 0
                return self.round_value(minimum + fraction * (self.maximum - minimum), is_approximate=True)
            if not unit and self.is_integer:
                raise InputError(f"The range of {self.name} is not declared, so I need a number.")
        is_degrees = {dimension, *map(DIMENSIONS.get, self.name_units)} == {"angle", "temperature"}
        if unit and own_units and not is_degrees and unit not in ("pound", "meter", "times"):
            raise InputError(f"{self.name.capitalize()} cannot be given in {unit.replace('_', ' ')}.")
        return self.round_value(value)

    def round_value(self, value: float, is_approximate: bool = False) -> float:
        """Round off the endless decimals of a conversion, and return a whole number as an int."""
        if abs(value - round(value, 6)) > 1e-9 * abs(value) and abs(value) > 1e-3:
            value = round(value, 1) if abs(value) >= 10 else float(f"{value:.3g}")
            is_approximate = is_approximate or abs(value) >= 10
        value = float(f"{value:.13g}")
        return round(value) if value.is_integer() or (self.is_integer and is_approximate) else value


def _find_range(description: str) -> tuple[float, float] | None:
    """Return the range in a description that has two ascending numbers, such as "0 (closed) to 100 (open)"."""
    numbers = [float(number) for number in re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", description.replace("..", " "))]
    is_example = re.search(r"e\.g|example|such as|default", description, re.I)
    return (numbers[0], numbers[1]) if len(numbers) == 2 and numbers[0] < numbers[1] and not is_example else None


def split_duration(quantity: Quantity, units: list[str]) -> dict[str, float]:
    """Distribute a duration over `units`: 1.5 hours over hour and minute gives 1 and 30. Zeros are left out."""
    if quantity.unit in units and float(quantity.value).is_integer() and not quantity.is_compound:
        return {quantity.unit: int(quantity.value)}
    *larger_units, smallest_unit = sorted(units, key=list(DIMENSIONS).index, reverse=True)
    remainder, parts = round(convert_unit(quantity.value, quantity.unit, smallest_unit), 6), {}
    for unit in larger_units:
        parts[unit], remainder = divmod(remainder, round(convert_unit(1, unit, smallest_unit), 6))
    parts[smallest_unit] = remainder
    return {unit: int(value) if value.is_integer() else value for unit, value in parts.items() if value}
