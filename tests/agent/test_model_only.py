"""Model-only mode, in which a scripted model decides everything but validation, approval and device limits."""

from itertools import count

import pytest

from hailo_lab import Lab, Tool
from hailo_lab.testing import ScriptedModel


def make_lab(*answers, tools=None, config=None, **options):
    return Lab(ScriptedModel(*answers, **options), tools, config={"model_only": True, **(config or {})})


def test_the_model_decides_with_no_routing_and_no_opening():
    lab = make_lab('rgb_led("on", "red")', "Say: It is red.", supports_prefill=True)
    reply = lab.ask("please do not touch the lamp")
    assert (lab.led.color, reply.text, reply.trace.routes) == ("red", "It is red.", [])
    assert [(request.opening, request.draft_continuation) for request in lab.model.backend.requests] == [("", None)] * 2
    assert "The LED is on: red" in reply.trace.steps[1].messages[-1].content


def test_the_mode_can_be_switched_between_turns():
    lab = Lab(ScriptedModel("Say: No."))
    lab.prompt.model_only = True
    assert not lab.ask("switch the lamp on").calls
    lab.prompt.model_only = False
    assert lab.ask("switch the lamp on").calls


def test_the_prompt_shows_every_tool_under_the_users_instructions():
    lab = make_lab("Hi.", tools=["servo", Tool("feed_hens", "Feed the hens.", {}, print)])
    lab.prompt.system = "Speak like a farmer."
    prompt = lab.ask("hello").trace.prompt
    assert all(text in prompt for text in ("Speak like a farmer.", "servo", "feed_hens"))


@pytest.mark.parametrize("call", ['rgb_led("blink")', 'servo("absolute", NaN)', 'heater("on")'])
def test_an_invalid_call_does_not_run(call):
    reply = make_lab(call, "Say: Sorry.").ask("do it")
    assert (reply.calls, reply.trace.after) == ([], reply.trace.before)


def test_approval_and_device_limits_still_hold():
    gate = Tool("open_gate", "Open the gate.", {}, lambda _: None, approval=True)
    lab = make_lab('servo("absolute", 500)\nopen_gate()', tools=["servo", gate])
    reply = lab.ask("go")
    assert (lab.servo.angle, len(reply.calls), reply.trace.ending) == (90, 1, "rejected")


def test_the_loop_stops_at_max_iterations():
    angles = count()
    reply = make_lab(lambda _: f'servo("absolute", {next(angles)})', config={"max_iterations": 3}).ask("wave")
    assert (len(reply.calls), reply.trace.ending) == (3, "max_iterations")


def test_max_tokens_bounds_words_but_not_calls():
    lab = make_lab('rgb_led(action="on", color="lightgoldenrodyellow", intensity=35)', "Say: " + "word " * 100)
    lab.prompt.max_tokens = 8
    reply = lab.ask("lamp")
    assert (lab.led.intensity, reply.trace.ending, len(reply.text) < 50) == (35, "length", True)
    assert reply.trace.steps[-1].usage.prompt_tokens > 0


def test_a_call_repeated_after_its_result_does_not_run_again():
    lab = make_lab('servo("relative", 10)', 'servo(angle=10.0, mode="relative")')
    reply = lab.ask("turn a little")
    assert (lab.servo.angle, len(reply.trace.steps), reply.trace.ending) == (10, 2, "repeated")
    assert "10" in reply.text
    assert len(lab.ask("once more").calls) == 1


def test_only_the_new_calls_of_a_later_pass_run():
    lab = make_lab('servo("relative", 10)', 'servo("relative", 10)\nrgb_led("on", "red")', "Say: Done.")
    reply = lab.ask("turn a little and light up")
    assert ([call.name for call in reply.calls], reply.trace.ending) == (["servo", "rgb_led"], "answered")


def test_identical_calls_in_one_pass_all_run():
    lab = make_lab('servo("relative", 10)\nservo("relative", 10)', "Say: Done.")
    lab.ask("turn a little, twice")
    assert lab.servo.angle == 20


@pytest.mark.parametrize("output", ['rgb_led("blink")', '<tool_call>{"name": "rgb_led", "arguments": {"act'])
def test_a_repeated_invalid_call_ends_the_turn(output):
    reply = make_lab(output).ask("blink")
    assert (reply.calls, len(reply.trace.steps), reply.trace.ending) == ([], 2, "rejected")
    assert "nothing was done" in reply.text


@pytest.mark.parametrize(("call_format", "call"), [("short", "feed_hens()"), ("json", '{"name": "feed_hens"')])
def test_every_field_of_the_prompt_reaches_the_model(call_format, call):
    lab = make_lab("Hi.", tools=[Tool("feed_hens", "Feed the hens.", {}, print)])
    lab.prompt.format, lab.prompt.no_tool = call_format, ["The hens look well fed"]
    lab.prompt.descriptions["feed_hens"] = "Scatter grain."
    lab.prompt.add_example("feed_hens", "Breakfast time", {})
    system, *examples, _ = (message.content for message in lab.ask("hello").trace.steps[0].messages)
    answers = dict(zip(examples[::2], examples[1::2], strict=True))
    assert "Scatter grain." in system and "Feed the hens." not in system
    assert call in answers["Breakfast time"] and "feed_hens" not in answers["The hens look well fed"]
