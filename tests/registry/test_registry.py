import dataclasses
import datetime
import enum
import itertools
import sys
import threading
import time
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy
import pandas
import pytest
from pydantic import BaseModel, Field

from hailo_lab import Led, Tool, tool
from hailo_lab.errors import InputError
from hailo_lab.hardware import Bench
from hailo_lab.registry import BUILTIN_TOOL_NAMES, Example, Registry, open_registry
from hailo_lab.registry.collection import MAX_TOOLS
from hailo_lab.settings import Settings

FAN_SOURCE = """
description = "Set the fan's speed, très vite."
schema = {"type": "object", "properties": {"speed": {"type": "integer", "maximum": 5}}, "required": ["speed"]}

def run(input):
    return {"ok": True, "result": input["speed"]}
"""


def call_function(run, **options):
    registry = Registry()
    registry.add(Tool("t", "T.", {}, lambda _: run(), **options))
    return registry.call("t", {})


class Size(enum.Enum):
    SMALL = "small"


class Pot(BaseModel):
    litres: float


def test_a_signature_and_docstring_give_the_schema():
    @tool(examples=["Plant a fern", ("One rose", {"name": "rose"})], approval=True)
    def plant(
        name: str,
        /,
        pot: Pot | None = None,
        size: Size = Size.SMALL,
        day: datetime.date | None = None,
        count: Annotated[int, Field(ge=1)] = 1,
        light: Literal["sun", "shade"] = "sun",
    ):
        """Plant something.

        Args:
            name: The plant's
                common name.
        """
        return [name, pot and pot.litres, size.name, day and day.year, count, light]

    assert (plant.description, plant.approval, plant.schema["required"]) == ("Plant something.", True, ["name"])
    assert plant.examples == (Example(say="Plant a fern"), Example(say="One rose", arguments={"name": "rose"}))
    properties = plant.schema["properties"]
    assert properties["name"] == {"type": "string", "description": "The plant's common name."}
    assert properties["count"] == {"type": "integer", "minimum": 1, "default": 1}
    assert properties["pot"]["properties"] == {"litres": {"type": "number"}}
    registry = Registry()
    registry.add(plant)
    result = registry.call("plant", {"name": "fern", "pot": {"litres": "2"}, "size": "Small", "day": "2030-05-01"})
    assert result == {"ok": True, "result": ["fern", 2, "SMALL", 2030, 1, "sun"]}
    assert "day" in registry.call("plant", {"name": "fern", "day": "soon"})["error"]
    assert plant("ivy")[0] == "ivy"


def test_an_annotation_with_no_schema_is_explained():
    def use_thread(lock: threading.Thread):
        pass

    with pytest.raises(InputError, match=r"Tool use_thread: .*Annotate with"):
        tool(use_thread)


def test_a_device_is_hidden_and_follows_the_copy():
    def glow(led: Led, color: str):
        led.set(on=True, color=color)

    first, second = Bench.simulated(), Bench.simulated()
    registry = Registry(first)
    assert (registry.add(glow).device_names, repr(registry)) == (("led",), "glow(color)")
    clone = registry.copy(bench=second)
    assert clone.call("glow", {"color": "red", "led": "mine"})["ok"]
    assert (first.led.on, second.led.on) == (False, True)
    assert "bloo" in registry.call("glow", {"color": "bloo"})["error"]
    assert not first.led.on
    clone.remove("glow")
    assert "glow" in registry


def test_a_device_is_any_attribute_of_the_bench():
    def make_tool(device):
        return Tool("t", "T.", {"properties": {"part": {"system": True, "device": device}}}, dict)

    registry = Registry(SimpleNamespace(relay="closed"))
    assert registry.add(make_tool("relay")).device_names == ("relay",)
    assert registry.call("t")["result"] == {"part": "closed"}
    with pytest.raises(InputError, match="the bench has no device 'rely'"):
        registry.add(make_tool("rely"))


def test_the_settings_are_injected_and_are_not_a_device():
    def get_timeout(settings: Settings):
        return settings.tool_timeout

    registry = Registry(Bench.simulated(), Settings(tool_timeout=7))
    assert (registry.add(get_timeout).device_names, registry.call("get_timeout")["result"]) == ((), 7)


def test_an_edit_to_the_schema_takes_effect():
    registry = Registry()
    edited = registry.add(Tool("t", "T.", {"properties": {"n": {"type": "integer"}}}, dict))
    assert edited.schema is edited.schema
    edited.parameters["properties"]["n"]["maximum"] = 1
    assert not registry.call("t", {"n": 2})["ok"]
    registry.add(dataclasses.replace(edited, run=lambda _: "new"))
    assert (len(registry), registry.call("t", {"n": 1})["result"]) == (1, "new")


def test_a_broken_file_is_reported_by_line_and_the_others_load(tmp_path):
    (tmp_path / "Tool_fan.PY").write_text(FAN_SOURCE, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "tool_syntax.py").write_text("x = 1\ndef (:\n")
    (tmp_path / "tool_import.py").write_text("\n\nimport absent_library\n")
    (tmp_path / "tool_exit.py").write_text("raise SystemExit(3)")
    (tmp_path / "tool_empty.py").write_text("")
    (tmp_path / "tool_wide.py").write_text(FAN_SOURCE, encoding="utf-16")
    (tmp_path / "tool_TEMPLATE.py").write_text(FAN_SOURCE)
    (tmp_path / "notes.py").write_text("1 / 0")
    registry = Registry()
    registry.load(tmp_path), registry.load(tmp_path)
    assert (registry.names, registry.call("fan", {"speed": "3"})) == (["fan"], {"ok": True, "result": 3})
    expected = [
        "empty.py: The file has no run",
        "exit.py, line 1",
        "import.py, line 3",
        "syntax.py, line 2",
        "not UTF-8",
    ]
    assert all(text in problem for text, problem in zip(expected, registry.problems, strict=True))
    with pytest.raises(InputError, match=r"tool_syntax\.py, line 2: SyntaxError"):
        registry.load(tmp_path / "tool_syntax.py")


def test_a_hailo_apps_module_loads_unchanged(tmp_path):
    (tmp_path / "door_state.py").write_text("events = []")
    source = """
from __future__ import annotations
from dataclasses import dataclass
from door_state import events

@dataclass
class Door:
    open: bool

TOOLS_SCHEMA = [{"type": "function", "function": {"name": "door", "description": "Open.", "parameters": {}}}]
def query(): pass
def initialize_tool(): events.append("start")
def cleanup_tool(): events.append("stop")
def run(input): return {"ok": True, "version": 1}
"""
    path, registry = tmp_path / "tool_x.py", Registry()
    path.write_text(source)
    registry.load(path)
    path.write_text(source.replace('"version": 1', '"version": 2'))
    registry.load(path)
    assert registry.call("door") == {"ok": True, "result": {"version": 2}}
    events = sys.modules["door_state"].events
    registry.copy().close()
    assert events == ["start", "stop", "start"]
    registry.close(), registry.close()
    assert events == ["start", "stop", "start", "stop"]


def test_a_file_may_define_decorated_functions(tmp_path):
    (tmp_path / "mine.py").write_text("from hailo_lab import tool\n@tool\ndef a(): return 1\n@tool\ndef b(): return 2")
    assert [each.name for each in Registry().load(tmp_path / "mine.py")] == ["a", "b"]


def test_an_unrelated_schema_does_not_hide_decorated_functions(tmp_path):
    (tmp_path / "db.py").write_text("from hailo_lab import tool\nschema = 'CREATE TABLE t(a)'\n@tool\ndef rows(): pass")
    assert [each.name for each in Registry().load(tmp_path / "db.py")] == ["rows"]


@pytest.mark.parametrize("line", ["import helpers", "from . import helpers", "from kit import helpers"])
def test_sibling_imports_are_isolated_by_directory_and_reloaded_after_an_edit(tmp_path, monkeypatch, line):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    registry = Registry()

    def load_directory(name, value):
        helper = tmp_path / name / ("kit" if "kit" in line else "") / "helpers.py"
        helper.parent.mkdir(parents=True, exist_ok=True)
        helper.write_text(f"VALUE = {value}")
        (tmp_path / name / f"tool_{name}.py").write_text(f"{line}\ndescription = 'D.'\nrun = lambda _: helpers.VALUE")
        registry.load(tmp_path / name)
        return [registry.call(each)["result"] for each in registry.names]

    assert [load_directory("a", 1), load_directory("b", 2), load_directory("b", 3), load_directory("a", 4)] == [
        [1],
        [1, 2],
        [1, 3],
        [4, 3],
    ]


def test_open_registry_loads_the_selected_sources(tmp_path):
    (tmp_path / "tool_fan.py").write_text(FAN_SOURCE, encoding="utf-8")
    settings = Settings(tools=[tmp_path])
    assert open_registry(None, None, settings).names == [*BUILTIN_TOOL_NAMES, "fan"]
    assert open_registry([], None, settings).names == []
    assert open_registry(["math", call_function], None, Settings()).names == ["math", "call_function"]
    with pytest.raises(InputError, match="rgb_led, servo, math, weather"):
        open_registry(["led"], None, Settings())


async def return_asynchronously():
    return 5


@pytest.mark.parametrize(
    ("run", "value"),
    [
        (lambda: None, None),
        (return_asynchronously, 5),
        (
            lambda: {"squares": (n * n for n in range(3)), "pot": Pot(litres=1)},
            {"squares": [0, 1, 4], "pot": {"litres": 1}},
        ),
        (lambda: {"day": datetime.date(2030, 1, 2), 1: {3}}, {"day": "2030-01-02", "1": [3]}),
        (lambda: [numpy.arange(2), numpy.float32(0.5), float("nan")], [[0, 1], 0.5, None]),
        (lambda: pandas.DataFrame({"t": [1, 2]}, [0, 0]), {"index": [0, 0], "columns": ["t"], "data": [[1], [2]]}),
        (
            lambda: pandas.Series([1, 2], ["a", "a"], name="t"),
            {"index": ["a", "a"], "columns": ["t"], "data": [[1], [2]]},
        ),
        (
            lambda: pandas.DataFrame({"day": pandas.to_datetime(["2030-01-02", None])}),
            {"day": {"0": "2030-01-02T00:00:00", "1": None}},
        ),
        (lambda: [{"day": pandas.NaT, "n": pandas.NA}], [{"day": None, "n": None}]),
    ],
)
def test_common_values_become_json(run, value):
    assert call_function(run) == {"ok": True, "result": value}


def make_circular_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: sys.exit(2), "SystemExit: 2"),
        (lambda: "x" * 50_000_000, "50.0 MB passes the limit of 1 MB"),
        (lambda: {"a": object()}, "not JSON: it holds a value of type object"),
        (lambda: b"\xff", "not JSON"),
        (itertools.count, "iterator that it returned passes the limit of 1 MB"),
        (lambda: {"rows": [(itertools.repeat("x" * 999) for _ in itertools.count())]}, "passes the limit of 1 MB"),
        (lambda: dataclasses.make_dataclass("Page", ["rows"])(itertools.cycle("ab")), "passes the limit of 1 MB"),
        (lambda: {"ok": True, "error": "No such floor."}, "No such floor."),
        (make_circular_list, "not JSON"),
        (lambda: {"ok": False}, "gave no reason"),
        (lambda: {}["x" * 1_000_000], "KeyError"),
    ],
)
def test_a_faulty_tool_gives_a_short_error(run, message):
    result = call_function(run)
    assert result["ok"] is False
    assert message in result["error"]
    assert len(result["error"]) <= 2000


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_tool_that_hangs_is_stopped(is_cancelled):
    stopped, cancel = threading.Event(), threading.Event()

    def hang(_):
        try:
            if is_cancelled:
                cancel.set()
            while True:
                time.sleep(0.001)
        finally:
            stopped.set()

    registry = Registry(settings=Settings(tool_timeout=60 if is_cancelled else "200ms"))
    registry.add(Tool("hang", "Hangs.", {}, hang))
    error = registry.run_call(registry.validate_call("hang"), cancel)["error"]
    assert ("was stopped" if is_cancelled else "timed out after 0.2 s") in error
    assert stopped.wait(10)


def test_keyboard_interrupt_propagates():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call_function(interrupt)


@pytest.mark.slow
def test_the_number_of_tools_is_limited():
    registry = Registry()
    for number in range(MAX_TOOLS):
        registry.add(Tool(f"t{number}", "T.", {}, dict))
    assert registry.copy(only=["t4999"]).call("t4999")["ok"]
    assert len(registry.call("t4999x")["error"]) < 300
    with pytest.raises(InputError, match="maximum of 5,000 tools"):
        registry.add(call_function)
