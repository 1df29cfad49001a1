"""The state and validation of the LED strip and the servo, for both real and simulated hardware."""

import math
import numbers
import reprlib
import threading
from collections.abc import Callable
from contextlib import suppress

from hailo_lab.errors import InputError
from hailo_lab.hardware.colors import Rgb, convert_to_rgb, normalize_color
from hailo_lab.runtime.call_scope import CallScope, current_scope


class Led:
    """An RGB strip of `count` LEDs that all show one color. It starts off, white, at intensity 100."""

    def __init__(self, count: int = 8, on_change: Callable[[], None] = lambda: None) -> None:
        self.count = count
        self.write_output: Callable[[Rgb], None] = lambda rgb: None  # A real bench connects its driver here.
        self._on_change = on_change
        self._lock = threading.RLock()
        self._state: tuple[bool, str, float] = (False, "white", 100)
        self._switched_on_by: CallScope | None = None

    @property
    def on(self) -> bool:
        """Whether the strip is switched on."""
        return self._state[0]

    @property
    def color(self) -> str:
        """The color's name, or its hex code if it has no name. It is kept while the strip is off."""
        return self._state[1]

    @property
    def intensity(self) -> float:
        """The brightness, 0-100. It is kept while the strip is off."""
        return self._state[2]

    @property
    def rgb(self) -> Rgb:
        """The red, green and blue components of `color` at full intensity."""
        return convert_to_rgb(self.color)

    def set(self, on: bool | None = None, color: str | None = None, intensity: float | None = None) -> None:
        """Switch the strip `on` or off, and set its `color` (a CSS name or hex code) and `intensity` (0-100).

        An argument of None keeps the current value. An invalid argument raises `InputError` and changes nothing.
        """
        if on not in (None, True, False):
            raise InputError(f"on must be True or False, not {reprlib.repr(on)}.")
        if scope := current_scope.get():
            scope.rollbacks.add(self._roll_back)
        with self._lock:
            if refuse_abandoned_call("LED", is_reported=on is None or bool(on) or self.on):
                return
            # If a second caller also switches the strip on, the first call can no longer roll it back.
            switched_on_by = self._switched_on_by
            if on and scope is not switched_on_by:
                switched_on_by = None if self.on else scope
            on = self.on if on is None else bool(on)
            color = self.color if color is None else normalize_color(color)
            intensity = self.intensity if intensity is None else normalize_number("The intensity", intensity)
            if not 0 <= intensity <= 100:
                raise InputError(f"The intensity must be from 0 to 100, not {reprlib.repr(intensity)}.")
            red, green, blue = (round(channel * intensity / 100) if on else 0 for channel in convert_to_rgb(color))
            self.write_output((red, green, blue))
            self._state, self._switched_on_by = (on, color, intensity), switched_on_by
        self._on_change()

    def _roll_back(self, scope: CallScope) -> str | None:
        with self._lock:
            if not self.on or self._switched_on_by is not scope:
                return None
            self.set(on=False)
        return "The LED, which it had switched on, was switched off."

    def __repr__(self) -> str:
        return "Led(on={}, color={!r}, intensity={})".format(*self._state)


class Servo:
    """A servo that moves within `limits`. Angles are in degrees from the center, and right is positive."""

    def __init__(self, limits: tuple[float, float] = (-90, 90), on_change: Callable[[], None] = lambda: None) -> None:
        self.limits = normalize_number("limits[0]", limits[0]), normalize_number("limits[1]", limits[1])
        if self.limits[0] > self.limits[1]:
            raise InputError(f"limits must be (minimum, maximum); got {self.limits}.")
        self.write_output: Callable[[float], None] = lambda angle: None  # A real bench connects its driver here.
        self.stop_output: Callable[[], None] = lambda: None
        self._on_change = on_change
        self._lock = threading.RLock()
        self._angle = self._clamp_angle(0)

    @property
    def angle(self) -> float:
        """The last commanded angle, since a servo has no position feedback. It starts at 0, clamped to `limits`."""
        return self._angle

    def move_to(self, angle: float) -> float:
        """Move to `angle`, clamped to `limits`. Return the resulting angle."""
        return self._apply_move(angle, is_relative=False)

    def move_by(self, angle: float) -> float:
        """Move right by `angle`, or left if it is negative, clamped to `limits`. Return the resulting angle."""
        return self._apply_move(angle, is_relative=True)

    def stop_pulses(self) -> None:
        """Stop driving the servo until the next move. `angle` keeps its value."""
        with self._lock:
            self.stop_output()

    def _apply_move(self, angle: float, is_relative: bool) -> float:
        angle = normalize_number("The angle", angle)
        with self._lock:
            if refuse_abandoned_call("servo"):
                return self._angle
            new_angle = self._clamp_angle(normalize_number("The angle", self._angle + angle) if is_relative else angle)
            self.write_output(new_angle)
            self._angle = new_angle
        self._on_change()
        return new_angle

    def _clamp_angle(self, angle: float) -> float:
        return min(max(angle, self.limits[0]), self.limits[1])

    def __repr__(self) -> str:
        return f"Servo(angle={self.angle}, limits={self.limits})"


def refuse_abandoned_call(device_name: str, is_reported: bool = True) -> bool:
    """Return whether the caller is an abandoned or stopped call. Raising would skip its cleanup of other devices."""
    scope = current_scope.get()
    if scope is None or not (scope.is_abandoned or scope.is_stopped()):
        return False
    if is_reported:
        scope.refused_devices.add(device_name)
    return True


def normalize_number(label: str, value: float, digit_count: int = 2) -> float:
    """Round `value` to `digit_count` decimals, so that small steps sum exactly. Return an int if it is integral."""
    with suppress(OverflowError):
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
            rounded = round(float(value), digit_count)
            return int(rounded) if rounded.is_integer() else rounded
    raise InputError(f"{label} must be a finite number, not {reprlib.repr(value)}.")
