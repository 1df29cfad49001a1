"""gpiozero outputs. Every write passes through `GpioOutput.guard_write`, including those of the user's own code."""

import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import gpiozero
from gpiozero.threads import GPIOThread

from hailo_lab.errors import HardwareError, InputError
from hailo_lab.hardware.devices import refuse_abandoned_call
from hailo_lab.hardware.gpio_device import DeviceDefinition, GpioDevice, Kind, Value, round_value
from hailo_lab.runtime.call_scope import CallScope, current_scope


class OutputMixin:
    """Intercepts the commands that gpiozero does not send through `OutputDevice._write`."""

    _adapter: "GpioOutput | None" = None

    def __setattr__(self, name: str, value: Any) -> None:
        assign = partial(super().__setattr__, name)
        if isinstance(value, GPIOThread):  # A `blink` or `source` thread belongs to the tool call that started it.
            value.run = partial(contextvars.copy_context().run, value.run)
        if self._adapter and self._adapter.kind == "servo" and name in ("value", "pulse_width"):
            self._adapter.guard_write(assign, value)
        else:
            assign(value)


class GpioOutput(GpioDevice):
    """A digital output, buzzer, PWM output, motor or servo."""

    def __init__(self, definition: DeviceDefinition, kind: Kind, device: Any, pins: tuple[str, ...], is_real: bool):
        super().__init__(definition, kind, device, pins, is_real)
        self._activated_by: CallScope | None = None
        self._pin_devices = list(device) if isinstance(device, gpiozero.CompositeDevice) else [device]
        self._unguarded_writes = [pin_device._write for pin_device in self._pin_devices]
        for pin_device in self._pin_devices:
            pin_device._write = partial(self.guard_write, pin_device._write)
        device._adapter = self

    @property
    def limits(self) -> tuple[float, float] | None:
        if self.kind == "servo":
            return min(self._end_angles), max(self._end_angles)
        return {"pwm_output": (0, 100), "motor": (-100, 100)}.get(self.kind)

    @property
    def _end_angles(self) -> tuple[float, float]:
        return getattr(self.device, "min_angle", -90), getattr(self.device, "max_angle", 90)

    def validate_value(self, value: Any) -> Value:
        if value is None and self.kind == "servo":
            return None
        result = super().validate_value(value)
        has_pwm = any(isinstance(pin_device, gpiozero.PWMOutputDevice) for pin_device in self._pin_devices)
        if self.kind == "motor" and not has_pwm and result not in (-100, 0, 100):
            raise InputError(f"{self.name!r} has pwm=False, so its speed must be -100, 0 or 100; got {result}.")
        return result

    def guard_write(self, write: Callable[[Any], None], value: Any) -> None:
        """Call `write(value)`, unless it would activate the output for an abandoned call or a stopped thread."""
        is_activating = value is not None if self.kind == "servo" else bool(value)
        scope, thread = current_scope.get(), threading.current_thread()
        if scope:
            scope.rollbacks.add(self._roll_back)
        with self._lock:
            if is_activating:
                if refuse_abandoned_call(self.name) or (isinstance(thread, GPIOThread) and thread.stopping.is_set()):
                    return
                # If a second caller also activates the output, the first call can no longer roll it back.
                if scope is not self._activated_by:
                    self._activated_by = None if self.device.is_active else scope
            write(value)
        self.notify_if_changed()

    def stop_output(self) -> None:
        with self._lock:
            if self.device.closed:
                return
            for device in [self.device, *self._pin_devices]:
                for thread in vars(device).values():
                    if isinstance(thread, GPIOThread):
                        thread.stopping.set()
            try:
                self._write_inactive_state()
            except Exception as error:  # Each pin library has its own exception types.
                raise HardwareError(f"Cannot stop {self.name!r}: {error}. Disconnect its power.") from error
            self._activated_by, self._last_value = None, self._read_value()

    def _write_inactive_state(self) -> None:
        if self.kind == "servo":
            self.device.pwm_device.pin.frequency = None
            return
        for pin_device, write in zip(self._pin_devices, self._unguarded_writes, strict=True):
            # gpiozero sets the enable pin of a `Motor` only once, and a phase pin selects only the direction.
            is_control_pin = pin_device is getattr(self.device, "phase_device", None) or (
                isinstance(self.device, gpiozero.Motor) and pin_device is getattr(self.device, "enable_device", None)
            )
            if not is_control_pin:
                write(0)

    def _roll_back(self, scope: CallScope) -> str | None:
        with self._lock:
            if self._activated_by is not scope:
                return None
            was_active = not self.device.closed and self.device.is_active
            self.stop_output()  # This also ends a `blink` that is in its off phase.
        self.on_change()
        return f"The {self.name}, which it had switched on, was switched off." if was_active else None

    def _read_value(self) -> Value:
        value = self.device.value
        if self.kind == "servo":
            start, end = self._end_angles
            return None if value is None else round_value(start + (value + 1) / 2 * (end - start))
        return bool(value) if self.kind in ("digital_output", "buzzer") else round_value(value * 100)

    def _write_value(self, value: Any) -> None:
        if self.kind == "servo":
            start, end = self._end_angles
            self.device.value = None if value is None else 2 * (value - start) / (end - start) - 1
        else:
            self.device.value = value if self.limits is None else value / 100
