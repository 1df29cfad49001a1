"""The LED strip, the servo and the added GPIO devices as one object, with state snapshots and notifications."""

import contextvars
import logging
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from hailo_lab.errors import HardwareError, InputError
from hailo_lab.events import State
from hailo_lab.hardware import pins
from hailo_lab.hardware.devices import Led, Servo
from hailo_lab.hardware.gpio_device import DeviceDefinition, GpioDevice
from hailo_lab.runtime.identifiers import make_identifier
from hailo_lab.settings import Settings

_RESERVED_NAMES = ("led", "servo", "settings")

log = logging.getLogger(__name__)


class Bench:
    """One LED strip (`led`), one servo (`servo`) and any added gpiozero devices. Commands are thread-safe.

    Attributes:
        gpio_devices: A read-only mapping from the name of each added device to its `GpioDevice`.
        stop_count: The number of calls of `stop_outputs`. A tool call is cancelled if this changes while it runs.
    """

    is_real = False

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings = settings or Settings.model_construct()  # Without environment variables.
        self._subscribers: dict[object, Callable[[], object]] = {}
        self._stop_handlers: dict[object, Callable[[], object]] = {}
        self.led = Led(settings.led_count, self._notify_subscribers)
        self.servo = Servo((settings.servo_min_angle, settings.servo_max_angle), self._notify_subscribers)
        # The mapping is replaced on each change, so that other threads can iterate it.
        self.gpio_devices: Mapping[str, GpioDevice] = MappingProxyType({})
        self.stop_count = 0
        self._replaceable_names: set[str] = set()

    @staticmethod
    def simulated(settings: Settings | None = None) -> "Bench":
        """Create a bench with the LED count and servo limits of `settings`. It never drives hardware."""
        return Bench(settings)

    def create_simulated_copy(self, settings: Settings | None = None) -> "Bench":
        """Return a simulated bench with the same devices in their initial state, and these or the same settings."""
        bench = Bench(settings or self._settings)
        bench.copy_devices(self)
        return bench

    def copy_devices(self, source: "Bench") -> None:
        """Add the devices that `source` has gained since this simulated copy of it was created."""
        for name, device in source.gpio_devices.items():
            if name not in self.gpio_devices:
                from hailo_lab.hardware.gpio_factory import create_simulated_device

                self.attach_device(create_simulated_device(device.definition))

    @property
    def devices(self) -> Mapping[str, Any]:
        """A read-only mapping from the name of each added device to its gpiozero object."""
        return MappingProxyType({name: each.device for name, each in self.gpio_devices.items()})

    def add_device(self, name: str, device_class: type | str, /, *args: Any, **kwargs: Any) -> Any:
        """Create and return `device_class(*args, **kwargs)` on this bench's pins. An error changes nothing."""
        return self.attach_device(self.prepare_device(name, device_class, *args, **kwargs)).device

    def prepare_device(self, name: str, device_class: type | str, /, *args: Any, **kwargs: Any) -> GpioDevice:
        """Validate the arguments of `add_device`, and return a simulated device for `attach_device`."""
        from hailo_lab.hardware.gpio_factory import create_simulated_device, resolve_device_class

        if not isinstance(name, str) or not re.fullmatch(r"[^\W_]([\w '-]{0,58}[^\W_])?", name):
            raise InputError(
                f"Invalid device name {reprlib.repr(name)}: expected 1 to 60 letters, digits, spaces, '_', '-' or "
                "apostrophes, with a letter or digit at each end."
            )
        if make_identifier(name) in _RESERVED_NAMES:
            raise InputError(f"The device name {name!r} is in use by a built-in device. Choose another name.")
        device = create_simulated_device(DeviceDefinition(name, resolve_device_class(name, device_class), args, kwargs))
        pins.check_builtin_pins(device, self._settings)
        for other_name, message in self._find_conflicts(device).items():
            if other_name not in self._replaceable_names:
                raise InputError(message)
        return device

    def attach_device(self, device: GpioDevice) -> GpioDevice:
        """Add `device`, the result of `prepare_device`. Return it, or its counterpart on real hardware."""
        device.on_change = self._notify_subscribers
        self.gpio_devices = MappingProxyType({**self.gpio_devices, device.name: device})
        self._notify_subscribers()
        return device

    def get_gpio_device(self, name: str) -> GpioDevice:
        """Return the added device `name`, or raise an `InputError` that lists the names."""
        if not isinstance(name, str) or name not in self.gpio_devices:
            names = ", ".join(self.gpio_devices) or "none"
            raise InputError(f"There is no device named {reprlib.repr(name)}. The added devices are: {names}.")
        return self.gpio_devices[name]

    def simulate_input(self, name: str, value: float) -> None:
        """Set the simulated input `name` to `value`: 1 or 0, a distance in meters, or an ADC level from 0 to 1."""
        if not self.get_gpio_device(name).is_input:
            raise InputError(f"{name!r} is an output, not an input. Set it with its tool or its gpiozero methods.")
        self.restore_state({"devices": {name: value}})

    def state(self) -> State:
        """Return the state as a JSON-compatible dict. It has the key "devices" only if there are added devices."""
        led = self.led
        state: State = {"led": {"on": led.on, "color": led.color, "intensity": led.intensity}}
        state["servo"] = self.servo.angle
        if devices := self.gpio_devices:
            state["devices"] = {name: device.value for name, device in devices.items()}
        return state

    def restore_state(self, state: State) -> None:
        """Apply `state`. Omitted values are kept. If any value is invalid, raise `InputError` and change nothing."""
        values = {self.get_gpio_device(name): value for name, value in state.get("devices", {}).items()}
        for device, value in values.items():
            if device.is_input and self.is_real:
                raise InputError(f"Cannot set {device.name!r}: it is a real input. Set `hardware` to simulator.")
            device.validate_value(value)
        for led, servo in [(Led(), Servo()), (self.led, self.servo)]:  # The first pair only validates `state`.
            if "led" in state:
                led.set(**state["led"])
            if "servo" in state:
                servo.move_to(state["servo"])
        for device, value in values.items():
            device.set_value(value)

    def stop_outputs(self) -> None:
        """Put every output in its inactive state, and cancel the tool calls that are running on this bench.

        If a device fails, the others still stop. A `HardwareError` then names each failure.
        """
        self.stop_count += 1
        # Only the last step notifies subscribers. Its context is empty, since the caller may be a cancelled tool call.
        stop_led = partial(contextvars.Context().run, self.led.set, on=False)
        stop_devices = [device.stop_output for device in self.gpio_devices.values()]
        try:
            run_device_steps([*stop_devices, self.servo.stop_pulses, stop_led])
        except HardwareError:
            self._notify_subscribers()
            raise

    def emergency_stop(self) -> None:
        """Stop every output, and cancel the turns and the automations of every conversation on this bench."""
        # The outputs stop again last, because an automation may have fired before it was cancelled.
        run_device_steps([self.stop_outputs, *self._stop_handlers.copy().values(), self.stop_outputs])

    def add_stop_handler(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call `callback()` on each emergency stop. Return a function that removes it."""
        key = object()
        self._stop_handlers[key] = callback
        return lambda: self._stop_handlers.pop(key, None)

    def add_subscriber(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call `callback()` after each change, on the thread that made it. Return a function that unsubscribes."""
        key = object()
        self._subscribers[key] = callback
        return lambda: self._subscribers.pop(key, None)

    def close(self) -> None:
        """Release this reference to the bench. Added and real outputs stop when the last one is released."""
        if self.gpio_devices:
            self._stop_added_outputs()
            self._notify_subscribers()

    def _stop_added_outputs(self) -> None:
        run_device_steps(device.stop_output for device in self.gpio_devices.values())

    def _find_conflicts(self, device: GpioDevice) -> dict[str, str]:
        """Return an error message for each added device that has the name or a pin of `device`."""
        conflicts = {}
        for name, other in self.gpio_devices.items():
            if make_identifier(name) == make_identifier(device.name):
                conflicts[name] = f"There is already a device named {name!r}. Choose another name, or create a new Lab."
            elif pin := pins.find_conflicting_pin(device, other):
                conflicts[name] = f"Device {device.name!r}: {pin} is in use by {name!r}. Use another pin."
        return conflicts

    def _notify_subscribers(self) -> None:
        for callback in self._subscribers.copy().values():
            try:
                callback()
            except Exception:  # The change has been applied, so it must not be reported as failed.
                log.exception("A bench subscriber raised an exception")

    def __repr__(self) -> str:
        devices = ", ".join(map(repr, [self.led, self.servo, *self.gpio_devices.values()]))
        return f"<{'Real' if self.is_real else 'Simulated'} bench: {devices}>"


def run_device_steps(steps: Iterable[Callable[[], object]]) -> None:
    """Call each of `steps`, even if one raises. Then raise one `HardwareError` with every error message."""
    messages = []
    for step in steps:
        try:
            step()
        except Exception as error:  # noqa: BLE001 - Each pin library has its own exception types.
            messages.append(str(error))
    if messages:
        raise HardwareError(" ".join(dict.fromkeys(messages)))
