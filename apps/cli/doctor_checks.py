"""The checks of `doctor`. None loads a model, downloads a file or drives a device."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Literal, NamedTuple

from hailo_lab import hailo_device
from hailo_lab.backends import get_model_name, split_model_name, validate_model_name
from hailo_lab.errors import HardwareError, InputError, LabError, ModelError
from hailo_lab.hardware import board
from hailo_lab.hardware.pwm import compute_limit_pulses_us
from hailo_lab.runtime import hefs
from hailo_lab.settings import Settings
from hailo_lab.voice.devices import get_device_name


class Finding(NamedTuple):
    """One line of the report. A failure has status "FIX" if the settings require the component, else "note"."""

    status: Literal["ok", "note", "FIX"]
    name: str
    text: str


def run_check(name: str, describe: Callable[[], str], is_required: bool = True) -> Finding:
    """Return a Finding with the result of `describe()`, or with the message of the error that it raises."""
    try:
        return Finding("ok", name, describe())
    except Exception as error:  # noqa: BLE001  A driver can raise anything, and the other checks must still run.
        text = str(error) if isinstance(error, LabError | OSError) else f"{type(error).__name__}: {error}"
        return Finding("FIX" if is_required else "note", name, text)


def run_checks(settings: Settings) -> Iterator[Finding]:
    """Yield a Finding for each component. Only the model server in `settings` is contacted."""
    backend, target = split_model_name(get_model_name(settings))
    machine = ", ".join(filter(None, [board.read_board_model(), platform.platform()]))
    yield Finding("ok", "System", f"hailo-lab {version('hailo-lab')}, Python {platform.python_version()}, {machine}")
    yield run_check("Cache", lambda: _check_cache(settings), is_required=backend == "embedded")
    yield run_check("Model", lambda: _check_model(settings, backend, target))
    servers = [name for name in ("ollama", "hailo-ollama") if shutil.which(name)]
    server_summary = (
        f"Installed: {', '.join(servers)}." if servers else "Neither ollama nor hailo-ollama is installed here."
    )
    yield Finding("ok" if servers else "note", "Servers", f"{server_summary} To check one, add `--model NAME`.")

    uses_hailo = backend == "hailo"
    yield run_check("Hailo device", _check_hailo_device, uses_hailo)
    yield run_check("Hailo runtime", _check_hailo_runtime, uses_hailo)
    if uses_hailo or hailo_device.device_present():
        yield run_check("HEFs", lambda: _check_hefs(target if uses_hailo else "", settings), uses_hailo)

    uses_real_hardware = settings.hardware == "real"
    if board.read_board_model():
        yield run_check("Pi libraries", _check_pi_libraries, uses_real_hardware)
        # Groups are only one way to get access to the device files. The SPI and PWM checks test the access itself.
        yield run_check("Groups", _check_groups, is_required=False)
        yield run_check("SPI (LED)", lambda: _check_spi(settings), uses_real_hardware)
        if re.search("Pi 4|Module 4", board.read_board_model() or ""):
            yield run_check("SPI clock", _check_core_clock, uses_real_hardware)
        yield run_check("PWM (servo)", lambda: _check_pwm(settings), uses_real_hardware)
    else:
        yield Finding("FIX" if uses_real_hardware else "note", "LED and servo", board.NOT_A_PI_MESSAGE)

    yield run_check("Microphone", lambda: get_device_name("input"), is_required=False)
    yield run_check("Loudspeaker", lambda: get_device_name("output"), is_required=False)


def _check_cache(settings: Settings) -> str:
    directory = next(path for path in (settings.cache_dir, *settings.cache_dir.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write in {directory}: {error.strerror}. Set HAILO_LAB_CACHE_DIR.") from None
    return f"{settings.cache_dir}, {shutil.disk_usage(directory).free / 1e9:.1f} GB free"


def _check_model(settings: Settings, backend: str, target: str) -> str:
    validate_model_name(name := get_model_name(settings))
    if backend == "hailo":
        return name
    if backend == "embedded":
        return f"{name}, on llama-cpp-python {version('llama-cpp-python')}. `--exercise` fetches and runs it."
    from hailo_lab.backends.http_client import list_models, match_model

    server_label, models = list_models(backend, settings)
    listing = f"{server_label} has: {', '.join(models) or 'no models'}."
    if match_model(backend, target, models):
        return f"{name}. {listing}"
    if backend == "ollama" and target:
        return f"{name}, which will be pulled on first use. {listing}"
    raise ModelError(f"{listing} Load {target or 'one'} there, or choose one that it has.")


def _check_hailo_device() -> str:
    if not hailo_device.device_present():
        raise HardwareError(
            "No Hailo-10H was found. If one is installed, power off and reseat its ribbon cable; "
            "`lspci` should list it."
        )
    return "Hailo-10H"


def _check_hailo_runtime() -> str:
    runtime = hailo_device.check_runtime()
    if runtime.error_message:
        raise ModelError(runtime.error_message)
    return f"HailoRT {'.'.join(map(str, runtime.version))}"


def _check_hefs(target: str, settings: Settings) -> str:
    name, path, url = hefs.find_hef(target, settings.cache_dir)
    installed = [other for speech in (False, True) for other in hefs.list_hefs(settings.cache_dir, speech=speech)]
    other_names = ", ".join(other for other in installed if other != name)
    location = f"will be downloaded on first use from {url} to {path}" if url else path
    return f"{name} ({location})" + (f"; also {other_names}" if other_names else "")


def _check_pi_libraries() -> str:
    board.import_driver_library("rpi5_ws2812.ws2812")
    board.import_driver_library("rpi_hardware_pwm")
    return ", ".join(f"{name} {version(name)}" for name in ("rpi5-ws2812", "rpi-hardware-pwm"))


def _check_groups() -> str:
    import grp

    user_groups = {group.gr_name for group in grp.getgrall() if group.gr_gid in os.getgroups()}
    if missing_groups := ",".join(name for name in ("spi", "gpio") if name not in user_groups):
        raise HardwareError(
            f"The user is not in {missing_groups}. Run `sudo usermod -aG {missing_groups} $USER`; log in again."
        )
    return "spi, gpio"


def _check_spi(settings: Settings) -> str:
    return f"{settings.led_count} LEDs on {board.find_spi(settings.spi_bus, settings.spi_device, settings.led_count)}"


def _check_core_clock() -> str:
    config_text = (board.ROOT / "boot/firmware/config.txt").read_text(encoding="utf-8", errors="replace")
    if not (setting := re.search(r"^[ \t]*(core_freq_min=5\d\d|force_turbo=1)\b", config_text, re.M)):
        raise HardwareError(
            "A Pi 4's SPI clock follows the core clock, which slows when idle and corrupts the strip's colours. "
            "Add `core_freq_min=500` to /boot/firmware/config.txt, then reboot."
        )
    return setting[1]


def _check_pwm(settings: Settings) -> str:
    chip, channel = board.find_pwm(settings.servo_gpio)
    min_angle_us, max_angle_us = compute_limit_pulses_us(settings)
    return (
        f"GPIO {settings.servo_gpio} on pwmchip{chip}, channel {channel}; {settings.servo_min_angle:g}° is "
        f"{min_angle_us:.0f} µs and {settings.servo_max_angle:g}° is {max_angle_us:.0f} µs"
    )
