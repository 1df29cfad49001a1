"""Read-only discovery of a Raspberry Pi's SPI and PWM devices."""

import importlib
import os
import shutil
import subprocess
from pathlib import Path
from types import ModuleType

from hailo_lab.errors import HardwareError

ROOT = Path("/")
NOT_A_PI_MESSAGE = "Real hardware needs a Raspberry Pi, and this computer is not one. Set `hardware` to simulator."

# GPIO -> channel, by the suffix of the PWM block's device name. Chip numbers change with the kernel and the overlays,
# and a Pi 5 has a second block, 1f0009c000.pwm, that drives the fan.
_PWM_CHANNELS = {
    "1f00098000.pwm": {12: 0, 13: 1, 18: 2, 19: 3},  # Pi 5
    "20c000.pwm": {12: 0, 13: 1, 18: 0, 19: 1},  # Pi 4 and earlier
}
# A frame is a run of zero bytes, then one byte for each of an LED's 24 bits.
_PREAMBLE_BYTES, _BYTES_PER_LED = 42, 24


def read_board_model() -> str | None:
    """Return the board's model name, or None if it is not a Raspberry Pi."""
    path = ROOT / "proc/device-tree/model"
    name = path.read_text(encoding="utf-8").rstrip("\0") if path.exists() else ""
    return name if "Raspberry Pi" in name else None


def import_driver_library(name: str) -> ModuleType:
    """Import one of the driver libraries of the `pi` extra."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise HardwareError(
            f"The Pi's driver libraries are not installed ({error}). Run `make install-pi`, or install the `pi` extra."
        ) from error


def find_spi(bus: int, device: int, led_count: int) -> Path:
    """Return the SPI device file. Raise unless it is writable and one transfer fits a frame of `led_count` LEDs."""
    path = ROOT / f"dev/spidev{bus}.{device}"
    if not path.exists():
        other_devices = ", ".join(sorted(other.name for other in path.parent.glob("spidev*")))
        raise _make_missing_device_error(
            f"{path} does not exist. Enable SPI with `sudo raspi-config nonint do_spi 0`, then reboot."
            + (
                f" If the strip is on another bus ({other_devices}), set spi_bus and spi_device."
                if other_devices
                else ""
            )
        )
    _require_access(path, "spi")
    bufsiz_path = ROOT / "sys/module/spidev/parameters/bufsiz"
    buffer_size = int(bufsiz_path.read_text()) if bufsiz_path.exists() else 4096
    if (frame_size := _PREAMBLE_BYTES + _BYTES_PER_LED * led_count) > buffer_size:
        max_led_count = (buffer_size - _PREAMBLE_BYTES) // _BYTES_PER_LED
        raise HardwareError(
            f"led_count={led_count} needs {frame_size} bytes in one SPI transfer, but the kernel's buffer has "
            f"{buffer_size}. Append `spidev.bufsiz={max(frame_size, 65536)}` to the line in "
            f"/boot/firmware/cmdline.txt and reboot, or set led_count to {max_led_count} or less."
        )
    return path


def find_pwm(gpio: int) -> tuple[int, int]:
    """Return the numbers of the PWM chip and channel that drive `gpio`."""
    overlay = "dtoverlay=pwm-2chan" + (",pin=12,func=4,pin2=13,func2=4" if gpio in (12, 13) else "")
    fix = f"Put `{overlay}` at the end of /boot/firmware/config.txt, replacing any other pwm overlay, then reboot."
    for chip in (ROOT / "sys/class/pwm").glob("pwmchip*"):
        for suffix, channels in _PWM_CHANNELS.items():
            if (chip / "device").resolve().name.endswith(suffix):
                if gpio not in channels:
                    raise HardwareError(f"GPIO {gpio} has no hardware PWM. Set servo_gpio to 12, 13, 18 or 19.")
                _require_access(chip / "export", "gpio")
                if not _is_routed_to_pwm(gpio):
                    raise HardwareError(f"GPIO {gpio} is not connected to the PWM chip (`pinctrl get {gpio}`). {fix}")
                return int(chip.name.removeprefix("pwmchip")), channels[gpio]
    raise _make_missing_device_error(f"The header's PWM chip is not enabled. {fix}")


def _is_routed_to_pwm(gpio: int) -> bool:
    """Return False if pinctrl reports another function for `gpio`. PWM writes would then succeed with no effect."""
    if not (pinctrl := shutil.which("pinctrl")):
        return True
    output = subprocess.run([pinctrl, "get", str(gpio)], capture_output=True, text=True).stdout
    return f"GPIO{gpio} = " not in output or "PWM" in output


def _require_access(path: Path, group: str) -> None:
    if not os.access(path, os.W_OK):
        raise HardwareError(
            f"You may not write to {path}. Run `sudo usermod -aG {group} $USER`, then log out and in again."
        )


def _make_missing_device_error(message: str) -> HardwareError:
    return HardwareError(message if read_board_model() else NOT_A_PI_MESSAGE)
