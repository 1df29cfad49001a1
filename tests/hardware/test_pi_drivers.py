import errno
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import fake_pi
import pytest
from fake_pi import FAN_PWM_DEVICE, PI_4_PWM_DEVICE, PI_5_PWM_DEVICE, FakePi, encode_frame

from hailo_lab.errors import HardwareError
from hailo_lab.hardware import lifecycle, open_bench
from hailo_lab.settings import load_settings

OFF_FRAME = encode_frame(0, 0, 0)


@pytest.fixture
def make_pi(tmp_path, monkeypatch):
    yield lambda **options: FakePi(tmp_path, **options).install(monkeypatch)
    lifecycle._shut_down_real_bench()


@pytest.fixture
def pi(make_pi):
    return make_pi()


def open_real_bench(**config):
    return open_bench(load_settings(config, hardware="real"))


def test_opening_leaves_the_strip_off_and_sends_no_pulse(pi):
    assert open_real_bench().is_real
    assert pi.frames == [OFF_FRAME]
    assert pi.writes == [("pwmchip0/export", 2), ("pwmchip0/pwm2/period", 20_000_000), ("pwmchip0/pwm2/duty_cycle", 0)]


def test_spi_frames_encode_color_and_intensity(pi):
    pi.write_file("dev/spidev1.2", "")
    led = open_real_bench(led_count=2, spi_bus=1, spi_device=2).led
    led.set(on=True, color="#800103")
    assert pi.opened_spi_device == (1, 2)
    assert pi.frames[-1].hex() == "00" * 42 + ("c0" * 7 + "fc" + "fc" + "c0" * 7 + "c0" * 6 + "fcfc") * 2
    led.set(color="orange", intensity=20)
    led.set(on=False)
    led.set(on=True)
    assert pi.frames[-3:] == [encode_frame(51, 33, 0, 2), encode_frame(0, 0, 0, 2), encode_frame(51, 33, 0, 2)]


@pytest.mark.parametrize(
    ("config", "angle", "expected_ns"),
    [
        ({}, 0, 1_500_000),
        ({}, 90, 1_000_000),
        ({}, -90, 2_000_000),
        ({}, 500, 1_000_000),
        ({"servo_reverse": True}, 45, 1_750_000),
        ({"servo_min_pulse_us": 500, "servo_max_pulse_us": 2500}, 90, 500_000),
        ({"servo_min_pulse_us": 600, "servo_max_pulse_us": 2500}, 0, 1_550_000),
        ({"servo_min_angle": -135}, -135, 2_250_000),
    ],
)
def test_angles_map_to_pulse_widths(pi, config, angle, expected_ns):
    open_real_bench(**config).servo.move_to(angle)
    assert pi.pulse_ns == expected_ns


@pytest.mark.parametrize("angle", [30, 90])
def test_angle_limits_do_not_rescale_the_pulse(pi, angle):
    assert open_real_bench(servo_min_angle=-30, servo_max_angle=30).servo.move_to(angle) == 30
    assert pi.pulse_ns == 1_333_333


@pytest.mark.parametrize(
    ("chips", "gpio", "channel"),
    [
        ({0: PI_5_PWM_DEVICE, 1: FAN_PWM_DEVICE}, 19, "pwmchip0/pwm3"),
        ({0: "107d517a80.pwm", 2: PI_5_PWM_DEVICE, 6: FAN_PWM_DEVICE}, 19, "pwmchip2/pwm3"),
        ({0: FAN_PWM_DEVICE, 1: PI_5_PWM_DEVICE}, 18, "pwmchip1/pwm2"),
        ({0: PI_5_PWM_DEVICE}, 12, "pwmchip0/pwm0"),
        ({0: PI_5_PWM_DEVICE}, 13, "pwmchip0/pwm1"),
        ({0: PI_4_PWM_DEVICE}, 18, "pwmchip0/pwm0"),
        ({0: PI_4_PWM_DEVICE}, 19, "pwmchip0/pwm1"),
    ],
)
def test_the_pwm_chip_and_channel_are_found_by_device_name(make_pi, chips, gpio, channel):
    pi = make_pi(chips=chips)
    open_real_bench(servo_gpio=gpio).servo.move_to(0)
    assert pi.writes[-2:] == [(f"{channel}/duty_cycle", 1_500_000), (f"{channel}/enable", 1)]
    assert {Path(path).parts[0] for path, _ in pi.writes} == {Path(channel).parts[0]}


@pytest.mark.parametrize(("gpio", "overlay"), [(18, "`dtoverlay=pwm-2chan`"), (12, "pwm-2chan,pin=12,func=4")])
def test_the_fan_pwm_chip_is_never_used(make_pi, gpio, overlay):
    pi = make_pi(chips={0: FAN_PWM_DEVICE})
    with pytest.raises(HardwareError, match=overlay):
        open_real_bench(servo_gpio=gpio)
    assert pi.writes == []


def test_a_pin_that_is_not_routed_is_refused(pi):
    pi.set_pinctrl_output("12: no    pd | -- // GPIO12 = none")
    with pytest.raises(HardwareError, match=r"GPIO 12 is not connected.*pin=12"):
        open_real_bench(servo_gpio=12)
    pi.set_pinctrl_output("18: a3    pd | lo // GPIO18 = PWM0_CHAN2")
    assert open_real_bench().is_real


def test_a_frame_must_fit_one_spi_transfer(pi):
    for count in (169, 200):
        with pytest.raises(HardwareError, match=r"spidev\.bufsiz=65536.*168 or less"):
            open_real_bench(led_count=count)
    assert pi.frames == []
    assert open_real_bench(led_count=168).led.count == 168
    pi.write_file("sys/module/spidev/parameters/bufsiz", "65536\n")
    open_real_bench(led_count=200).led.set(on=True)
    assert pi.frames[-1] == encode_frame(255, 255, 255, 200)


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({"spi_bus": 3}, r"do_spi 0.*spidev0\.0"),
        ({"servo_gpio": 17}, "12, 13, 18 or 19"),
        ({"servo_max_angle": 135, "servo_min_pulse_us": 500, "servo_max_pulse_us": 2500}, "0 to 2500.*safe 400-2600"),
    ],
)
def test_invalid_device_settings_name_the_fix_and_a_retry_succeeds(pi, config, fix):
    with pytest.raises(HardwareError, match=fix):
        open_real_bench(**config)
    assert open_real_bench().is_real


@pytest.mark.parametrize(("file", "group"), [("spidev0.0", "spi"), ("export", "gpio")])
def test_a_permission_error_names_the_group(pi, monkeypatch, file, group):
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != file)
    with pytest.raises(HardwareError, match=f"usermod -aG {group}"):
        open_real_bench()


@pytest.mark.parametrize("library", ["rpi5_ws2812.ws2812", "rpi_hardware_pwm"])
def test_a_missing_library_names_the_extra(pi, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(HardwareError, match="make install-pi"):
        open_real_bench()


def test_real_hardware_never_falls_back_to_the_simulator(make_pi):
    (make_pi(chips={}, model="Some laptop").root / "dev/spidev0.0").unlink()
    with pytest.raises(HardwareError, match="needs a Raspberry Pi"):
        open_real_bench()


def test_a_failed_write_leaves_the_state_unchanged(pi):
    bench = open_real_bench()
    before = bench.state()
    pi.spi_error = pi.pwm_error = OSError(errno.EIO, "Input/output error")
    for change in (lambda: bench.led.set(on=True), lambda: bench.servo.move_to(10)):
        with pytest.raises(HardwareError, match=r"Input/output error.*doctor"):
            change()
    assert bench.state() == before
    pi.pwm_error = None
    bench.servo.move_to(10)
    with pytest.raises(HardwareError):
        bench.close()
    assert pi.pulse_ns == 0


def test_closing_the_last_reference_switches_the_devices_off(pi):
    first, second = open_real_bench(), open_real_bench()
    assert first is second
    first.restore_state({"led": {"on": True}, "servo": 20})
    first.close()
    assert pi.frames[-1] != OFF_FRAME and pi.pulse_ns
    second.close()
    second.close()
    assert (pi.frames[-1], pi.pulse_ns, first.led.on) == (OFF_FRAME, 0, False)
    for change in (lambda: first.led.set(on=True), lambda: first.servo.move_to(0)):
        with pytest.raises(HardwareError, match="closed"):
            change()
    assert open_real_bench() is not first


def test_new_device_settings_replace_the_open_bench(pi):
    old, new = open_real_bench(), open_real_bench(servo_reverse=True)
    new.servo.move_to(90)
    old.close()
    assert pi.pulse_ns == 2_000_000


SCRIPT = """
import select, sys, pytest, fake_pi
from hailo_lab.hardware import open_bench
from hailo_lab.settings import load_settings
fake_pi.FakePi(sys.argv[1]).install(pytest.MonkeyPatch())
open_bench(load_settings({"hardware": "real"})).restore_state({"led": {"on": True}, "servo": 45})
print(flush=True)
# A signal that arrives just before a blocking read is not handled until the read returns.
while not select.select([sys.stdin], [], [], 0.1)[0]:
    pass
"""


@contextmanager
def start_bench_process(pi):
    def reset_signal_handlers():  # A test run in the background inherits some as ignored.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command, tests_directory = [sys.executable, "-c", SCRIPT, pi.root], Path(fake_pi.__file__).parent
    with subprocess.Popen(command, cwd=tests_directory, preexec_fn=reset_signal_handlers, **pipes) as process:
        assert process.stdout.readline(), process.stderr.read()
        assert (pi.frames[-1], pi.pulse_ns) == (encode_frame(255, 255, 255), 1_250_000)
        yield process


@pytest.mark.parametrize("name", ["exit", "SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.slow
def test_the_devices_are_switched_off_when_the_process_exits(pi, name):
    number = getattr(signal, name, 0)
    with start_bench_process(pi) as process:
        process.send_signal(number) if number else process.stdin.close()
        assert process.wait(30) == -number
    assert (pi.frames[-1], pi.pulse_ns) == (OFF_FRAME, 0)


@pytest.mark.slow
def test_a_second_process_is_refused_and_resets_the_devices_after_sigkill(pi):
    with start_bench_process(pi) as process:
        with pytest.raises(HardwareError, match="Another program"):
            open_real_bench()
        assert pi.frames[-1] != OFF_FRAME and pi.pulse_ns
        process.kill()
    open_real_bench()
    assert (pi.frames[-1], pi.pulse_ns) == (OFF_FRAME, 0)
