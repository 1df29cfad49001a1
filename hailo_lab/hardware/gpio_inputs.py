"""gpiozero inputs. A simulated one changes at once, and has no sampling thread."""

from typing import Any

import gpiozero
from gpiozero.mixins import GPIOQueue, HoldThread
from gpiozero.threads import GPIOThread

from hailo_lab.hardware.gpio_device import DeviceDefinition, GpioDevice, Kind, Value, round_value

POLL_INTERVAL = 0.05


class InputMixin:
    """Reports each edge or sample, and leaves callbacks such as `when_pressed` to the user."""

    _adapter: "GpioInput | None" = None

    def _fire_events(self, ticks: float, new_active: bool) -> None:
        if self._adapter:
            self._adapter.notify_if_changed()
        super()._fire_events(ticks, new_active)  # type: ignore[misc]


class SimulatedSensorMixin(InputMixin):
    """Replaces the samples of a smoothed or analog input with `_level`, from 0 to 1."""

    _level = 0.0

    @property
    def value(self) -> float:
        return self._level

    def _read(self) -> int:
        return round(self._level * int(2 ** getattr(self, "bits", 1) - 1))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, GPIOQueue):
            value.start = value.full.set  # The sampling thread never starts, and no reader waits for it.
        super().__setattr__(name, value)


class GpioInput(GpioDevice):
    """A button, other digital input, motion sensor, distance sensor or ADC channel."""

    is_input = True

    def __init__(self, definition: DeviceDefinition, kind: Kind, device: Any, pins: tuple[str, ...], is_real: bool):
        super().__init__(definition, kind, device, pins, is_real)
        self._poll_thread = None
        device._adapter = self
        if not is_real:
            if isinstance(device, gpiozero.HoldMixin):  # The thread polls, so it is stopped until the first press.
                device._hold_thread.stopping.set()
                device._hold_thread.holding.set()
                device._hold_thread.join()
            self._write_value(device.max_distance if kind == "distance" else 0)
        elif not isinstance(device, gpiozero.EventsMixin):
            self._poll_thread = GPIOThread(self._poll_value)
            self._poll_thread.start()

    @property
    def limits(self) -> tuple[float, float] | None:
        if self.kind == "analog_input":
            return 0, 1
        return (0, self.device.max_distance) if self.kind == "distance" else None

    def close(self) -> None:
        self.device._adapter = None
        if self._poll_thread:
            self._poll_thread.stop()
        super().close()

    def _poll_value(self) -> None:
        while self._poll_thread and not self._poll_thread.stopping.wait(POLL_INTERVAL) and not self.device.closed:
            self.notify_if_changed()

    def _read_value(self) -> Value:
        device = self.device
        # gpiozero would block until the queue is full, which never happens if the sensor is disconnected.
        if isinstance(device, gpiozero.SmoothedInputDevice) and not (device.partial or device._queue.full.is_set()):
            return None
        if self.kind == "distance":
            return round_value(device.distance)
        return round_value(device.value) if self.kind == "analog_input" else bool(device.is_active)

    def _write_value(self, value: Any) -> None:
        device = self.device
        if isinstance(device, SimulatedSensorMixin):
            device._level = value / self.limits[1] if self.limits else int(value)
            if isinstance(device, gpiozero.EventsMixin):
                device._fire_events(self.device.pin_factory.ticks(), self.device.is_active)
        else:
            if value and isinstance(device, gpiozero.HoldMixin) and not device._hold_thread.is_alive():
                device._hold_thread = HoldThread(device)
            drive_pin = device.pin.drive_high if bool(value) == device._active_state else device.pin.drive_low
            drive_pin()
        self.notify_if_changed()
