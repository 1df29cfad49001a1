"""Loading and dumping case files, and building a case from a conversation."""

import json
from pathlib import Path

import pytest

from hailo_lab import Lab, LabError
from hailo_lab.evals import case_files, case_from_turns, dump_cases, load_cases
from hailo_lab.testing import ScriptedModel

CANONICAL = [
    {"say": ["Lumière off"], "start": {"led": {"on": True}}, "expect": {"led": {"on": False}}},
    {"say": ["42"], "calls": [{"name": "fan", "accept": {"Speed": [2], "day": ["2030-01-31"], "mode": ["off"]}}]},
]
YAML = """
- say: Lumière off
  start: {led: on}
  expect:
    led: {on: no}

-
- Say: 42
  kind:
  CALLS:
    fan: {Speed: 2, day: 2030-01-31, mode: off}
"""
JSON_LINES = "\n\n".join(json.dumps(case, ensure_ascii=False) for case in CANONICAL) + "\n  \n"


def load_keys(cases):
    return [case.key for case in load_cases(cases)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", YAML), ("a.JSONL", JSON_LINES), ("a.json", json.dumps({"Cases": CANONICAL}, indent=1))],
)
def test_every_format_loads_the_same_cases(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
    assert load_keys(tmp_path / name) == load_keys(CANONICAL)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", b"", "contains no cases"),
        ("a.yaml", b"just words", "is not a case"),
        ("a.yaml", b"- say: hi\n  expect:\n", r"case 1: .*expect: \{\}"),
        ("a.yaml", b"- say: hi\n  expct: {}\n", "case 1: unknown key 'expct'; use id"),
        ("a.yaml", b"- {say: Hi, there, expect: {}}", "contains a comma"),
        ("a.yaml", b"- say: ' '\n  expect: {}\n", "case 1: say"),
        ("a.yaml", b"- say: hi\n  expect: {servo: .nan}\n", "expect.servo"),
        ("a.yaml", b"- say: hi\n  expect: {servo: {}}\n", "above.*below"),
        ("a.yaml", b"- say: hi\n  calls: [{fan: 2}]\n", "arguments by name"),
        ("a.yaml", b"- say: note: hi\n", "line 1"),
        ("a.yaml", "- say: é".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", b'\n{"say": "hi", "expect": {},}\n', "line 2"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_location_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LabError, match=message):
        load_cases(tmp_path / name)


def test_too_many_cases_are_rejected(monkeypatch):
    monkeypatch.setattr(case_files, "MAX_CASES", 3)
    with pytest.raises(LabError, match="limit of 3"):
        load_cases(CANONICAL * 2)


@pytest.mark.parametrize("source", [None, CANONICAL, Path(__file__).parents[2] / "benchmarks/cases/greenhouse.yaml"])
def test_dumped_cases_load_back(tmp_path, source):
    (tmp_path / "a.yaml").write_text(dump_cases(source), encoding="utf-8")
    assert load_cases(tmp_path / "a.yaml") == load_cases(source)


@pytest.mark.parametrize(
    ("say", "answer", "expectation"),
    [
        ("Make the light blue", 'rgb_led("on", "blue")', {"expect": {"led": {"on": True, "color": "blue"}}}),
        ("What is 14 times 3?", 'math("14*3")', {"calls": [{"math": {"expression": "14*3"}}]}),
        ("Hello there", "Hello.", {"calls": []}),
    ],
)
def test_a_turn_becomes_a_case_that_it_passes(say, answer, expectation):
    model = ScriptedModel(lambda request: "Say: Done." if request.messages[-1].part == "result" else answer)
    with Lab(model, config={"model_only": True}) as lab:
        start = lab.bench.state()
        case = case_from_turns([lab.ask(say)])
        assert load_keys([case]) == load_keys([{"say": say, "start": start, **expectation}])
        assert lab.evaluate([case], progress=False).score == 1


@pytest.mark.parametrize(("manual_angle", "turn_count"), [(0, 2), (25, 1)])
def test_a_case_starts_after_the_last_manual_change(manual_angle, turn_count):
    def generate_answer(request):
        message = request.messages[-1]
        return "Say: Done." if message.part == "result" else f'rgb_led("on", "{message.content.split()[-1]}")'

    with Lab(ScriptedModel(generate_answer), config={"model_only": True}) as lab:
        first = lab.ask("Make the light orange")
        lab.servo.move_to(manual_angle)
        case = case_from_turns([first, lab.ask("Make the light purple")])
        assert (len(case.say), case.expect.led.color) == (turn_count, "purple")
        assert lab.evaluate([case], progress=False).score == 1
