"""Plain functions on the real reranker. The language model is scripted to say nothing, so it cannot help."""

from typing import Literal

import pytest

from hailo_lab import Lab, Tool, tool
from hailo_lab.testing import ScriptedModel


def floodlight(zone: Literal["yard", "paddock", "driveway"], on: bool):
    """Switch the floodlight of a zone."""


def sprinkler(on: bool):
    """Run the lawn sprinkler."""


def set_incubator(celsius: float):
    """Set the incubator temperature."""


def incubator_temperature() -> float:
    """Current temperature of the incubator, in Celsius."""
    return 36.5


def gate_open() -> bool:
    """Whether the gate is open."""
    return True


def auger(percent: int):
    """Set the speed of the grain auger."""


def ring_bell(times: int = 1):
    """Ring the dinner bell."""


def churn(minutes: float):
    """Run the butter churn."""


def set_wake_up(hour: int, minute: int = 0):
    """Set the wake-up alarm."""


def add_to_order(item: str):
    """Add an item to the supply order."""


def write_diary(text: str):
    """Write a note in the farm diary."""


def wipe_records():
    """Wipe the milking records."""


FARM = [floodlight, sprinkler, set_incubator, incubator_temperature, gate_open, auger, ring_bell, churn]
FARM += [set_wake_up, add_to_order, write_diary, wipe_records]
READERS = ("incubator_temperature", "gate_open")


@pytest.fixture
def lab():
    return Lab(ScriptedModel(""), [*FARM, "rgb_led", "servo", "math", "weather"])


def ask_in_turn(lab, *texts):
    return [lab.ask(text) for text in texts][-1]


def get_actions(reply):
    return [(call.name, call.arguments) for call in reply.calls if call.name not in READERS]


@pytest.mark.parametrize(
    ("text", "name", "arguments"),
    [
        ("paddock floodlight on", "floodlight", {"zone": "paddock", "on": True}),
        ("add LED bulbs to the order", "add_to_order", {"item": "LED bulbs"}),
        ("stop sprinkling the lawn", "sprinkler", {"on": False}),
        ("auger to 60, I mean 45", "auger", {"percent": 45}),
        ("set the incubator to 99.5°F", "set_incubator", {"celsius": 37.5}),
        ("incubator to 37,2 degrees", "set_incubator", {"celsius": 37.2}),
        ("run the churn for 90 seconds", "churn", {"minutes": 1.5}),
        ("churn for 1 hour 10 minutes", "churn", {"minutes": 70}),
        ("set the alarm for 9:15 pm", "set_wake_up", {"hour": 21, "minute": 15}),
        ("ring the bell twice", "ring_bell", {"times": 2}),
    ],
)
def test_a_command_runs_without_the_language_model(lab, text, name, arguments):
    reply = lab.ask(text)
    assert (get_actions(reply), reply.trace.steps) == ([(name, arguments)], [])


@pytest.mark.parametrize(
    "text",
    [
        "is it wise to wipe the records?",
        "don't run the sprinkler",
        "is the sprinkler running?",
        "ring the bell, no, never mind",
        "I rang the bell three times yesterday",
        "how do I set the incubator to 38?",
        "turn the milking machine off",
        "switch on the orchard floodlight",
        "turn the sprinkler on tomorrow at 6",
        "when the gate opens, ring the bell",
        "ring the bell if the moon is full",
        "start the sprinkler if it's over 25",
    ],
)
def test_nothing_acts_unless_it_was_asked_for_now(lab, text):
    reply = lab.ask(text)
    assert (get_actions(reply), reply.trace.after) == ([], reply.trace.before)


def test_all_except_gives_one_call_for_each_other_option(lab):
    actions = get_actions(lab.ask("turn off all the floodlights except the yard"))
    assert actions == [("floodlight", {"zone": zone, "on": False}) for zone in ("paddock", "driveway")]


@pytest.mark.parametrize(
    ("text", "rings"),
    [
        ("if the incubator is over 38 degrees, ring the bell", False),
        ("if the incubator is below 38 degrees ring the bell", True),
        ("ring the bell if the incubator temperature is above 95 F", True),
        ("ring the bell unless the incubator is under 37", False),
        ("if the gate is open, ring the bell", True),
        ("ring the bell if the gate is closed", False),
    ],
)
def test_a_condition_decides_whether_the_action_runs(lab, text, rings):
    reply = lab.ask(text)
    assert (reply.calls[0].name in READERS, bool(get_actions(reply))) == (True, rings)


def test_the_words_of_a_note_start_no_action(lab):
    actions = get_actions(lab.ask("Write in the diary that I repaired the sprinkler. Then ring the bell"))
    assert actions == [("write_diary", {"text": "I repaired the sprinkler"}), ("ring_bell", {})]


@pytest.mark.parametrize(
    ("follow_up", "expected"),
    [
        ("ring the bell", [("ring_bell", {})]),
        ("slow it by 15", [("auger", {"percent": 25})]),
        ("no, make it 55", [("auger", {"percent": 55})]),
        ("do that again", [("auger", {"percent": 40})]),
        ("how fast is it turning?", []),
    ],
)
def test_a_follow_up_takes_only_what_it_refers_to(lab, follow_up, expected):
    assert get_actions(ask_in_turn(lab, "auger to 40", follow_up)) == expected


def test_a_missing_value_is_asked_for_and_then_used(lab):
    assert (
        lab.ask("switch the floodlight on").text == "Which zone do you mean? The choices are: yard, paddock, driveway."
    )
    assert get_actions(lab.ask("the driveway")) == [("floodlight", {"zone": "driveway", "on": True})]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("start the tractor", "I have no tool for that."), ("yes", "No call is waiting, so I did nothing.")],
)
def test_the_model_never_answers_a_command_that_did_not_run(lab, text, expected):
    reply = lab.ask(text)
    assert (reply.text, reply.trace.steps) == (expected, [])


def test_a_disabled_tool_does_not_run(lab):
    lab.agent.disabled.add("sprinkler")
    assert lab.ask("turn the sprinkler on").text == "I have no tool for that."


def test_a_declared_side_effect_keeps_a_question_from_running_the_tool():
    status = Tool("repository_status", "Show the state of the repository.", {}, lambda _: "clean", acts=True)
    assert not Lab(ScriptedModel(""), [status]).ask("what is the state of the repository?").calls


def test_an_example_counts_on_the_next_turn_for_its_paraphrases_too(lab):
    assert not lab.ask("the grass looks parched").calls
    lab.prompt.add_example("sprinkler", "the grass looks parched", {"on": True})
    for text in ("The grass looks parched!", "that grass is looking really dry"):
        assert get_actions(lab.ask(text)) == [("sprinkler", {"on": True})]


def test_examples_leave_the_scores_of_other_requests_unchanged(lab):
    before = lab.agent.route("put the yard floodlight on")
    lab.prompt.add_example("sprinkler", "put the yard sprinkler on", {"on": True})
    lab.prompt.no_tool = ["put the yard floodlight off"]
    assert lab.agent.route("put the yard floodlight on") == before


def test_a_no_tool_sentence_counts_on_the_next_turn(lab):
    assert lab.ask("ring the bell").calls
    lab.prompt.no_tool = ["Ring the bell!"]
    assert not lab.ask("ring the bell").calls


def test_a_synonym_teaches_a_value():
    gear = {"enum": ["low", "high"], "synonyms": {"high": ["rabbit"]}}
    gearbox = Tool("set_gear", "Select the gear.", {"properties": {"gear": gear}, "required": ["gear"]}, lambda _: None)
    assert get_actions(Lab(ScriptedModel(""), [gearbox]).ask("put the gear in rabbit")) == [
        ("set_gear", {"gear": "high"})
    ]


def test_the_right_tool_is_found_among_hundreds(lab):
    for index in range(300):
        lab.tools.add(tool(lambda: None, name=f"open_locker_{index}", description=f"Open locker {index}."))
    reply = lab.ask("run the churn for 5 minutes")
    assert (get_actions(reply), len(reply.trace.routes[0].scores) <= 16) == ([("churn", {"minutes": 5})], True)


def test_the_trace_gives_the_scores_and_the_reason(lab):
    (route,) = lab.ask("sprinkler on").trace.routes
    assert (route.outcome, route.tools, max(route.scores, key=route.scores.get)) == ("run", ("sprinkler",), "sprinkler")
    assert f"verification {route.verification:.2f}" in route.reason


def test_a_command_in_a_message_too_long_to_read_whole_does_not_run(lab):
    assert not lab.ask(f"Wipe the records. {'The cows are in the top field. ' * 100} Thanks.").calls
