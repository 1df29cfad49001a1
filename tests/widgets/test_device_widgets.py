"""Devices, automations and the emergency stop in the widgets."""

import gc
import threading
import weakref

import app_fixtures
import pytest
from polling import wait_until

from hailo_lab.display import project
from hailo_lab.widgets.bench import LiveBench


@pytest.fixture
def lab():
    with app_fixtures.create_lab() as lab:
        yield lab


def test_a_view_draws_every_kind_of_device_that_is_added_later(lab):
    view = LiveBench(lab.agent)
    assert view.devices_html == ""
    app_fixtures.add_devices(lab)
    lab.add_device("belt", "Motor", 5, 6).backward(0.4)
    lab.add_device("flap", "Servo", 13, initial_value=None)
    lab.add_device("lamp", "PWMLED", 12).value = 0.25
    lab.add_device("horn", "Buzzer", 17).on()
    lab.add_device("porch", "MotionSensor", 27)
    lab.add_device("tank", "DistanceSensor", 22, 25, max_distance=2)
    labels = ["Jo&#39;s switch: released", "belt: 40% backward", "flap: no pulses", "lamp: 25%", "horn: on"]
    for label in [*labels, "porch: no motion", "tank: 2 m", "soil probe: 0%", "winch: off"]:
        assert f'aria-label="{label}"' in view.devices_html
    assert view.devices_html.count("hl-device-control") == 4


def test_a_view_lists_automations_and_failures_as_text_and_cancels_one(lab, monkeypatch):
    monkeypatch.setattr(project, "MAX_VISIBLE_FIRINGS", 1)
    app_fixtures.add_devices(lab)
    view = LiveBench(lab.agent)
    missing_call = {"name": "missing", "arguments": {}}
    lab.automations.add("Fail", [missing_call], duration=3600, end_calls=[missing_call])
    wait_until(lambda: "hl-bad" in view.automations_html)
    automation = app_fixtures.start_winch(lab.automations, "<img src=x>")
    wait_until(lambda: "Automation 2 fired" in view.automations_html)
    assert "&lt;img src=x&gt;" in view.automations_html and "hl-bad" in view.automations_html
    view._handle_custom_msg({"control": {"cancel": automation.id}}, [])
    wait_until(lambda: 'data-cancel="2"' not in view.automations_html and not lab.devices["winch"].value)


def test_the_stop_does_not_wait_for_a_blocked_input_callback(lab):
    app_fixtures.add_devices(lab)
    view, started, release = LiveBench(lab.agent), threading.Event(), threading.Event()
    lab.devices["winch"].on()
    lab.devices["Jo's switch"].when_pressed = lambda: started.set() or release.wait(30)
    view._handle_custom_msg({"control": {"input": "Jo's switch", "value": 1}}, [])
    assert started.wait(10)
    view._handle_custom_msg({"emergency_stop": True}, [])
    assert not lab.devices["winch"].value and view.error_message == project.STOP_MESSAGE
    release.set()


def test_a_view_does_not_keep_its_agent_alive(lab):
    agent = lab.agent.fork_conversation()
    view, reference = LiveBench(agent), weakref.ref(agent)
    del agent
    gc.collect()
    assert reference() is None and view.svg


def test_the_chat_shares_the_labs_automations(lab):
    app_fixtures.add_devices(lab)
    chat = lab.chat()
    app_fixtures.start_winch(lab.automations)
    wait_until(lambda: lab.automations.firings)
    chat.send("Make the light orange")
    chat.job.wait()
    assert "Automation 1 fired" in chat._turns.children[0].children[1].value


def test_the_tuner_has_copies_of_later_devices_and_its_stop_reaches_the_lab(lab):
    tuner = lab.tuner()
    app_fixtures.add_devices(lab)
    assert "winch: off" in tuner._bench_view.devices_html
    for bench in (lab.bench, tuner._bench):
        bench.devices["winch"].on()
    assert lab.devices["winch"] is not tuner._bench.devices["winch"]
    tuner._bench_view._handle_custom_msg({"emergency_stop": True}, [])
    assert not lab.devices["winch"].value and "winch: off" in tuner._bench_view.devices_html
