"""Timed and triggered requests, from the sentence to the calls, on a virtual clock."""

from datetime import UTC, datetime

import pytest
from gpiozero import MCP3008, Button, OutputDevice, PWMOutputDevice

from hailo_lab import Lab, LabError, tool
from hailo_lab.automations import VirtualClock
from hailo_lab.testing import ScriptedModel


@pytest.fixture
def clock():
    return VirtualClock(datetime(2027, 3, 2, 14, 0, tzinfo=UTC))


@pytest.fixture
def lab(clock):
    with Lab(ScriptedModel("I see."), ["rgb_led", "servo"], clock=clock) as lab:
        lab.add_device("winch", OutputDevice, 23)
        lab.add_device("blower", PWMOutputDevice, 24)
        lab.add_device("hatch switch", Button, 25)
        yield lab


def test_a_duration_starts_now_and_ends_on_time(lab, clock):
    reply = lab.ask("run the winch for four seconds")
    assert "set_winch(on=false) after 4 seconds, at 14:00:04" in reply.text
    assert "end when this process ends" in reply.text
    clock.advance(3.9)
    assert lab.devices["winch"].is_active
    clock.advance(0.2)
    assert (lab.devices["winch"].is_active, len(lab.automations)) == (False, 0)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("in three seconds, turn the winch on", 3),
        ("start the winch at 7 pm", 5 * 3600),
        ("tomorrow at 9 am switch the winch on", 19 * 3600),
        ("turn on the winch every 10 minutes", 600),
    ],
)
def test_a_later_command_runs_at_its_time_and_not_before(lab, clock, text, seconds):
    assert lab.ask(text).calls == []
    clock.advance(seconds - 1)
    assert not lab.devices["winch"].is_active
    clock.advance(1)
    assert lab.devices["winch"].is_active


def test_a_leading_time_governs_both_commands(lab, clock):
    assert lab.ask("in 5 minutes, start the winch and make the light red").calls == []
    clock.advance(300)
    assert (lab.devices["winch"].is_active, lab.led.on, lab.led.color) == (True, True, "red")


def test_a_step_after_then_waits_for_the_duration(lab, clock):
    lab.ask("run the winch for 10 seconds, then make the light green")
    assert (lab.devices["winch"].is_active, lab.led.on) == (True, False)
    clock.advance(10)
    assert (lab.devices["winch"].is_active, lab.led.on) == (False, True)


def test_a_trigger_fires_on_each_transition_only(lab, clock):
    lab.ask("whenever the hatch switch is pressed, move the servo 10 degrees right")
    angles = []
    for value in (0, 1, 1, 0, 1):
        lab.simulate_input("hatch switch", value)
        clock.advance(1)
        angles.append(lab.servo.angle)
    assert angles == [0, 10, 10, 10, 20]


def test_a_trigger_on_a_plain_function_converts_its_threshold(lab, clock):
    readings = [20.0]

    def read_tank() -> float:
        """Read the temperature of the tank, in Celsius."""
        return readings[-1]

    lab.tools.add(read_tank)
    lab.ask("when the tank goes over 86°F, run the blower at 40% for a minute")
    levels = []
    for reading, seconds in [(29.0, 1), (31.0, 1), (32.0, 60)]:
        readings.append(reading)
        clock.advance(seconds)
        levels.append(lab.devices["blower"].value)
    assert levels == [0, 0.4, 0]


def test_an_analog_threshold_may_be_a_fraction(lab, clock):
    lab.add_device("soil probe", MCP3008, 0, clock_pin=21, mosi_pin=20, miso_pin=16, select_pin=26)
    lab.simulate_input("soil probe", 0.6)
    lab.ask("when the soil probe drops below 0.4, start the winch")
    lab.simulate_input("soil probe", 0.3)
    clock.advance(1)
    assert lab.devices["winch"].is_active


def test_a_duration_ends_with_the_opposite_function(clock):
    events = []

    def start_mister():
        """Start the mister."""
        events.append("start")

    def stop_mister():
        """Stop the mister."""
        events.append("stop")

    with Lab(ScriptedModel(""), [start_mister, stop_mister], clock=clock) as lab:
        lab.ask("start the mister for 30 seconds")
        assert events == ["start"]
    assert events == ["start", "stop"]


@pytest.mark.parametrize(
    "text",
    [
        "start the winch at sunset",
        "start the winch in a few minutes",
        "when the postman comes, start the winch",
        "run the winch until the hatch switch is pressed",
        "make the light red, and start the winch later tonight",
        "don't start the winch at 7 pm",
        "I ran the winch for ten seconds yesterday",
    ],
)
def test_what_cannot_be_built_neither_runs_nor_waits(lab, text):
    reply = lab.ask(text)
    lab.ask("yes")
    assert (lab.bench.state(), len(lab.automations)) == (reply.trace.before, 0)


def test_a_duration_is_declined_if_no_call_ends_it(lab):
    def ring_gong():
        """Ring the gong."""

    lab.tools.add(ring_gong)
    reply = lab.ask("ring the gong for 5 seconds")
    assert (reply.calls, len(lab.automations), "no call that ends ring_gong()" in reply.text) == ([], 0, True)


def test_a_follow_up_to_a_later_command_does_not_run_at_once(lab):
    lab.ask("make the light blue at 7 pm")
    lab.ask("no, green")
    assert not lab.led.on


@pytest.mark.parametrize("is_approved", [True, False])
def test_approval_is_asked_once_at_creation(lab, clock, is_approved):
    questions, soundings = [], []

    @tool(approval=True)
    def sound_horn():
        """Sound the horn."""
        soundings.append(1)

    lab.tools.add(sound_horn)
    lab.approve = lambda name, arguments: questions.append(name) or is_approved
    lab.ask("sound the horn every minute")
    clock.advance(120)
    assert (questions, len(soundings)) == (["sound_horn"], 2 * is_approved)


def test_the_chat_lists_cancels_and_reports_automations(lab, clock):
    assert "no pending automations" in lab.ask("list my automations").text
    lab.ask("turn the light on in 2 minutes")
    lab.ask("run the winch for an hour")
    assert "set_winch" in lab.ask("which automations are pending?").text
    lab.ask("cancel automation 2")
    assert (lab.devices["winch"].is_active, len(lab.automations)) == (False, 1)
    clock.advance(120)
    assert "Automation 1 fired" in lab.ask("is the winch on?").text


def test_an_emergency_stop_cancels_every_conversation_and_switches_nothing_back_on(lab, clock):
    states = []

    def set_kiln(on: bool):
        """Switch the kiln on or off."""
        states.append(on)

    lab.tools.add(set_kiln)
    other = lab.agent.fork_conversation(clock=clock)
    other.ask("run the winch for an hour")
    lab.ask("switch the kiln off for 10 minutes")
    lab.emergency_stop()
    clock.advance(7200)
    assert (states, len(lab.automations), len(other.automations)) == ([False], 0, 0)
    assert not lab.devices["winch"].is_active


def test_a_saved_trigger_works_after_loading_and_needs_its_tools(lab, clock, tmp_path):
    lab.ask("when the hatch switch is pressed, start the winch")
    lab.automations.save(tmp_path / "automations.yaml")
    lab.automations.cancel_all()
    lab.automations.load(tmp_path / "automations.yaml")
    lab.simulate_input("hatch switch", 1)
    clock.advance(1)
    assert lab.devices["winch"].is_active
    with Lab(ScriptedModel(""), ["servo"]) as other, pytest.raises(LabError, match="read_hatch_switch"):
        other.automations.load(tmp_path / "automations.yaml")


def test_an_eval_case_plays_time_and_inputs_on_its_own_clock(lab):
    say = "when the hatch switch is pressed, run the winch for four seconds"
    cases = [
        {
            "say": say,
            "then": [{"hatch switch": 1}, seconds],
            "expect": {"devices": {"winch": True, "hatch switch": True}},
        }
        for seconds in (3, 5)
    ]
    assert [result.passed for result in lab.evaluate(cases, progress=False).results] == [True, False]
    assert not lab.automations
