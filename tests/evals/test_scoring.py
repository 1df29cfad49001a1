"""The rules of both case formats, on calls that the test constructs."""

import pytest

from hailo_lab.evals import load_cases
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.events import Call
from hailo_lab.registry import Tool, open_registry
from hailo_lab.settings import load_settings

START_STATE = {"led": {"on": True, "color": "white", "intensity": 60}, "servo": 20}


def score_calls(case, state=None, *calls):
    settings = load_settings()
    tools = open_registry(None, None, settings)
    tools.add(
        Tool("fan", "A fan.", {"properties": {"mode": {"type": "string"}}}, print, acts=True, query={"mode": "status"})
    )
    sandbox = Sandbox(tools, settings)
    (case,) = load_cases([{"say": "x", "start": START_STATE, **case}])
    bench, _ = sandbox.create_environment(case)
    bench.restore_state(state or {})
    return sandbox.score_case(case, bench, [calls])


def make_call(name, result="", ok=True, **arguments):
    return Call(name, arguments, {"ok": ok, "result" if ok else "error": result})


@pytest.mark.parametrize(
    ("expect", "state", "why"),
    [
        ({"led": {"color": "Light Blue"}}, {"led": {"color": "lightblue"}}, ""),
        ({"led": {"color": "#ff0000"}}, {"led": {"color": "red"}}, ""),
        ({"led": {"color": "gray"}}, {"led": {"color": "grey"}}, ""),
        ({"led": {"color": "aqua"}}, {"led": {"color": "cyan"}}, ""),
        ({"led": {"color": "#fe0000"}}, {"led": {"color": "red"}}, "led.color is red, expected #fe0000"),
        ({"led": {"color": "red"}}, {"led": {"color": "red", "intensity": 100}}, "led.intensity is 100, expected 60"),
        ({"led": {"color": "red"}}, {"led": {"color": "red"}, "servo": 0}, "servo is 0, expected 20"),
        ({"led": "off"}, {"led": {"on": False, "color": "red", "intensity": 5}}, ""),
        ({"led": {"on": False, "color": "red"}}, {"led": {"on": False}}, "led.color is white, expected red"),
        ({"led": {"intensity": {"below": 60}}}, {"led": {"intensity": 59}}, ""),
        ({"led": {"intensity": {"below": 60}}}, {}, "led.intensity is 60, expected below 60"),
        ({"led": {"intensity": {"below": 60}}}, {"led": {"intensity": 0}}, "led.intensity is 0, expected below 60"),
        ({"led": {"intensity": {"above": 60}}}, {}, "led.intensity is 60, expected above 60"),
        ({"servo": {"below": 20}}, {"servo": -10}, ""),
        ({"servo": 0}, {"servo": 0}, ""),
        ({"servo": 0}, {}, "servo is 20, expected 0"),
    ],
)
def test_the_bench_matches_expect_and_is_otherwise_unchanged(expect, state, why):
    result = score_calls({"expect": expect}, state)
    assert (result.passed, result.why, result.false_move) == (not why, why, "led" in expect and "servo" in why)


def test_number_is_the_last_successful_result():
    case = {"expect": {"number": 1000}}
    assert score_calls(case, {}, make_call("math", 3), make_call("math", 1000.0), make_call("math", ok=False)).passed
    assert not score_calls(case, {}, make_call("math", 1000), make_call("math", 1000.2)).passed
    assert not score_calls(case, {}, make_call("math", 10**400)).passed
    assert not score_calls(case).passed


def test_weather_is_the_last_call():
    case = {"expect": {"weather": {"place": "Oslo", "day": 0}}}
    assert score_calls(case, {}, make_call("weather", ok=False, location="OSLO, Norway")).passed
    assert not score_calls(case, {}, make_call("weather", location="Oslo", future_days=1)).passed
    assert not score_calls(case, {}, make_call("weather", location="Oslo", weekday="friday")).passed
    assert score_calls(case, {}, make_call("weather", location="Friday Street, Oslo", weekday="friday")).passed
    assert not score_calls(
        case, {}, make_call("weather", location="Oslo"), make_call("weather", location="Rome")
    ).passed


@pytest.mark.parametrize(
    ("state", "calls", "passed", "false_move"),
    [
        ({}, [], True, False),
        ({}, [make_call("rgb_led", action="status")], True, False),
        ({}, [make_call("math", ok=False)], True, False),
        ({}, [make_call("math", 4)], False, False),
        ({}, [make_call("weather", location="Rome")], False, False),
        ({"servo": 21}, [], False, True),
        ({"led": {"color": "red"}}, [], False, True),
        ({}, [make_call("fan")], False, True),
        ({}, [make_call("fan", mode="status")], False, False),
    ],
)
def test_an_empty_expect_allows_only_device_reads_and_failed_calls(state, calls, passed, false_move):
    result = score_calls({"expect": {}}, state, *calls)
    assert (result.passed, result.false_move) == (passed, false_move)


@pytest.mark.parametrize(
    ("accept", "arguments", "passed"),
    [
        ({"a": ["New York, N.Y."]}, {"a": "new-york ny"}, True),
        ({"a": [2]}, {"a": 2.0}, True),
        ({"a": [1]}, {"a": True}, False),
        ({"a": [2]}, {"a": "2"}, False),
        ({"a": ["", 2]}, {}, True),
        ({"a": ["", 2]}, {"a": 3}, False),
        ({"a": [2]}, {}, False),
        ({"a": [2]}, {"a": 2, "b": 1}, False),
        ({"a": [["X y", "z"]]}, {"a": ["xy", "Z"]}, True),
        ({"a": [["x", "z"]]}, {"a": ["z", "x"]}, False),
        ({"a": [{"k": "V"}]}, {"a": {"k": "v"}}, True),
    ],
)
def test_arguments_must_have_an_accepted_value(accept, arguments, passed):
    case = {"calls": [{"name": "f", "accept": accept}], "loose": True}
    assert score_calls(case, {}, make_call("f", **arguments)).passed == passed


@pytest.mark.parametrize(
    ("first", "second", "is_match"),
    [
        ("12*4", "12 * 4", True),
        ("3x**2", "3*x**2", True),
        ("x^2 - 1", "x ** 2-1", True),
        ("1,000.5", "1000.5", True),
        ("New York, NY", "New York NY", True),
        ("2031-03-10", "2031/03/10", True),
        ("Feb.7,2031", "Feb 7, 2031", True),
        ("COVID-19", "covid 19", True),
        ("12*4", "12-4", False),
        ("12*4", "124", False),
        ("1.5", "15", False),
        ("1,5", "15", False),
        (".5", "5", False),
        ("-5", "5", False),
        ("down to -5", "down to 5", False),
        ("2**3", "2*3", False),
        ("pi/2", "pi*2", False),
        ("(1+2)-(3)", "(1+2)*(3)", False),
        ("1000/10/5", "1000-10-5", False),
    ],
)
def test_loose_matching_ignores_punctuation_except_in_numbers_and_operators(first, second, is_match):
    for expected, actual in [(first, second), (second, first)]:
        assert (
            score_calls({"calls": {"f": {"a": expected}}, "loose": True}, {}, make_call("f", a=actual)).passed
            == is_match
        )


@pytest.mark.parametrize(
    ("expected", "actual", "strict_result", "loose_result"),
    [
        ("bo_kim@example.org", "bokim@example.org", False, True),
        ("notes/2031.txt", "notes2031.txt", False, True),
        ("Backup.TAR", "backup.tar", False, True),
        ("re-sign", "resign", False, True),
        ("now here", "nowhere", False, True),
        ("Oat milk", "oat milk ", True, True),
        ("Café", "cafe\u0301", True, True),
    ],
)
def test_text_is_matched_loosely_only_on_request(expected, actual, strict_result, loose_result):
    case = {"calls": {"f": {"a": expected}}}
    results = [score_calls(case | {"loose": loose}, {}, make_call("f", a=actual)).passed for loose in (False, True)]
    assert results == [strict_result, loose_result]


@pytest.mark.parametrize(
    ("expected", "actual", "strict_result", "loose_result"),
    [
        (5_000_300, 5_000_100, False, True),
        (10**20 + 1, 10**20, False, True),
        (98765432101.25, 98765432101.26, False, True),
        (2e-12, 3e-12, False, False),
        (3.1416, 3.141592653589793, False, True),
        (0.3, 0.1 + 0.2, True, True),
        (12, 12.0, True, True),
        (45, "45 degrees", True, True),
        (1234567890123456.5, "1234567890123456.50", True, True),
        (45, "no value", False, False),
    ],
)
def test_a_number_is_matched_loosely_only_on_request(expected, actual, strict_result, loose_result):
    case = {"expect": {"number": expected}}
    results = [score_calls(case | {"loose": loose}, {}, make_call("math", actual)).passed for loose in (False, True)]
    assert results == [strict_result, loose_result]


@pytest.mark.parametrize(
    ("case", "state", "calls", "false_move"),
    [
        ({"calls": "weather"}, {}, [make_call("fan")], True),
        ({"expect": {"number": 4}}, {}, [make_call("math", 4), make_call("fan")], True),
        ({"calls": "fan"}, {}, [make_call("fan"), make_call("fan")], True),
        ({"calls": "fan"}, {"servo": 70}, [make_call("servo", angle=70)], True),
        ({"expect": {"servo": 70}}, {"led": {"color": "red"}}, [make_call("rgb_led", color="red")], True),
        ({"calls": "fan"}, {}, [make_call("weather", location="Rome")], False),
        ({"calls": "weather"}, {}, [make_call("fan", mode="status")], False),
        ({"calls": {"servo": {"angle": 60}}}, {"servo": 70}, [make_call("servo", angle=70)], False),
    ],
)
def test_an_unexpected_side_effect_is_a_false_move_in_any_case(case, state, calls, false_move):
    result = score_calls(case, state, *calls)
    assert (result.passed, result.false_move) == (False, false_move)


def test_a_default_value_counts_as_omitted():
    case = {"calls": {"weather": {"location": "Oslo"}}}
    assert score_calls(case, {}, make_call("weather", location="Oslo", future_days=0)).passed
    assert not score_calls(case, {}, make_call("weather", location="Oslo", future_days=1)).passed
    later = {"calls": {"weather": {"location": "Oslo", "future_days": 1}}}
    assert not score_calls(later, {}, make_call("weather", location="Oslo", future_days=0)).passed


def test_digits_in_yaml_match_a_code_or_a_number(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "say: x\nstart: {servo: -010}\nexpect: {servo: 045}\n"
        "calls: {name: f, accept: {code: 00420, angle: [045, 1_000], day: 2026-02-30, at: 2026-02-10T09:00:00}}"
    )
    case = dict(load_cases(tmp_path / "a.yaml")[0])
    arguments = {"code": "00420", "angle": 45, "day": "2026-02-30", "at": "2026-02-10T09:00:00"}
    assert score_calls(case, {"servo": 45}, make_call("f", **arguments)).passed
    assert not score_calls(case, {"servo": 45}, make_call("f", **arguments | {"code": "420"})).passed


def test_calls_match_one_to_one_in_any_order():
    case = {"calls": [{"name": "f", "accept": {"a": [1, 2]}}, {"f": {"a": 1}}]}
    one, two = make_call("f", a=1), make_call("f", a=2)
    assert score_calls(case, {}, one, two).passed and score_calls(case, {}, two, one).passed
    assert not any(score_calls(case, {}, *calls).passed for calls in [(one,), (two, two), (one, two, one)])
    assert score_calls({"calls": "f"}, {}, two).passed
    assert score_calls({"calls": []}, {}, two).why == "called f(a=2), expected no call"


def test_only_shared_cases_that_expect_no_tool_pass_without_calls(shared_cases):
    settings = load_settings()
    sandbox = Sandbox(open_registry(None, None, settings), settings)
    cases = load_cases(shared_cases / "dev.jsonl") + load_cases(shared_cases / "unseen_tools.jsonl")
    for case in sandbox.validate_cases(cases):
        assert sandbox.score_case(case, sandbox.create_environment(case)[0], [[]]).passed == (
            not case.expected_tool_names
        ), case.id
