"""The interface that the bench, the tools and the drawings use for every gpiozero device."""

import functools
import reprlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hailo_lab.errors import InputError
from hailo_lab.hardware.devices import normalize_number

Kind = Literal[
    "digital_output",
    "buzzer",
    "pwm_output",
    "motor",
    "servo",
    "button",
    "digital_input",
    "motion",
    "distance",
    "analog_input",
]
Value = bool | float | None

_UNITS = {"pwm_output": "%", "motor": "%", "servo": "°", "distance": "m"}


@dataclass(frozen=True)
class DeviceDefinition:
    """The arguments of `add_device`."""

    name: str
    device_class: type
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class GpioDevice:
    """A gpiozero device on a bench.

    Attributes:
        name: The user's name for the device.
        kind: The category that selects its tools and its drawing.
        device: The gpiozero object.
        pins: The names of its pins, such as "GPIO23". Those of an analog input are clock, MOSI, MISO and select.
        unit: The unit of `value`: "%", "°", "m" or "".
        is_simulated_input: Whether `Bench.simulate_input` can drive it.
    """

    is_input = False

    def __init__(self, definition: DeviceDefinition, kind: Kind, device: Any, pins: tuple[str, ...], is_real: bool):
        self.definition, self.name, self.kind, self.device, self.pins = definition, definition.name, kind, device, pins
        self.unit = _UNITS.get(kind, "")
        self.is_simulated_input = self.is_input and not is_real
        self.on_change: Callable[[], None] = lambda: None
        self._lock = threading.RLock()
        self._last_value = self._read_value()

    @property
    def value(self) -> Value:
        """A bool, or a number within `limits`. None for a servo with no pulses, or a sensor with no reading yet."""
        with self._lock:
            return self._last_value if self.device.closed else self._read_value()

    @property
    def limits(self) -> tuple[float, float] | None:
        """The minimum and maximum of `value`, or None if it is a bool."""
        raise NotImplementedError

    def validate_value(self, value: Any) -> Value:
        """Return `value` in normal form. Raise `InputError` if the device cannot have it."""
        if self.limits is None:
            if value not in (0, 1):
                raise InputError(f"The value of {self.name!r} must be 1, 0, True or False; got {reprlib.repr(value)}.")
            return bool(value)
        number = normalize_number(f"The value of {self.name!r}", value, digit_count=4)
        low, high = self.limits
        if not low <= number <= high:
            raise InputError(f"The value of {self.name!r} must be from {low:g} to {high:g}{self.unit}; got {number}.")
        return number

    def set_value(self, value: Any) -> None:
        """Drive an output or a simulated input. An invalid `value` raises `InputError` and changes nothing."""
        self._write_value(self.validate_value(value))

    def stop_output(self) -> None:
        """Put an output in its inactive state, without notifying subscribers or waiting for a thread."""

    def close(self) -> None:
        """Stop the output and release the pins."""
        try:
            self.stop_output()
        finally:
            self.device.close()

    def notify_if_changed(self) -> None:
        """Call `on_change` if `value` differs from its value at the previous call."""
        with self._lock:
            previous_value, self._last_value = self._last_value, self.value
            has_changed = previous_value != self._last_value
        if has_changed:
            self.on_change()

    def _read_value(self) -> Value:
        raise NotImplementedError

    def _write_value(self, value: Any) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} on {', '.join(self.pins)}: {self.value}>"


@functools.cache
def derive_class(device_class: type, mixin: type) -> Any:
    """Return a subclass of `device_class`, with the same name, in which the methods of `mixin` take precedence."""
    return type(device_class)(device_class.__name__, (mixin, device_class), {"__module__": device_class.__module__})


def round_value(value: float) -> float:
    """Remove the floating-point error of a unit conversion."""
    return normalize_number("The device's value", value, digit_count=4)
