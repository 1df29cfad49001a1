"""The tools of added devices, functions that receive a device, and the emergency stop of a running call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gpiozero as gz
import pytest
from polling import wait_until

from hailo_lab import Lab, Led, tool
from hailo_lab.errors import InputError
from hailo_lab.events import Call
from hailo_lab.prompting.results import write_for_user
from hailo_lab.testing import ScriptedModel


@pytest.fixture
def lab():
    with Lab(ScriptedModel("Done."), [], config={"model_only": True}) as lab:
        yield lab


def call_tool(lab, name, arguments):
    result = lab.tools.call(name, arguments)
    return result.get("result"), write_for_user(lab.tools[name], Call(name, arguments, result))


@pytest.mark.parametrize(
    ("device_class", "pins", "arguments", "value", "reply"),
    [
        (gz.OutputDevice, [23], {"on": True}, True, "is on"),
        (gz.Buzzer, [23], {"on": False}, False, "is off"),
        (gz.PWMLED, [23], {"percent": 12.5}, 12.5, "is at 12.5 percent"),
        (gz.Motor, [5, 6], {}, 100, "is running forward at 100 percent"),
        (gz.Motor, [5, 6], {"direction": "backward", "percent": 2.5}, -2.5, "is running backward at 2.5 percent"),
        (gz.Motor, [5, 6], {"direction": "stop"}, 0, "is stopped"),
        (gz.Servo, [23], {"degrees": -30}, -30, "is at -30 degrees"),
    ],
)
def test_output_is_set_and_read(lab, device_class, pins, arguments, value, reply):
    lab.add_device("Deck winch", device_class, *pins)
    assert [(each.name, each.acts) for each in lab.tools] == [("set_deck_winch", True), ("read_deck_winch", False)]
    assert call_tool(lab, "set_deck_winch", arguments) == (value, f"The Deck winch {reply}.")
    assert call_tool(lab, "read_deck_winch", {}) == (value, f"The Deck winch {reply}.")
    assert type(lab.tools.call("read_deck_winch")["result"]) is type(value)


@pytest.mark.parametrize(
    ("device_class", "pins", "level", "value", "reply"),
    [
        (gz.Button, {"pin": 4}, 1, True, "is pressed"),
        (gz.DigitalInputDevice, {"pin": 4}, 0, False, "is not active"),
        (gz.MotionSensor, {"pin": 4}, 1, True, "detects motion"),
        (gz.DistanceSensor, {"echo": 4, "trigger": 5}, 0.35, 0.35, "measures 0.35 meters"),
        (gz.MCP3008, {"clock_pin": 21, "mosi_pin": 20, "miso_pin": 16, "select_pin": 26}, 0.3, 30, "is at 30 percent"),
    ],
)
def test_input_is_read(lab, device_class, pins, level, value, reply):
    lab.add_device("probe", device_class, **pins)
    lab.simulate_input("probe", level)
    assert lab.tools.names == ["read_probe"]
    assert call_tool(lab, "read_probe", {}) == (value, f"The probe {reply}.")


def test_servo_tool_has_the_range_of_its_device(lab):
    lab.add_device("arm", gz.AngularServo, 23, min_angle=0, max_angle=120)
    assert lab.tools["set_arm"].schema["properties"] == {"degrees": {"type": "number", "minimum": 0, "maximum": 120}}


def test_tool_name_collision_changes_nothing(lab):
    lab.tools.add(tool(lambda: 1, name="read_winch"))
    with pytest.raises(InputError, match="read_winch"):
        lab.add_device("winch", gz.LED, 23)
    assert (lab.tools.names, dict(lab.devices)) == (["read_winch"], {})


def test_config_file_declares_devices(tmp_path):
    path = tmp_path / "lab.yaml"
    path.write_text("hardware:\n  devices:\n    Deck winch: {class: OutputDevice, pin: GPIO23, active_high: false}\n")
    with Lab(ScriptedModel("Done."), [], config=path) as lab:
        assert lab.tools.call("set_deck_winch", {"on": True})["ok"]
        assert lab.devices["Deck winch"].pin.state == 0
    assert not lab.devices["Deck winch"].is_active


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({"winch": {"pin": 23}}, "needs a class"),
        ({"winch": {"class": "Energenie"}}, "'Energenie' is not a supported class"),
        ({"winch": {"class": "LED", "pin": 23, "active_high": "no"}}, "active_high must be"),
        ("not JSON", "devices"),
    ],
)
def test_invalid_declaration_is_an_input_error(devices, message):
    with pytest.raises(InputError, match=message):
        Lab(ScriptedModel("Done."), [], config={"devices": devices})


def test_tools_follow_the_bench_of_a_registry_copy(lab):
    @lab.tools.add
    def open_vent(roof_vent: gz.OutputDevice, switch: gz.Button):
        roof_vent.on()
        return switch.is_pressed

    lab.add_device("winch", gz.LED, 23)
    lab.add_device("roof vent", gz.LED, 24)
    lab.add_device("hatch", gz.Button, 4)
    bench = lab.bench.create_simulated_copy()
    tools = lab.tools.copy(bench)
    assert open_vent.schema["properties"] == {}
    assert tools.call("open_vent") == {"ok": True, "result": False}
    tools.call("set_winch", {"on": True})
    assert bench.state()["devices"] == {"winch": True, "roof vent": True, "hatch": False}
    assert not any(lab.bench.state()["devices"].values())


def test_unresolved_device_parameter_is_an_error_that_names_the_fix(lab):
    @lab.tools.add
    def start_pump(pump: gz.LED):
        pump.on()

    assert "lab.add_device" in lab.tools.call("start_pump")["error"]
    lab.add_device("winch", gz.LED, 23)
    lab.add_device("fan", gz.LED, 24)
    assert "one of: winch, fan" in lab.tools.call("start_pump")["error"]
    lab.add_device("pump", gz.Motor, 5, 6)
    assert "is Motor" in lab.tools.call("start_pump")["error"]


def test_running_call_cannot_activate_an_output_after_an_emergency_stop(lab):
    winch, arm = lab.add_device("winch", gz.LED, 23), lab.add_device("arm", gz.Servo, 24)
    resume, finished = threading.Event(), threading.Event()

    @lab.tools.add
    def haul(winch: gz.LED, arm: gz.Servo, led: Led):
        winch.on()
        resume.wait(30)
        winch.on()
        winch.blink(0.001, 0.001, n=2, background=False)
        arm.max()
        led.set(on=True)
        finished.set()

    with ThreadPoolExecutor() as executor:
        result = executor.submit(lab.tools.call, "haul")
        wait_until(lambda: winch.is_active)
        lab.emergency_stop()
        winch.pin.clear_states()
        resume.set()
    assert finished.wait(10)
    assert "emergency stop" in result.result()["error"]
    assert ([each.state for each in winch.pin.states], arm.value, lab.led.on) == ([0], None, False)
    assert lab.tools.call("set_winch", {"on": True}) == {"ok": True, "result": True}


def test_timed_out_call_rolls_back_only_the_outputs_that_it_activated(lab):
    belt, fan = lab.add_device("belt", gz.Motor, 5, 6), lab.add_device("fan", gz.LED, 24)
    fan.on()
    resume = threading.Event()

    @tool(timeout=0.5)
    def convey(belt: gz.Motor, fan: gz.LED):
        belt.forward()
        fan.on()
        resume.wait(30)

    lab.tools.add(convey)
    error = lab.tools.call("convey")["error"]
    resume.set()
    assert "The belt, which it had switched on, was switched off." in error
    assert (belt.value, fan.value) == (0, 1)


def test_ctrl_c_during_a_turn_stops_the_outputs(lab, monkeypatch):
    def interrupt_turn(text):
        raise KeyboardInterrupt

    winch = lab.add_device("winch", gz.LED, 23, initial_value=True)
    monkeypatch.setattr(lab.agent, "ask", interrupt_turn)
    with pytest.raises(KeyboardInterrupt):
        lab.ask("Hello")
    assert not winch.is_active


def test_registry_of_a_turn_runs_no_call_after_an_emergency_stop(lab):
    winch = lab.add_device("winch", gz.LED, 23)
    tools = lab.tools.copy_for_turn()
    assert tools.call("set_winch", {"on": True})["ok"]
    lab.emergency_stop()
    assert "did not run" in tools.call("set_winch", {"on": True})["error"]
    assert not winch.is_active
