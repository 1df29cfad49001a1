"""Cases and examples from a conversation."""

import pytest

from hailo_lab import Lab, Led, tool
from hailo_lab.errors import InputError
from hailo_lab.evals.transcript import Transcript
from hailo_lab.events import Calling
from hailo_lab.testing import ScriptedModel


@tool(approval=True, examples=[("Unlock the front door", {})])
def unlock_door() -> None:
    """Unlock the front door."""


@tool(acts=True, examples=[("Raise the alarm", {})])
def raise_alarm(led: Led) -> None:
    """Raise the alarm."""
    led.set(on=True, color="red")


@pytest.fixture
def lab():
    with Lab(ScriptedModel("How can I help?"), tools=["rgb_led", "servo", unlock_door, raise_alarm]) as lab:
        lab.prompt.no_tool = ["Hello"]
        lab.prompt.add_example("rgb_led", "Make the light blue", {"action": "on", "color": "blue"})
        lab.prompt.add_example("servo", "Step right", {"mode": "right", "angle": 10})
        yield lab


def record_turns(lab, *messages, transcript=None):
    transcript, replies = transcript or Transcript(), [lab.ask(message) for message in messages]
    for reply in replies:
        transcript.add_reply(reply)
    return transcript, replies


def assert_cases_pass(lab, cases):
    assert [result.why for result in lab.evaluate(cases, progress=False).failures] == []


def test_each_case_has_the_whole_context_and_a_refused_call_is_expected(lab):
    messages = ["Step right", "Hello", "Unlock the front door", "Raise the alarm", "Step right"]
    lab.servo.move_to(-5)
    cases = record_turns(lab, *messages)[0].build_cases(lab.agent)
    assert [case.say for case in cases] == [messages[:count] for count in range(1, 6)]
    assert (cases[0].start.servo, cases[0].expect.servo, cases[1].calls) == (-5, 5, [])
    assert cases[2].expected_tool_names == ["unlock_door"]
    assert_cases_pass(lab, cases)


def test_the_steps_after_a_refused_call_are_expected_too(lab):
    transcript, (reply,) = record_turns(lab, "Unlock the front door and then make the light blue")
    assert "Not done" in reply.text and not lab.led.on
    (case,) = transcript.build_cases(lab.agent)
    assert case.expected_tool_names == ["rgb_led", "unlock_door"]
    assert_cases_pass(lab, [case])


def test_a_confirmation_keeps_its_question_after_a_manual_change(lab):
    lab.prompt.run_threshold = 1
    transcript, (question,) = record_turns(lab, "Turn the LED green")
    assert question.pending_calls
    lab.servo.move_to(30)
    _, (confirmation,) = record_turns(lab, "yes", transcript=transcript)
    cases = transcript.build_cases(lab.agent)
    assert (cases[1].say, cases[1].start.servo) == (["Turn the LED green", "yes"], 30)
    assert cases[1].expected_tool_names == ["rgb_led"]
    assert_cases_pass(lab, cases)
    with pytest.raises(InputError, match="Correct the message before it"):
        transcript.correct_turn(confirmation, question.pending_calls[0], lab.agent)
    lab.prompt, _ = transcript.correct_turn(question, question.pending_calls[0], lab.agent)
    (case,) = transcript.build_cases(lab.agent)
    assert_cases_pass(lab, [case])


@pytest.mark.parametrize(
    ("message", "call"), [("hello!", Calling("servo", {"mode": "absolute", "angle": "20"})), ("Step right", None)]
)
def test_a_correction_replaces_conflicting_examples_and_survives_a_clear(lab, message, call):
    transcript, replies = record_turns(lab, message, "Make the light blue")
    prompt, case = transcript.correct_turn(replies[0], call, lab.agent)
    assert lab.evaluate([case], progress=False).passed == 0
    lab.prompt = prompt
    assert_cases_pass(lab, transcript.build_cases(lab.agent))
    transcript.clear_replies()
    assert transcript.build_cases(lab.agent) == [case]


def test_an_invalid_correction_is_not_recorded(lab):
    transcript, (reply,) = record_turns(lab, "Hello")
    with pytest.raises(InputError, match="mode"):
        transcript.correct_turn(reply, Calling("servo", {"mode": "sideways"}), lab.agent)
    assert transcript.build_case(reply, lab.agent).calls == []
