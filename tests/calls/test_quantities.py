"""Numbers, units, clock times and comparisons, which code computes."""

import pytest

from hailo_lab.calls.conditions import compare_reading, find_readings
from hailo_lab.calls.numbers import NumberSpecification, split_duration
from hailo_lab.calls.quantities import find_quantities, parse_clock_time
from hailo_lab.errors import InputError


def convert(text, name, schema=None, tool_text="", **options):
    (quantity,) = find_quantities(text)
    return NumberSpecification.parse_schema(name, schema or {}, tool_text, True).convert_quantity(quantity, **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("minus 8", [-8]),
        ("6 below zero", [-6]),
        ("3 thousand", [3000]),
        ("18,5", [18.5]),
        ("12,500", [12500]),
        ("1,2,3", [1, 2, 3]),
        ("rows 10-20", [10, 20]),
        ("a hundred and forty", [140]),
        ("thirty-two point five", [32.5]),
        ("two dozen", [24]),
        ("1 1/2", [1.5]),
        ("4 and 9", [4, 9]),
        ("ticket #318 in #12ab9f", [318]),
        ("someone phoned", []),
    ],
)
def test_numbers_are_read_in_digits_and_in_words(text, expected):
    assert [quantity.value for quantity in find_quantities(text)] == expected


@pytest.mark.parametrize(
    ("text", "name", "tool_text", "expected"),
    [
        ("68°F", "celsius", "", 20),
        ("100 fahrenheit", "target", "Set the target in °C.", 37.8),
        ("30 degrees", "temp c", "", 30),
        ("90 seconds", "minutes", "", 1.5),
        ("2 hours 5 minutes", "minutes", "", 125),
        ("an hour and a half", "duration s", "", 5400),
        ("a quarter of an hour", "minutes", "", 15),
        ("half a litre", "ml", "", 500),
        ("2345 g", "kg", "", 2.345),
        ("3 weeks", "nights", "", 21),
        ("2 UK gallons", "litres", "", 9.09218),
        ("3 revolutions per second", "rpm", "", 180),
        ("450 F", "degrees", "", 450),
        ("half", "percent", "", 50),
        ("half", "level", "Set the level, 0 to 10.", 5),
        ("40%", "duty", "Duty cycle from 0 to 1.", 0.4),
        ("7 minutes", "duration", "Run the second pump.", 7),
    ],
)
def test_a_quantity_is_converted_to_the_declared_unit(text, name, tool_text, expected):
    assert convert(text, name, tool_text=tool_text) == expected


def test_a_temperature_difference_has_no_offset():
    assert convert("9 fahrenheit", "celsius", is_difference=True) == 5


def test_an_integer_is_rounded_only_where_the_error_is_small():
    assert convert("75 F", "celsius", {"type": "integer"}) == 24
    assert convert("20 seconds", "minutes", {"type": "integer"}) == 0.333


def test_a_quantity_of_another_dimension_is_refused():
    with pytest.raises(InputError, match="Grams cannot be given in second"):
        convert("30 seconds", "grams")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.5 hours", {"hour": 2, "minute": 30}),
        ("90 minutes", {"minute": 90}),
        ("3 min 5 s", {"minute": 3, "second": 5}),
    ],
)
def test_a_duration_is_distributed_over_several_parameters(text, expected):
    assert split_duration(find_quantities(text)[0], ["hour", "minute", "second"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9 pm", (21, 0)),
        ("12 am", (0, 0)),
        ("6:45pm sharp", (18, 45)),
        ("half past five in the evening", (17, 30)),
        ("quarter to 8", (7, 45)),
        ("noon", (12, 0)),
        ("25:00", None),
        ("9 chickens", None),
    ],
)
def test_clock_times_use_24_hours(text, expected):
    assert parse_clock_time(text) == expected


@pytest.mark.parametrize(
    ("result", "comparison", "threshold", "expected"),
    [
        (26.5, "GREATER", "26", True),
        (26.5, "GREATER", "80 F", False),
        (26, "GREATER", "26 degrees", False),
        (26, "GREATER_OR_EQUAL", "26 degrees", True),
        ("Probe 2 reads 26.5 °C.", "LESS", "27 degrees", True),
        ({"volume_l": 2}, "LESS", "1500 ml", False),
    ],
)
def test_a_condition_is_compared_in_the_unit_of_the_reading(result, comparison, threshold, expected):
    readings = [reading for _, reading in find_readings(result)]
    assert compare_reading(readings, comparison, find_quantities(threshold)[0], "Reads in Celsius.") is expected


@pytest.mark.parametrize("result", ["offline", [3, 9], True])
def test_a_result_without_exactly_one_number_cannot_be_compared(result):
    with pytest.raises(InputError, match="one number"):
        compare_reading([reading for _, reading in find_readings(result)], "LESS", find_quantities("5")[0], "")
