"""The rgb_led and servo tools, which are routed like any other."""

import pytest

from hailo_lab import Lab
from hailo_lab.testing import ScriptedModel


@pytest.mark.parametrize(
    ("say", "expected"),
    [
        ("lamp brightness to the highest", (True, "green", 100)),
        ("dim the lamp to 10 percent", (True, "green", 10)),
        ("dim the lamp by 15%", (True, "green", 45)),
        ("brighten the lamp by a quarter", (True, "green", 85)),
        ("make the lamp blue to show off", (True, "blue", 60)),
        ("make the lamp soft pink", (True, "pink", 60)),
        ("make the nursery lamp darker", (True, "green", 35)),
        ("set the lamp to three quarters", (True, "green", 75)),
        ("don't just switch the lamp off", (True, "green", 60)),
        ("switch the lamp off at ten tonight", (True, "green", 60)),
        ("switch the lamp off", (False, "green", 60)),
        ("set the lamp to #12ab9f", (True, "#12ab9f", 60)),
        ("lamp on, teal, forty percent", (True, "teal", 40)),
        ("order three more bulbs for the landing", (True, "green", 60)),
        ("make the lamp steel blue", (True, "steelblue", 60)),
    ],
)
def test_the_led_follows_the_request(say, expected):
    lab = Lab(ScriptedModel(""))
    lab.led.set(on=True, color="green", intensity=60)
    lab.ask(say)
    assert (lab.led.on, lab.led.color, lab.led.intensity) == expected


@pytest.mark.parametrize(
    ("say", "angle"),
    [
        ("swing the arm to 40", 40),
        ("swing the arm to minus thirty five", -35),
        ("swing the arm fully left", -90),
        ("servo to 55 right now", 55),
        ("turn the arm 15 degrees right instead of left", 35),
        ("move the arm back 5 degrees", 15),
        ("nudge the arm to the left", 10),
        ("turn the servo right 5 degrees three times", 35),
        ("swing the arm", 20),
    ],
)
def test_the_servo_follows_the_request(say, angle):
    lab = Lab(ScriptedModel(""))
    lab.servo.move_to(20)
    lab.ask(say)
    assert lab.servo.angle == angle


@pytest.mark.parametrize(
    ("first", "follow_up", "expected"),
    [
        ("lamp on", "actually make that orange", ("orange", 100)),
        ("lamp on", "make it 90 percent", ("white", 90)),
        ("dim the lamp", "do that again", ("white", 50)),
    ],
)
def test_a_follow_up_goes_to_the_led(first, follow_up, expected):
    lab = Lab(ScriptedModel(""))
    lab.ask(first)
    lab.ask(follow_up)
    assert (lab.led.color, lab.led.intensity) == expected


def test_the_servo_says_when_it_was_clamped():
    result = Lab(ScriptedModel("")).tools.call("servo", {"mode": "absolute", "angle": 200})
    assert result == {"ok": True, "result": "The servo is at 90°, since 200° is past its limit."}


def test_dimming_an_led_that_is_off_leaves_it_off():
    assert Lab(ScriptedModel("")).tools.call("rgb_led", {"action": "dimmer"})["result"] == "The LED is off."


@pytest.mark.parametrize(("before", "after"), [(60, 60), (1, 25)])
def test_brighter_switches_on_a_light_that_is_off(before, after):
    lab = Lab(ScriptedModel(""))
    lab.led.set(on=False, intensity=before)
    lab.ask("make the lamp brighter")
    assert (lab.led.on, lab.led.intensity) == (True, after)


def test_a_number_in_the_servos_step_is_not_the_leds_intensity():
    lab = Lab(ScriptedModel(""))
    lab.ask("LED teal and servo to 25")
    assert (lab.led.color, lab.led.intensity, lab.servo.angle) == ("teal", 100, 25)
