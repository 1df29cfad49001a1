"""The values of a tool's form."""

import pytest

from hailo_lab import Lab
from hailo_lab.display.tool_form import parse_form_values
from hailo_lab.errors import InputError
from hailo_lab.testing import ScriptedModel


def run_fan(percent: int, minutes: float | None = None, label: str = "") -> None:
    """Run the fan."""


@pytest.fixture
def fan_tool():
    with Lab(ScriptedModel(), tools=[run_fan]) as lab:
        yield lab.tools["run_fan"]


def test_a_unit_is_converted_only_for_a_numeric_parameter(fan_tool):
    assert parse_form_values(fan_tool, [" 30% ", "90 s", "30%"]) == {"percent": 30, "minutes": 1.5, "label": "30%"}


def test_a_unit_of_another_dimension_is_rejected(fan_tool):
    with pytest.raises(InputError, match="minutes cannot be given in"):
        parse_form_values(fan_tool, ["30", "2 kg", ""])
