"""Tools defined by partials, methods, plain functions, older schema drafts and hailo-apps directories."""

import functools
import logging
import sys

import pytest

from hailo_lab import Led, Tool, tool
from hailo_lab.errors import InputError
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry, ValidatedCall, open_registry
from hailo_lab.settings import Settings


def write_files(directory, sources):
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)


def set_relay(board: object, channel: int, on: bool, delay: float = 0):
    """Switch a relay.

    Args:
        on: Whether it closes.
    """
    return [board, channel, on, delay]


def test_a_partial_has_the_name_and_docstring_of_its_function_and_hides_bound_arguments():
    registry = Registry()
    added = registry.add(functools.partial(functools.partial(set_relay, "A"), channel=3))
    assert (repr(added), added.description) == ("set_relay(on, delay)", "Switch a relay.")
    assert added.schema["properties"]["on"]["description"] == "Whether it closes."
    assert registry.call("set_relay", {"on": "yes"})["result"] == ["A", 3, True, 0]
    assert not registry.call("set_relay", {"on": True, "channel": 4})["ok"]


def test_two_partials_of_one_function_need_names():
    partials = [functools.partial(set_relay, "A", channel) for channel in (1, 2)]
    with pytest.raises(InputError, match="Two tools are named set_relay"):
        open_registry(partials, None, Settings())
    assert open_registry([tool(partials[0], name="fan"), partials[1]], None, Settings()).names == ["fan", "set_relay"]


class Tank:
    def __init__(self, litres):
        self.litres = litres

    @tool(approval=True, simulated=True)
    def fill(self, led: Led, litres: int):
        """Fill the tank."""
        self.litres += litres
        return self.litres

    def measure(self):
        return self.litres


def test_a_method_is_a_tool_of_its_instance():
    small, large, registry = Tank(1), Tank(100), Registry(Bench.simulated())
    registry.add(large.fill), registry.add(small.measure)
    assert (repr(registry), large.fill.approval, large.fill.simulated) == ("fill(litres)\nmeasure()", True, True)
    assert (registry.call("fill", {"litres": 5})["result"], small.fill(None, 2)) == (105, 3)
    assert (registry.call("measure")["result"], large.fill is registry["fill"]) == (3, True)
    for unbound in (Tank.fill, Tank.measure):
        with pytest.raises(InputError, match="Add it from an instance"):
            registry.add(unbound)


TYPE_CHECKING_SOURCE = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from collections.abc import Sequence
    from datetime import date as Day, time
    from hailo_lab import Led
    from only_stubs import Anything

def plan(led: Led, days: Sequence[Day], note: Anything = None) -> Undefined:
    return [led.count, days[0].year, note]
"""
HEADERS = ["from __future__ import annotations", *[""] * (sys.version_info >= (3, 14))]


@pytest.mark.parametrize("header", HEADERS)
def test_annotations_imported_under_type_checking_are_resolved(tmp_path, header):
    write_files(tmp_path, {"plan.py": header + TYPE_CHECKING_SOURCE})
    registry = Registry(Bench.simulated())
    assert repr(registry.load(tmp_path / "plan.py")) == "[plan(days, note)]"
    assert registry.call("plan", {"days": ["2031-02-03"], "note": 4})["result"] == [8, 2031, 4]


def test_an_annotation_that_is_defined_nowhere_is_an_error():
    def plan(day: "Missing"):  # noqa: F821
        pass

    with pytest.raises(InputError, match="Missing"):
        tool(plan)


def test_older_drafts_and_references_through_lists_are_enforced():
    properties = {
        "point": {"type": "array", "items": [{"type": "integer"}, {"type": "string"}], "additionalItems": False},
        "size": {"oneOf": [{"type": "null"}, {"type": "number", "minimum": 0, "exclusiveMinimum": True}]},
        "width": {"$ref": "#/properties/size/oneOf/1"},
        "label": {"$ref": "#/properties/point/items/1"},
        "rate": {"$ref": "#/definitions/km~1h%20limit"},
    }
    registry = Registry()
    registry.add(Tool("t", "T.", {"properties": properties, "definitions": {"km/h limit": {"maximum": 9}}}, dict))
    result = registry.call("t", {"point": ["4", 5], "width": "2", "label": 7, "rate": 9})["result"]
    assert result == {"point": [4, "5"], "width": 2, "label": "7", "rate": 9}
    for arguments in [{"point": [1, "a", 3]}, {"point": ["a"]}, {"width": 0}, {"rate": 10}]:
        assert not registry.call("t", arguments)["ok"]


CONFIG_YAML = """
version: "1.0"
tool_name: blinds
few_shot_examples:
  - {user: Raise the blinds, tool_call: {name: blinds, arguments: {level: 100}}}
  - {user: Blinds to Mars, tool_call: {name: blinds, arguments: {default: true}}}
  - {user: Thanks, final_response: You are welcome}
"""
BLINDS_SOURCE = """
from ..base import PREFIX
from .interface import UNIT
description = "Move the blinds."
schema = {"type": "object", "properties": {"level": {"type": "integer"}, "default": {"type": "boolean"}}}
def run(input_data): return {"ok": True, "result": f"{PREFIX}{input_data['level']}{UNIT}"}
"""


@pytest.mark.parametrize("loaded_path", [".", "blinds", "blinds/tool.py"])
def test_a_hailo_apps_directory_loads_with_its_examples(tmp_path, loaded_path):
    sources = {"blinds/tool.py": BLINDS_SOURCE, "blinds/config.yaml": CONFIG_YAML, "blinds/interface.py": "UNIT = '%'"}
    write_files(tmp_path, sources | {"base.py": "PREFIX = 'at '", "_template/tool.py": "1 / 0"})
    registry = Registry()
    (loaded,) = registry.load(tmp_path / loaded_path)
    assert [(example.say, example.arguments) for example in loaded.examples] == [("Raise the blinds", {"level": 100})]
    assert (registry.call("blinds", {"level": 30})["result"], registry.problems) == ("at 30%", [])


def test_a_directory_without_a_tool_is_an_error(tmp_path):
    write_files(tmp_path, {"notes/config.yaml": CONFIG_YAML, "helpers.py": "def measure(): pass"})
    with pytest.raises(InputError, match="contains no tool"):
        Registry().load(tmp_path)


PLAIN_SOURCE = '''"""My robot."""
import functools
from os.path import join

def run(speed: int): return speed
async def stop(): pass
def _drive(direction, metres: float): return direction
reverse = functools.partial(_drive, "back")
def main(): pass
class Motor: pass
'''


def test_a_named_file_offers_and_lists_its_public_functions(tmp_path, caplog):
    write_files(tmp_path, {"tool_robot.py": PLAIN_SOURCE, "some.py": f"{PLAIN_SOURCE}__all__ = ['stop']"})
    registry = Registry()
    with caplog.at_level(logging.WARNING):
        registry.load(tmp_path / "tool_robot.py")
    assert registry.names == ["run", "stop", "reverse"]
    assert "run(speed), stop(), reverse(metres)" in caplog.text
    assert registry.call("reverse", {"metres": 1})["result"] == "back"
    assert [each.name for each in Registry().load(tmp_path / "some.py")] == ["stop"]


def test_a_discovered_file_offers_no_plain_function(tmp_path):
    write_files(tmp_path, {"tool_robot.py": "def stop(): pass"})
    registry = Registry()
    assert registry.load(tmp_path) == []
    assert "no @tool" in registry.problems[0]


def test_a_file_offers_the_decorated_methods_of_its_objects(tmp_path):
    source = "from hailo_lab import tool\nclass Door:\n  @tool\n  def lock(self): return 'locked'\ndoor = Door()"
    write_files(tmp_path, {"door.py": source})
    registry = Registry()
    registry.load(tmp_path / "door.py")
    assert registry.call("lock")["result"] == "locked"


@pytest.mark.parametrize("query", [{"mode": "peek"}, {"mood": "status"}])
def test_a_query_that_does_not_fit_the_schema_is_a_load_error(query):
    parameters = {"properties": {"mode": {"enum": ["set", "status"]}, "room": {}}, "required": ["mode", "room"]}
    with pytest.raises(InputError, match="Tool t: query: "):
        Tool("t", "T.", parameters, dict, query=query)
    assert Tool("t", "T.", parameters, dict, query={"mode": "Status"}).query == {"mode": "status"}


def test_a_call_that_was_constructed_or_edited_cannot_skip_validation():
    registry = Registry(Bench.simulated())
    registry.load_builtin("rgb_led")
    edited = registry.validate_call("rgb_led", {"action": "on"})
    edited.arguments["action"] = "blink"
    for call in (edited, ValidatedCall("rgb_led", {"action": "on", "volume": 3}), ValidatedCall("absent", {})):
        assert not registry.run_call(call)["ok"]
    assert not registry.bench.led.on
