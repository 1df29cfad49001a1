"""The main job, on the real model."""

import json

import fake_open_meteo as open_meteo
import pytest

from hailo_lab import Lab, tool

pytestmark = pytest.mark.model

FAN = """
name = "fan"
description = "Set the speed of the fan."
schema = {"type": "object", "properties": {"speed": {"type": "integer"}}, "required": ["speed"]}

def run(input):
    return {"ok": True, "result": f"The fan is at speed {input['speed']}."}
"""


@pytest.fixture(scope="module")
def loaded():
    with Lab("embedded"):
        yield


@pytest.fixture
def lab(loaded):
    with open_meteo.run_server() as service, Lab("embedded", config=service.config) as lab:
        yield lab


def test_two_actions_then_follow_ups(lab):
    lab.servo.move_to(-10)
    lab.ask("make the light orange and swing the servo to 40")
    assert (lab.led.on, lab.led.color, lab.servo.angle) == (True, "orange", 40)
    lab.ask("LED green at 20%")
    lab.ask("a bit dimmer")
    assert (lab.led.color, 0 < lab.led.intensity < 20) == ("green", True)
    lab.ask("now blue")
    assert lab.led.color == "blue"


def test_talk_moves_nothing_and_a_state_question_gets_the_state(lab):
    replies = [lab.ask(say) for say in ("Is the LED lit?", "Leave the LED alone", "Cheers!")]
    assert (replies[0].text, lab.led.on) == ("The LED is off.", False)
    assert "Paris" in lab.ask("Which city is the capital of France?").text


def test_math_and_weather(lab):
    assert lab.ask("calculate 314 divided by 3").calls[0].result["result"] == pytest.approx(314 / 3)
    reply = lab.ask("Will it rain in Tokyo tomorrow?")
    assert reply.calls[0].arguments == {"location": "Tokyo", "future_days": 1}
    assert ("Tokyo" in reply.text, bool(reply.credits)) == (True, True)
    assert "Tokyo, Japan on Thursday" in lab.ask("what about Thursday?").text
    assert lab.ask("and in Paris?").text.startswith("Paris")
    assert not lab.ask("thanks, how are you?").calls


def test_tools_with_only_a_description_work_beside_the_built_in_ones(lab, tmp_path):
    @tool
    def greenhouse_temperature() -> float:
        """Read the greenhouse thermometer, in Celsius."""
        return 31.5

    (tmp_path / "tool_fan.py").write_text(FAN)
    lab.tools.load(tmp_path)
    lab.tools.add(greenhouse_temperature)
    assert lab.ask("fan speed 3").text == "The fan is at speed 3."
    assert "31.5" in lab.ask("How warm is the greenhouse?").text
    assert not lab.ask("switch the television off").calls


def test_a_second_lab_reuses_the_model(lab):
    with Lab("embedded", tools=[]) as second:
        assert second.model is lab.model
    assert lab.ask("lamp on").calls


def test_a_sample_of_the_shared_cases(lab, shared_cases):
    cases = [json.loads(line) for line in (shared_cases / "dev.jsonl").read_text().splitlines()[::6]]
    report = lab.evaluate(cases, progress=False)
    assert (report.score >= 0.9, report.false_moves) == (True, 0)


def test_the_examples_of_the_chosen_tool_are_in_the_prompt(lab):
    prompt = lab.ask("what is 6 times 7").trace.prompt
    sentences = [example.say for example in lab.tools["math"].examples if example.arguments]
    assert sentences and all(sentence in prompt for sentence in sentences)
