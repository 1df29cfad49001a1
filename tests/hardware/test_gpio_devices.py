"""gpiozero devices on a simulated bench, and on a real bench whose default pin factory is a mock."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import gpiozero as gz
import pytest
from fake_pi import FakePi
from gpiozero.pins.mock import MockFactory, MockPWMPin
from polling import wait_until

from hailo_lab import Lab
from hailo_lab.errors import HardwareError, InputError
from hailo_lab.hardware import Bench
from hailo_lab.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("ignore::gpiozero.PWMSoftwareFallback")

ADC_PINS = {"clock_pin": 21, "mosi_pin": 20, "miso_pin": 16, "select_pin": 26}
ACTIVE_OUTPUTS = {"winch": True, "horn": True, "lamp": 40, "belt": -50, "drill": -30, "arm": 45}
INACTIVE_OUTPUTS = {"winch": False, "horn": False, "lamp": 0, "belt": 0, "drill": 0, "arm": None}
ACTIVE_INPUTS = {"hatch": True, "pir": True, "sonar": 0.25, "soil": 0.3}


@pytest.fixture
def bench():
    bench = Bench.simulated()
    bench.add_device("winch", gz.LED, 23, active_high=False)
    bench.add_device("horn", gz.Buzzer, 24)
    bench.add_device("lamp", gz.PWMLED, 25)
    bench.add_device("belt", gz.Motor, 5, 6, enable=13)
    bench.add_device("drill", gz.PhaseEnableMotor, 14, 15)
    bench.add_device("arm", gz.AngularServo, 12, min_angle=180, max_angle=0)
    bench.add_device("hatch", gz.Button, 2)
    bench.add_device("pir", gz.MotionSensor, 4)
    bench.add_device("sonar", gz.DistanceSensor, 17, 27, max_distance=4)
    bench.add_device("soil", gz.MCP3008, 0, **ADC_PINS)
    return bench


@pytest.fixture
def pi(tmp_path, monkeypatch):
    monkeypatch.setattr(gz.Device, "pin_factory", MockFactory(pin_class=MockPWMPin))
    yield FakePi(tmp_path).install(monkeypatch)
    Lab.close_all()


def open_real_lab(**config):
    return Lab(ScriptedModel("Done."), [], "real", config)


def test_state_has_no_devices_key_without_devices():
    assert Bench.simulated().state().keys() == {"led", "servo"}


def test_gpiozero_is_not_imported_until_a_device_is_added():
    code = "import sys, hailo_lab.hardware as h; h.Bench().create_simulated_copy(); sys.exit('gpiozero' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_restored_state_reaches_the_gpiozero_objects(bench):
    bench.restore_state({"devices": ACTIVE_OUTPUTS | ACTIVE_INPUTS})
    assert bench.state()["devices"] == ACTIVE_OUTPUTS | ACTIVE_INPUTS
    devices = bench.devices
    assert (devices["winch"].pin.state, devices["belt"].value, devices["arm"].angle) == (0, -0.5, 45)
    assert (devices["hatch"].is_pressed, devices["pir"].motion_detected) == (True, True)
    assert (devices["sonar"].distance, devices["soil"].value, devices["soil"].raw_value) == (0.25, 0.3, 307)


@pytest.mark.parametrize("values", [{"lamp": 101}, {"lamp": True}, {"horn": 2}, {"sonar": 5}, {"crane": 1}])
def test_invalid_state_changes_nothing(bench, values):
    before = bench.state()
    with pytest.raises(InputError, match=next(iter(values))):
        bench.restore_state({"servo": 10, "devices": {"winch": True, **values}})
    assert bench.state() == before


def test_simulated_copy_shares_no_state_and_starts_no_thread(bench):
    bench.restore_state({"devices": ACTIVE_OUTPUTS})
    threads = set(threading.enumerate())
    copy = bench.create_simulated_copy()
    assert set(threading.enumerate()) <= threads
    assert copy.state()["devices"]["winch"] is False
    before = bench.state()
    copy.restore_state({"devices": ACTIVE_INPUTS | INACTIVE_OUTPUTS})
    assert bench.state() == before
    bench.add_device("fan", gz.LED, 22)
    copy.copy_devices(bench)
    assert list(copy.devices) == list(bench.devices)


@pytest.mark.parametrize("device_class", [gz.Button, gz.InputDevice, gz.MotionSensor, gz.LineSensor])
@pytest.mark.parametrize("options", [{"pull_up": True}, {"pull_up": False}, {"pull_up": None, "active_state": False}])
def test_digital_input_is_active_at_1_with_any_pull(device_class, options):
    bench = Bench.simulated()
    device = bench.add_device("hatch", device_class, 4, **options)
    states = [device.is_active]
    for value in (1, 0):
        bench.simulate_input("hatch", value)
        states.append(device.is_active)
    assert states == [False, True, False]


def test_simulated_inputs_fire_gpiozero_callbacks(bench):
    events, held = [], threading.Event()
    bench.devices["hatch"].hold_time = 0.01
    bench.devices["hatch"].when_held = held.set
    bench.devices["hatch"].when_pressed = lambda: events.append("pressed")
    bench.devices["pir"].when_motion = lambda: events.append("motion")
    bench.devices["sonar"].when_in_range = lambda: events.append("near")
    for name, value in ACTIVE_INPUTS.items():
        bench.simulate_input(name, value)
    assert events == ["pressed", "motion", "near"]
    assert held.wait(10)


def test_subscribers_see_each_direct_command_and_input_change(bench):
    states, devices = [], bench.devices
    bench.add_subscriber(lambda: states.append(bench.state()["devices"]))
    devices["winch"].on()
    devices["lamp"].value = 0.4
    devices["belt"].backward(0.5)
    devices["arm"].angle = 45
    for name, value in ACTIVE_INPUTS.items():
        bench.simulate_input(name, value)
    names = ["winch", "lamp", "belt", "arm", *ACTIVE_INPUTS]
    expected = ACTIVE_OUTPUTS | ACTIVE_INPUTS
    assert [state[name] for name, state in zip(names, states, strict=True)] == [expected[name] for name in names]


@pytest.mark.parametrize(
    ("name", "device_class", "args", "message"),
    [
        ("Winch", gz.LED, [22], "already a device named 'winch'"),
        ("servo", gz.Servo, [22], "built-in"),
        ("{x}", gz.LED, [22], "Invalid device name"),
        ("fan", gz.LED, ["BOARD16"], "GPIO23 is in use by 'winch'"),
        ("fan", gz.Motor, [22, 27], "GPIO27 is in use by 'sonar'"),
        ("fan", gz.LED, [21], "GPIO21 is in use by 'soil'"),
        ("fan", gz.LED, [10], "GPIO10 is in use by the LED strip"),
        ("fan", gz.LED, [18], "GPIO18 is in use by the built-in servo"),
        ("fan", gz.MCP3008, [1], "clock_pin=21, mosi_pin=20, miso_pin=16, select_pin=26"),
        ("fan", gz.LED, [99], "99 is not a valid pin"),
        ("fan", gz.LED, [], "No pin given"),
        ("fan", gz.RGBLED, [1, 3, 22], "RGBLED is not a supported class"),
        ("fan", "os.system", [], "'os.system' is not a supported class"),
    ],
)
def test_invalid_device_is_named_and_changes_nothing(bench, name, device_class, args, message):
    before = bench.state()
    with pytest.raises(InputError, match=message):
        bench.add_device(name, device_class, *args)
    assert bench.state() == before
    bench.add_device("fan", gz.LED, 22)


def test_adc_channels_share_pins_and_have_separate_values(bench):
    light = bench.add_device("light", gz.MCP3008, 1, **ADC_PINS)
    bench.simulate_input("light", 1)
    assert (light.value, bench.devices["soil"].value) == (1, 0)


def test_stop_ends_every_output_and_outputs_work_afterwards(bench):
    bench.restore_state({"led": {"on": True}, "devices": ACTIVE_OUTPUTS | ACTIVE_INPUTS})
    bench.devices["horn"].beep(0.001, 0.001)
    bench.devices["winch"].source = bench.devices["hatch"]
    threads = [bench.devices["horn"]._blink_thread, bench.devices["winch"]._source_thread]
    bench.stop_outputs()
    for thread in threads:
        thread.join(10)
    assert bench.state()["devices"] == INACTIVE_OUTPUTS | ACTIVE_INPUTS
    assert not bench.led.on
    bench.restore_state({"devices": ACTIVE_OUTPUTS})
    assert bench.state()["devices"] == ACTIVE_OUTPUTS | ACTIVE_INPUTS
    assert bench.devices["belt"].enable_device.is_active


def test_failing_output_does_not_prevent_the_others_from_stopping(bench, monkeypatch):
    def fail_write(state):
        raise OSError("bus error")

    bench.restore_state({"led": {"on": True}, "devices": ACTIVE_OUTPUTS})
    monkeypatch.setattr(bench.devices["winch"].pin, "_set_state", fail_write)
    with pytest.raises(HardwareError, match="Cannot stop 'winch': bus error"):
        bench.stop_outputs()
    assert INACTIVE_OUTPUTS.items() - bench.state()["devices"].items() == {("winch", False)}
    assert not bench.led.on


def test_real_inputs_notify_subscribers_and_cannot_be_simulated(pi):
    lab, states = open_real_lab(), []
    button, plain_input = lab.add_device("hatch", gz.Button, 4), lab.add_device("float", gz.InputDevice, 5)
    lab.bench.add_subscriber(lambda: states.append(lab.bench.state()["devices"]))
    button.pin.drive_low()
    assert states[0] == {"hatch": True, "float": False}
    plain_input.pin.drive_high()
    wait_until(lambda: states[-1]["float"])
    with pytest.raises(InputError, match="real input"):
        lab.simulate_input("hatch", 0)


@pytest.mark.filterwarnings("ignore")
def test_disconnected_distance_sensor_blocks_nothing(pi):
    lab = open_real_lab()
    lab.add_device("sonar", gz.DistanceSensor, 17, 27)
    assert lab.bench.state()["devices"] == {"sonar": None}
    assert "check its wiring" in lab.tools.call("read_sonar")["error"]


def test_real_adc_opens_on_the_suggested_pins(pi):
    lab = open_real_lab()
    for channel, name in enumerate(["soil", "light"]):
        lab.add_device(name, gz.MCP3008, channel, **ADC_PINS)
    assert lab.tools.call("read_light")["result"] == pytest.approx(0, abs=0.1)


def test_rerun_cell_keeps_an_identical_real_device_and_replaces_an_edited_one(pi):
    winch = open_real_lab().add_device("winch", gz.LED, 23)
    assert open_real_lab().add_device("winch", gz.LED, 23) is winch
    lab = open_real_lab()
    lab.add_device("hoist", gz.PWMLED, 23)
    assert winch.closed
    assert list(lab.devices) == ["hoist"]
    with pytest.raises(InputError, match="in use by 'hoist'"):
        lab.add_device("winch", gz.LED, 23)


def test_emergency_stop_ends_the_pulses_of_the_built_in_servo(pi):
    lab = open_real_lab()
    lab.servo.move_to(30)
    lab.emergency_stop()
    assert pi.pulse_ns == 0
    lab.servo.move_to(0)
    assert pi.pulse_ns == 1_500_000
    lab.close()
    lab.emergency_stop()
    assert pi.pulse_ns == 0


def test_close_switches_a_real_output_off_and_releases_its_pin(pi):
    with open_real_lab(devices={"winch": {"class": "LED", "pin": 23}}) as lab:
        pin = lab.devices["winch"].pin
        lab.tools.call("set_winch", {"on": True})
        assert pin.state == 1
    assert (pin.state, pin.function, lab.bench.state()["devices"]) == (0, "input", {"winch": False})


_SIGNAL_SCRIPT = """
import signal, sys, pytest, gpiozero
from gpiozero.pins.mock import MockFactory
from fake_pi import FakePi
from hailo_lab.hardware import open_bench
from hailo_lab.runtime.shutdown import Cleanup
from hailo_lab.settings import Settings
FakePi(sys.argv[1]).install(pytest.MonkeyPatch())
signal.signal(signal.SIGINT, signal.default_int_handler)
gpiozero.Device.pin_factory = MockFactory()
winch = open_bench(Settings(hardware="real")).add_device("winch", gpiozero.LED, 23)
winch.pin._set_state = lambda state: print(state, flush=True)
winch.on()
Cleanup(lambda: print('tool_cleanup', flush=True))
signal.raise_signal(int(sys.argv[2]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_switches_a_real_output_off_before_other_cleanup(pi, signal_number):
    command = [sys.executable, "-c", _SIGNAL_SCRIPT, pi.root, str(signal_number.value)]
    process = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert process.stdout.split()[:3] == ["True", "False", "tool_cleanup"], process.stderr
