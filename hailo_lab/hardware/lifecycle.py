"""Opens the simulated or the real bench, and switches real devices off when the process exits."""

import threading
from contextlib import ExitStack, closing, suppress
from types import MappingProxyType
from typing import Any

from hailo_lab.errors import HardwareError
from hailo_lab.hardware.bench import Bench, run_device_steps
from hailo_lab.hardware.gpio_device import GpioDevice
from hailo_lab.hardware.pwm import PwmServo
from hailo_lab.hardware.spi import SpiStrip
from hailo_lab.runtime.shutdown import Cleanup
from hailo_lab.settings import Settings

_lock = threading.RLock()
_real_bench: "RealBench | None" = None


def open_bench(settings: Settings) -> Bench:
    """Return a new simulated bench, or a reference to the process's one real bench, as `settings.hardware` selects.

    Different device settings shut down the previous real bench, so that a notebook cell can be edited and rerun.
    """
    bench = _open_real_bench(settings) if settings.hardware == "real" else Bench.simulated(settings)
    with ExitStack() as stack:
        stack.callback(bench.close)
        for name, declaration in settings.devices.items():
            kwargs = dict(declaration)
            bench.add_device(name, kwargs.pop("class"), **kwargs)
        stack.pop_all()
    return bench


def _open_real_bench(settings: Settings) -> "RealBench":
    global _real_bench
    with _lock:
        if _real_bench and _real_bench.device_settings != _select_device_settings(settings):
            _real_bench.shut_down()
        if _real_bench and _real_bench.reference_count:
            _real_bench.add_reference()
        else:
            _real_bench = RealBench(settings)
        return _real_bench


class RealBench(Bench):
    """The devices on a Pi's GPIO header. Opening them leaves the strip off and sends no servo pulse."""

    is_real = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        with ExitStack() as stack:
            self.led.write_output = stack.enter_context(closing(SpiStrip(settings))).write_color
            servo_driver = PwmServo(settings)
            self.servo.write_output, self.servo.stop_output = servo_driver.write_angle, servo_driver.stop_pulses
            stack.callback(self.led.set, on=False)
            stack.callback(servo_driver.close)
            self._drivers = stack.pop_all()
        self.device_settings = _select_device_settings(settings)
        self.reference_count = 1
        # The strip keeps its color and the kernel keeps pulsing the servo after the process has ended.
        self._cleanup = Cleanup(_shut_down_real_bench)
        self._urgent_cleanup = Cleanup(self._stop_added_outputs, is_urgent=True)

    def add_reference(self) -> None:
        """Count a new Lab. It may add the existing devices again, or replace them, as a rerun notebook cell does."""
        self.reference_count += 1
        self._replaceable_names = set(self.gpio_devices)

    def attach_device(self, device: GpioDevice) -> GpioDevice:
        from hailo_lab.hardware.gpio_factory import create_real_device

        with _lock:
            if not self.reference_count:
                raise HardwareError(f"Cannot add {device.name!r}: the hardware has been closed. Create a new Lab.")
            self._replaceable_names.discard(device.name)
            existing = self.gpio_devices.get(device.name)
            if existing and existing.definition == device.definition and not existing.device.closed:
                return existing
            for name in self._find_conflicts(device):
                devices = dict(self.gpio_devices)
                replaced_device, self.gpio_devices = devices.pop(name), MappingProxyType(devices)
                self._replaceable_names.discard(name)
                replaced_device.close()
            return super().attach_device(create_real_device(device))

    def stop_outputs(self) -> None:
        if self.reference_count:
            super().stop_outputs()

    def close(self) -> None:
        with _lock:
            if self.reference_count > 1:
                self.reference_count -= 1
            else:
                self.shut_down()

    def shut_down(self) -> None:
        """Stop every output and release the pins, regardless of the reference count."""
        self.reference_count = 0
        self._cleanup.cancel()
        self._urgent_cleanup.cancel()
        devices = self.gpio_devices.values()
        # Closing a device may wait for its threads, so every output is stopped first.
        stop_steps, close_steps = [each.stop_output for each in devices], [each.close for each in devices]
        run_device_steps([*stop_steps, self._drivers.close, *close_steps])


def _select_device_settings(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings if name.startswith(("led_", "spi_", "servo_"))}


def _shut_down_real_bench() -> None:
    if _real_bench:
        with suppress(HardwareError):  # The process is exiting, and every driver has attempted to close.
            _real_bench.shut_down()
