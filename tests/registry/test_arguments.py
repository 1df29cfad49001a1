import json
import re

import echo_server
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hailo_lab.errors import InputError
from hailo_lab.registry import Registry, Tool

PROPERTIES = {
    "angle": {"type": "number", "minimum": -90, "maximum": 90},
    "count": {"type": "integer", "default": 3},
    "on": {"type": "boolean"},
    "code": {"type": "string"},
    "action": {"type": "string", "enum": ["turn_on", "none", "-1", "1"]},
    "sizes": {"type": "array", "items": {"type": "integer"}, "maxItems": 3},
    "place": {"type": "object", "properties": {"x": {"type": "number"}}},
    "either": {"anyOf": [{"type": "integer"}, {"type": "string"}, {"type": "null"}]},
    "key": {"type": "string", "system": True, "default": "real-key-1"},
}


def make_registry(run=dict, **schema):
    registry = Registry()
    registry.add(Tool("demo", "A demo.", {"type": "object", "properties": PROPERTIES, **schema}, run))
    return registry


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("angle", "15", 15),
        ("angle", " -7.5 ", -7.5),
        ("count", 4.0, 4),
        ("count", "1,200", 1200),
        ("count", "12345678901234567890", 12345678901234567890),
        ("on", "false", False),
        ("on", 1, True),
        ("code", 420, "420"),
        ("action", "Turn On", "turn_on"),
        ("sizes", "[1, 2]", [1, 2]),
        ("sizes", "7", [7]),
        ("place", '{"x": "1"}', {"x": 1}),
    ],
)
def test_a_wrong_type_is_coerced_and_the_repair_is_recorded(name, value, expected):
    call = make_registry().validate_call("demo", {name: value})
    assert json.dumps(call.arguments) == json.dumps({name: expected})
    assert call.repairs[-1].startswith(f"{name}: ")


@pytest.mark.parametrize("arguments", [{"code": "00420"}, {"code": "null"}, {"either": "007"}, {"action": "none"}])
def test_valid_strings_are_not_coerced(arguments):
    call = make_registry().validate_call("demo", arguments)
    assert (call.arguments, call.repairs) == (arguments, [])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("demo", {"action": "blink"}, 'one of "turn_on", "none"'),
        ("led.turn_on", {}, "The tools are: demo."),
        ("demo", {"angle": float("nan")}, "number from -90 up to 90"),
        ("demo", {"angle": "NaN"}, "number from -90 up to 90"),
        ("demo", {"angle": "1e999"}, "number from -90 up to 90"),
        ("demo", {"angle": "1,5"}, "number from -90 up to 90"),
        ("demo", {"angle": True}, "number from -90 up to 90"),
        ("demo", {"angle": 10**5000}, "number from -90 up to 90"),
        ("demo", {"angle": 91}, "number from -90 up to 90"),
        ("demo", {"count": 2.5}, "integer"),
        ("demo", {"on": "maybe"}, "boolean"),
        ("demo", {"sizes": [1, 2, 3, 4]}, "more than 3 items"),
        ("demo", {"place": {"y": 1}}, "It takes x (number)"),
        ("demo", {"speed": 1}, "It takes angle (number"),
        ("demo", [1], "by name"),
    ],
)
def test_an_invalid_call_does_not_run_and_the_error_lists_allowed_values(name, arguments, message):
    calls = []
    result = make_registry(calls.append).call(name, arguments)
    assert (result["ok"], calls) == (False, [])
    assert message in result["error"]
    assert "key" not in result["error"]


def test_only_the_tool_receives_defaults_and_hidden_values():
    calls = []
    registry = make_registry(calls.append, required=["angle", "count", "key"])
    assert registry["demo"].schema["required"] == ["angle"]
    assert "key" not in json.dumps(registry["demo"].schema) + repr(registry)
    call = registry.validate_call("Demo", {"Angle": 1, "on": None, "count": "", "key": "guess"})
    assert call.arguments == {"angle": 1}
    registry.run_call(call)
    assert calls == [{"angle": 1, "count": 3, "key": "real-key-1"}]
    assert '"angle" is missing' in registry.call("demo", {})["error"]


def test_references_are_inlined_and_recursion_ends():
    node = {"type": "object", "properties": {"title": {"type": ["string", "null"]}, "next": {"$ref": "#/$defs/N"}}}
    tool = Tool("t", "T.", {"$defs": {"N": node}, "properties": {"head": {"$ref": "#/$defs/N"}}}, dict)
    assert tool.schema["properties"]["head"]["properties"] == {"title": {"type": "string"}, "next": {}}


def make_nested_schema(depth):
    return {"type": "object", "properties": {"a": make_nested_schema(depth - 1)} if depth else {}}


def make_exponential_schema(depth):
    parts = {f"d{n}": {"properties": dict.fromkeys("abcdefgh", {"$ref": f"#/$defs/d{n + 1}"})} for n in range(depth)}  # noqa: RUF024
    return {"$defs": parts | {f"d{depth}": {}}, "$ref": "#/$defs/d0"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (make_nested_schema(200), "exceeds 32 levels"),
        (make_exponential_schema(12), "20,000 nodes"),
        ({"properties": {"a": {"type": "str"}}}, "parameters.properties.a.type is 'str'. Use one of: string"),
        ({"properties": {"a": {"enum": "x"}}}, "parameters.properties.a.enum is not valid"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "'other.json' is not in this schema"),
        ({"properties": {"a": {"system": True}}}, 'needs a "default"'),
        ({"properties": {"a": {"properties": {"b": {"system": True, "default": 1}}}}}, "top-level"),
        ({"properties": {}, "required": ["a"]}, "not in properties"),
        ({"city": {"type": "string"}}, 'inside "properties"'),
        ("text", "must be a JSON Schema"),
    ],
)
def test_an_invalid_schema_is_rejected_with_the_error_location(schema, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Tool("t", "T.", schema, dict)


def test_a_reference_to_another_document_is_not_fetched():
    with echo_server.run_server() as server, pytest.raises(InputError, match="not valid JSON Schema"):
        Tool("t", "T.", {"patternProperties": {"a": {"$ref": f"{server.url}/echo"}}}, dict)
    assert server.requests == []


def test_a_deep_schema_below_the_limit_works():
    assert Tool("t", "T.", make_nested_schema(30), dict).schema["properties"] == make_nested_schema(30)["properties"]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
SCALARS |= st.sampled_from(["1", "-1", "2.0", "off", "[1]", "null", "NONE", '{"x": 2}', "1e400", 10**400])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("xXy"), inner), max_leaves=4
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.dictionaries(st.sampled_from([*PROPERTIES, "ON", "other"]), VALUES, max_size=2))
def test_any_arguments_are_refused_or_become_valid_and_stable(arguments):
    registry = make_registry()
    try:
        call = registry.validate_call("demo", arguments)
    except InputError as error:
        assert str(error).encode().startswith(b"demo: ")
        return
    assert jsonschema_rs.is_valid(registry["demo"].schema, json.loads(json.dumps(call.arguments, allow_nan=False)))
    revalidated = registry.validate_call("demo", call.arguments)
    assert (revalidated.arguments, revalidated.repairs) == (call.arguments, [])


def test_every_shared_schema_loads(shared_cases):
    lines = (shared_cases / "unseen_tools.jsonl").read_text(encoding="utf-8").splitlines()
    for entry in (entry for line in lines for entry in json.loads(line)["tools"]):
        assert Tool(**entry, run=dict).schema["properties"].keys() == entry["parameters"]["properties"].keys()


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-90, 90), st.integers(), st.text())
def test_values_written_as_text_keep_their_meaning(angle, count, code):
    call = make_registry().validate_call("demo", {"angle": str(angle), "count": str(count), "code": code})
    assert call.arguments == {"angle": angle, "count": count, "code": code}
