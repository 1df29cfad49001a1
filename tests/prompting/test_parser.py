"""The parser finds every call, and does not mistake text that contains a marker for a call."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hailo_lab.prompting.cursor import Cursor
from hailo_lab.prompting.parser import MARKERS, StreamParser, parse

SCHEMAS = {
    name: {"type": "object", "properties": {key: {} for key in keys.split()}}
    for name, keys in {
        "servo": "mode angle",
        "rgb_led": "action color intensity",
        "weather": "location future_days",
        "math": "expression",
        "get-time": "",
    }.items()
}
LEFT, ON = ("servo", {"mode": "left", "angle": 35}), ("rgb_led", {"action": "on"})
ARGS = '{"mode": "left", "angle": 35}'
JSON = f'{{"name": "servo", "arguments": {ARGS}}}'
TAGGED = f"<tool_call>\n{JSON}\n</tool_call>"
PYTHON = 'servo("left", 35)'
deterministic = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def parse_chunks(chunks, finish="stop"):
    parser = StreamParser(SCHEMAS)
    streamed_text = "".join(map(parser.add_text, chunks))
    rest, parsed = parser.finish_parsing(finish)
    return streamed_text + rest, parsed


def parse_and_compare(output, finish="stop"):
    """Parse `output` in one chunk and character by character, and assert that the results are equal."""
    parsed = parse(output, SCHEMAS, finish)
    streamed_text, streamed = parse_chunks(output, finish)
    assert repr(streamed) == repr(parsed)
    assert streamed_text == parsed.text or ("</think>" in output and streamed_text.endswith(parsed.text))
    return parsed.text, [(call.name, call.arguments) for call in parsed.calls], parsed.broken


def test_shared_model_outputs_parse_as_labelled(shared_cases):
    for line in (shared_cases / "model_outputs.jsonl").read_text().splitlines():
        case = json.loads(line)
        text, calls, broken = parse_and_compare(case["output"], case["finish"])
        if case["kind"] == "number as text":  # The registry coerces types, not the parser.
            calls[0][1]["angle"] = int(calls[0][1]["angle"])
        assert calls == [(call["name"], call["arguments"]) for call in case["calls"]], case["kind"]
        assert text == case.get("text", text if case["kind"] == "prose around" else ""), case["kind"]
        assert broken == (case["finish"] == "length"), case["kind"]


@pytest.mark.parametrize(
    "output",
    [
        PYTHON,
        f"  {PYTHON};\r\n",
        f"{PYTHON}.",
        f"{PYTHON}  # swings the arm",
        f"{PYTHON}<|eot_id|>",
        f"{PYTHON}<|im_end|>\n<|im_start|>user\n{PYTHON}",
        f"<|python_tag|>[{PYTHON}]<|eom_id|>",
        f"<tool_call>{PYTHON}</tool_call>",
        f"```python\n{PYTHON}\n```",
        "servo(left, +35,)",
        "servo(angle=35, mode='left')",
        "servo(mode='left', 35)",
        'servo(mode: "left", angle: 35)',
        'servo(\n  "left",\n  angle = 35\n)',
        f"servo({ARGS})",
        f"[{JSON}]",
        f"```\n{JSON}\n```",
        f"```xml\n{TAGGED}\n```",
        f"<tool_call>\n```json\n{JSON}\n```\n</tool_call>",
        f"<function-call>{JSON}",
        f"<tool_call>\n<tool_call>{JSON}}}</tool_call>",
        f"<tool_call>{JSON[:-1]}</tool_call>",
        f"<tool_call>[{JSON[:-1]}]</tool_call>",
        f"{JSON}\n</tool_call>",
        f"[TOOL_CALLS] [{JSON}]",
        f"<function=servo>{ARGS}</function>",
        f"✿FUNCTION✿: servo\n✿ARGS✿: {ARGS}\n✿RESULT✿: made up",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>servo\n"
        f"```json\n{ARGS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>",
        f'{{"tool_calls": [{{"type": "function", "function": {JSON}}}]}}',
        f'{{"arguments": {ARGS}, "name": "servo"}}',
        '{"name": "servo", "mode": "left", "angle": 35}',
        '{"name": "servo", "arguments": ["left", 35]}',
        "{name: servo, arguments: {mode: left, angle: 35}}",
        '{"name": "servo" "arguments": {"mode": "left" "angle": 35}}',
        f"<think>\n\n</think>\n\n{PYTHON}",
        f"rgb_led(on)\nNo, the arm.</think>\n{PYTHON}",
    ],
)
def test_each_call_syntax_is_parsed(output):
    assert parse_and_compare(output) == ("", [LEFT], False)


@pytest.mark.parametrize("separator", ["\n", "\n\n", "; ", ", ", " and ", " "])
def test_several_calls_keep_their_order(separator):
    assert parse_and_compare(f"{PYTHON}{separator}rgb_led(on)") == ("", [LEFT, ON], False)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("1/4", "1/4"),
        ("sqrt(2) * max(1, 3)", "sqrt(2) * max(1, 3)"),
        ("15% of 80", "15% of 80"),
        ("5!", "5!"),
        ("2 == 2", "2 == 2"),
        ("-2.5", -2.5),
        ("00420", "00420"),
        ("#ff8800", "#ff8800"),
        ("São Paulo", "São Paulo"),
        ("'L'Aquila'", "L'Aquila"),
        (r'"a \") b\d"', r'a ") b\d'),
        ('"<|im_end|> </think>"', "<|im_end|> </think>"),
        ("[true, False, null, é, 1/3]", [True, False, None, "é", "1/3"]),
        ("__import__('os').getcwd()", "__import__('os').getcwd()"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_argument_values_are_parsed_without_evaluation(source, value):
    assert parse_and_compare(f"math({source})") == ("", [("math", {"expression": value})], False)


def test_arithmetic_in_json_is_not_truncated():
    parsed = parse('{"name": "math", "arguments": {"expression": 3*4}}', SCHEMAS)
    assert parsed.calls[0].arguments == {"expression": "3*4"}
    assert parsed.repairs == ["repaired malformed JSON"]


@pytest.mark.parametrize(
    ("output", "call"),
    [
        ("led.turn_on()", ("led.turn_on", {})),
        ("fan(3)", ("fan", {"argument_1": 3})),
        ("get-time()", ("get-time", {})),
        ('{"name": "fan", "arguments": {}}', ("fan", {})),
        ('<tool_call>{"name": "fan"}</tool_call>', ("fan", {})),
    ],
)
def test_unknown_tool_names_are_returned_for_validation(output, call):
    assert parse_and_compare(output) == ("", [call], False)


@pytest.mark.parametrize(
    "output",
    [
        f"{PYTHON} would swing the arm.",
        f"Try {PYTHON}",
        f"It looks like `<tool_call>{JSON}</tool_call>`, and ends in `<|im_end|>`.",
        f"Write this:\n```python\n{PYTHON}\n```\nThen run it.",
        f"```python\nimport time\n{PYTHON}\n```",
        "```python\nprint(1)\n```",
        "Like so:\nprint(1)",
        "<tool_call>…</tool_call> and 3<5",
        "Calls start with <tool_call>",
        "The <think> tag hides reasoning.",
        "f(x) = 2x",
        "weather(s, t, u) is not how it is called.",
        "Hello(my dear friend)",
        "[1, 2]\n[]\n[a link](b)\n{braces}",
        '{"name": "weather", "kind": "noun"}',
        '{"name": "servo", "description": "An arm", "parameters": {}}',
        "a <b>bold</b> <tool",
    ],
)
def test_plain_text_is_unchanged(output):
    assert parse_and_compare(output) == (output, [], False)


@pytest.mark.parametrize("call", [PYTHON, JSON, TAGGED, f"```json\n{JSON}\n```"])
def test_text_around_a_call_is_preserved(call):
    assert parse_and_compare(f"Right (it's easy).\n{call}\nMore?") == ("Right (it's easy).\nMore?", [LEFT], False)


def test_without_tools_code_is_text():
    assert parse("print(1)", {}).text == "print(1)"


@pytest.mark.parametrize("finish", ["length", "cancelled"])
@pytest.mark.parametrize("call", [PYTHON, JSON, f"<tool_call>{JSON}", f"<tool_call>[{JSON}]"])
def test_a_truncated_call_is_not_returned(call, finish):
    for end in range(len(call)):
        text, calls, broken = parse_and_compare(call[:end], finish)
        assert calls == []
        assert end < 12 or (broken and not text)


@pytest.mark.parametrize(
    "output",
    [
        'servo("left", 3',
        'servo("left", 35, 1)',
        "servo(angle=1, angle=2)",
        "servo(angle=)",
        "<tool_call>",
        '<tool_call>{"angle": 3}</tool_call>',
        '<tool_call>{"name": "servo", "arguments": {"angle": 3',
        '{"name": "servo", "arguments": "{\\"angle\\": 3"}',
    ],
)
def test_a_malformed_call_is_marked_broken(output):
    assert parse_and_compare(output) == ("", [], True)


def test_a_complete_call_before_truncation_is_returned():
    assert parse_and_compare(f"{PYTHON}\nrgb_led(o", "length") == ("", [LEFT], True)


def test_unfinished_thinking_is_hidden():
    assert parse_and_compare(f"<think>Perhaps {TAGGED}", "length") == ("", [], False)


def test_text_is_emitted_once_it_cannot_start_a_call():
    parser = StreamParser(SCHEMAS)
    chunks = ["The", " arm", " is", " <", "5", " (left)", ".\n", "你好"]
    assert list(map(parser.add_text, chunks)) == ["", "The arm", " is", "", " <5", " (left)", ".", "\n你好"]


@pytest.mark.parametrize(
    "unit", ["[", "{", "servo(", "a(\n", "<tool_call>", "<tool_call>{", "x<think>", " ", "```", "'", "math(1) ", "{}\n"]
)
def test_parse_time_is_linear(unit, monkeypatch):
    peeks, peek = [], Cursor.peek_char
    monkeypatch.setattr(Cursor, "peek_char", lambda *args: peeks.append(1) or peek(*args))
    output = unit * 1000 + "x"
    parse_chunks(output)
    assert len(peeks) < 30 * len(output)


FRAGMENTS = [*MARKERS, JSON, PYTHON, "servo(", "fan(", '{"name": ', '"arguments": ', *"{}[]()\"'`\\,:=#\n a1"]


@deterministic
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25), st.sampled_from(["stop", "length"]))
def test_the_result_is_independent_of_chunking(fragments, finish):
    parse_and_compare("".join(fragments), finish)
    assert repr(parse_chunks(fragments, finish)[1]) == repr(parse("".join(fragments), SCHEMAS, finish))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text() | st.sampled_from(FRAGMENTS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@deterministic
@given(VALUES, VALUES, st.sampled_from([json.dumps, repr]))
def test_arguments_round_trip(mode, angle, serialize):
    arguments = {"mode": mode, "angle": angle}
    tagged = f"<tool_call>{serialize({'name': 'servo', 'arguments': arguments})}</tool_call>"
    for output in (tagged, f"servo({serialize(mode)}, angle={serialize(angle)})"):
        assert parse_and_compare(output) == ("", [("servo", arguments)], False)
