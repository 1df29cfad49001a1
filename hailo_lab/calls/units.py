"""English spellings of units, and conversion between them."""

import re
from functools import cache
from typing import Any

# Dimension, then pint's name for the unit, then its spellings. A plural in "s" is implied for longer spellings.
_SPELLINGS = {
    "time": {
        "millisecond": "millisecond|ms|msec|milli",
        "second": "second|sec|s",
        "minute": "minute|min",
        "hour": "hour|hr|h",
        "day": "day|night",
        "week": "week",
        "month": "month",
        "year": "year|yr",
    },
    "temperature": {
        "degC": "celsius|centigrade|c|°c|° c|℃|deg c|degree c|degrees c|degree celsius|degrees celsius|° celsius",
        "degF": "fahrenheit|f|°f|° f|℉|deg f|degree f|degrees f|degree fahrenheit|degrees fahrenheit|° fahrenheit",
        "kelvin": "kelvin|degrees kelvin",
    },
    "angle": {"degree": "degree|deg|°", "radian": "radian|rad"},
    "length": {
        "millimeter": "millimeter|millimetre|mm",
        "centimeter": "centimeter|centimetre|cm",
        "meter": "meter|metre|m",
        "kilometer": "kilometer|kilometre|km",
        "inch": "inch|inches",
        "foot": "foot|feet|ft",
        "yard": "yard|yd",
        "mile": "mile",
    },
    "volume": {
        "microliter": "microliter|microlitre|µl|ul",
        "milliliter": "milliliter|millilitre|ml|cc",
        "centiliter": "centiliter|centilitre|cl",
        "deciliter": "deciliter|decilitre|dl",
        "liter": "liter|litre|l|ltr",
        "teaspoon": "teaspoon|tsp",
        "tablespoon": "tablespoon|tbsp",
        "fluid_ounce": "fluid ounce|fl oz",
        "cup": "cup",
        "pint": "pint|us pint",
        "imperial_pint": "imperial pint|uk pint",
        "quart": "quart",
        "gallon": "gallon|gal|us gallon",
        "imperial_gallon": "imperial gallon|uk gallon",
    },
    "mass": {
        "milligram": "milligram|mg",
        "gram": "gram|gramme|g",
        "kilogram": "kilogram|kilo|kg",
        "tonne": "tonne",
        "ounce": "ounce|oz",
        "pound": "pound|lb|lbs",
    },
    "speed": {
        "meter/second": "m/s|mps|meter per second|meters per second|metres per second",
        "kph": "km/h|kph|kmh|kilometers per hour|kilometres per hour|km per hour",
        "mph": "mph|miles per hour|miles an hour",
        "knot": "knot",
    },
    "voltage": {"millivolt": "millivolt|mv", "volt": "volt|v", "kilovolt": "kilovolt|kv"},
    "current": {"milliampere": "milliamp|milliampere|ma", "ampere": "ampere|amp"},
    "power": {"watt": "watt|w", "kilowatt": "kilowatt|kw"},
    "energy": {"watt_hour": "wh|watt hour", "kilowatt_hour": "kwh|kilowatt hour"},
    "frequency": {"hertz": "hertz|hz", "kilohertz": "kilohertz|khz", "megahertz": "megahertz|mhz"},
    "rotation": {
        "revolutions_per_minute": "rpm|revolutions per minute|revs per minute|revolutions a minute",
        "revolutions_per_second": "rps|revolutions per second|revs per second|revolutions a second",
    },
    "pressure": {
        "millibar": "millibar|mbar|hpa|hectopascal",
        "kilopascal": "kpa|kilopascal",
        "psi": "psi",
        "bar": "bar",
        "atmosphere": "atm",
        "megapascal": "mpa|megapascal",
    },
    "data": {"kilobyte": "kilobyte|kb", "megabyte": "megabyte|mb", "gigabyte": "gigabyte|gb"},
    "ratio": {"percent": "percent|per cent|%|pct|percentage"},
    "count": {"times": "times"},
}
DIMENSIONS = {unit: dimension for dimension, units in _SPELLINGS.items() for unit in units}
_UNITS = {
    spelling + suffix: unit
    for units in _SPELLINGS.values()
    for unit, spellings in units.items()
    for spelling in spellings.split("|")
    for suffix in (("", "s") if len(spelling) > 2 or spelling in ("hr", "kg") else ("",))
}
_SPELLING = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
# A unit that is part of a compound, such as "kg/m3" or "litres per minute", is not converted.
UNIT_PATTERN = rf"(?:{_SPELLING})(?![^\W\d]|['’²³^/]| per )"
_DECLARED_UNIT = re.compile(rf"(?<![^\W\d]|['’/])(?<!per )(?<!square )(?<!cubic )(in |\()?({UNIT_PATTERN})", re.I)
# These are also ordinary words, so in a description they name a unit only after "in " or "(".
_AMBIGUOUS_SPELLINGS = {"second", "min", "bar", "cup", "foot", "day", "year", "week", "month", "yard", "meter", "amp"}
_AMBIGUOUS_SPELLINGS |= {"night"}


def get_unit(spelling: str) -> str:
    """Return the unit for text that matches UNIT_PATTERN."""
    return _UNITS[spelling.lower()]


def find_name_units(words: str) -> list[str]:
    """Return the units in the words of an identifier, such as "amount ml". One letter counts only as a suffix."""
    matches = _DECLARED_UNIT.finditer(words)
    return [get_unit(m[2]) for m in matches if len(m[2]) > 1 or (m.start() > 0 and m.end() == len(words))]


def find_description_units(description: str) -> list[str]:
    """Return the units that a description names. A last word "C" or "F" is a temperature scale."""
    description = re.sub(r"(?:^|(?<=[,:] ))(?=[CF]\.?$)", "in ", description)
    return [
        get_unit(match[2])
        for match in _DECLARED_UNIT.finditer(description)
        if match[1] or not (match[2].lower() in _AMBIGUOUS_SPELLINGS or (match[2].isalpha() and len(match[2]) == 1))
    ]


def convert_unit(value: float, unit: str, target_unit: str, is_difference: bool = False) -> float:
    """Convert between units of one dimension. A difference of temperatures has no offset."""
    if unit == target_unit:
        return value
    quantity = _load_unit_registry().Quantity
    offset = quantity(0, unit).to(target_unit).magnitude if is_difference else 0
    return float(quantity(value, unit).to(target_unit).magnitude - offset)


@cache
def _load_unit_registry() -> Any:
    import pint  # It takes 0.3 s to load, and most requests use the parameter's own unit.

    return pint.UnitRegistry()
