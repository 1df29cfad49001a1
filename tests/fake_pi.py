"""A Raspberry Pi's device files in a temporary directory, for the real rpi5-ws2812 and rpi-hardware-pwm libraries."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from hailo_lab.hardware import board, lifecycle

PI_5_PWM_DEVICE, FAN_PWM_DEVICE, PI_4_PWM_DEVICE = "1f00098000.pwm", "1f0009c000.pwm", "fe20c000.pwm"


class FakePi:
    """`chips` maps a pwmchip number to its device. Driver output is logged to files, so it survives the process."""

    def __init__(self, root, chips=None, model="Raspberry Pi 5 Model B Rev 1.0"):
        self.root = Path(root)
        self.spi_error = self.pwm_error = None
        for name in ("dev/spidev0.0", "spi.log", "pwm.log"):
            self.write_file(name, "")
        self.write_file("proc/device-tree/model", model + "\0")
        self.write_file("sys/module/spidev/parameters/bufsiz", "4096\n")
        for number, device in ({0: PI_5_PWM_DEVICE, 1: FAN_PWM_DEVICE} if chips is None else chips).items():
            self.write_file(f"sys/devices/platform/{device}/uevent", "")
            link = self.write_file(f"sys/class/pwm/pwmchip{number}/export", "").with_name("device")
            link.unlink(missing_ok=True)
            link.symlink_to(self.root / "sys/devices/platform" / device)

    def write_file(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    @property
    def frames(self):
        """The bytes of each SPI transfer."""
        return [bytes.fromhex(line) for line in (self.root / "spi.log").read_text().split()]

    @property
    def writes(self):
        """Each write under /sys/class/pwm, as (path, number)."""
        return [(path, int(value)) for path, value in map(str.split, (self.root / "pwm.log").read_text().splitlines())]

    @property
    def pulse_ns(self):
        """The output pulse width, or 0 if the channel is disabled."""
        last_values = {Path(path).name: value for path, value in self.writes}
        return last_values.get("enable", 0) and last_values["duty_cycle"]

    def _append_log(self, name, line):
        with (self.root / name).open("a") as file:
            print(line, file=file)

    def install(self, monkeypatch):
        pwm = pytest.importorskip("rpi_hardware_pwm", reason="the pi extra is not installed")
        ws2812 = pytest.importorskip("rpi5_ws2812.ws2812", reason="the pi extra is not installed")
        pi = self

        class SpiDev(SimpleNamespace):
            def open(self, bus, device):
                pi.opened_spi_device = bus, device

            def writebytes2(self, data):
                if pi.spi_error:
                    raise pi.spi_error
                pi._append_log("spi.log", bytes(data).hex())

        class HardwarePWM(pwm.HardwarePWM):
            def __setattr__(self, name, value):
                super().__setattr__(name, f"{pi.root}{value}" if name == "chippath" else value)

            def echo(self, message, file):
                """Emulate the kernel: export a channel, and reject a duty cycle longer than the period."""
                path = Path(file)
                if pi.pwm_error:
                    raise pi.pwm_error
                if path.name == "duty_cycle" and message > int(path.with_name("period").read_text()):
                    raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
                super().echo(message, file)
                pi._append_log("pwm.log", f"{path.relative_to(pi.root / 'sys/class/pwm')} {message}")
                if path.name == "export":
                    for control in ("period", "duty_cycle", "enable"):
                        pi.write_file(path.with_name(f"pwm{message}") / control, "0\n")

        monkeypatch.setattr(ws2812, "SpiDev", SpiDev)
        monkeypatch.setattr(pwm, "HardwarePWM", HardwarePWM)
        monkeypatch.setattr(board, "ROOT", self.root)
        monkeypatch.setattr(lifecycle, "_real_bench", None)
        monkeypatch.setenv("PATH", str(self.root / "bin"))
        return self

    def set_pinctrl_output(self, line):
        self.write_file("bin/pinctrl", f"#!{sys.executable}\nprint({line!r})").chmod(0o755)


def encode_frame(red, green, blue, count=8):
    """Encode a WS2812 frame at 6.5 MHz: a reset preamble, then green, red and blue with one byte for each bit."""
    bits = f"{green:08b}{red:08b}{blue:08b}"
    return bytes(42) + bytes(0xFC if bit == "1" else 0xC0 for bit in bits) * count
