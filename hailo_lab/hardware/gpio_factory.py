"""Creates gpiozero devices on mock or real pins. It imports gpiozero, so the bench imports it on first use."""

import atexit
import functools
import reprlib
import warnings
from types import SimpleNamespace
from typing import Any

import gpiozero
from gpiozero.pins.mock import MockFactory, MockPWMPin
from gpiozero.pins.pi import PiBoardInfo

from hailo_lab.errors import HardwareError, InputError
from hailo_lab.hardware.gpio_device import DeviceDefinition, GpioDevice, Kind, derive_class
from hailo_lab.hardware.gpio_inputs import GpioInput, InputMixin, SimulatedSensorMixin
from hailo_lab.hardware.gpio_outputs import GpioOutput, OutputMixin
from hailo_lab.runtime.shutdown import run_cleanups

_CLASS_NAMES: dict[Kind, tuple[str, ...]] = {
    "digital_output": ("OutputDevice", "DigitalOutputDevice", "LED"),
    "buzzer": ("Buzzer",),
    "pwm_output": ("PWMOutputDevice", "PWMLED"),
    "motor": ("Motor", "PhaseEnableMotor"),
    "servo": ("Servo", "AngularServo"),
    "button": ("Button",),
    "digital_input": ("InputDevice", "DigitalInputDevice", "LineSensor", "LightSensor"),
    "motion": ("MotionSensor",),
    "distance": ("DistanceSensor",),
    "analog_input": ("MCP3002", "MCP3004", "MCP3008", "MCP3202", "MCP3204", "MCP3208"),
}
_KINDS = {getattr(gpiozero, name): kind for kind, names in _CLASS_NAMES.items() for name in names}
_CLASSES = {device_class.__name__: device_class for device_class in _KINDS}
_BOARD_REVISION = "a02082"  # Every 40-pin Pi has the same header.

# This runs before gpiozero's own exit handler, which releases the pins without switching them off.
atexit.register(run_cleanups)
# Each DistanceSensor recommends pigpio, which supports neither mock pins nor a Pi 5.
warnings.filterwarnings("ignore", category=gpiozero.PWMSoftwareFallback)


class _SimulatedFactory(MockFactory):
    """The mock pins of one device. gpiozero's mock SPI bus is shared by the whole process, so this has none."""

    def __init__(self) -> None:
        super().__init__(_BOARD_REVISION, MockPWMPin)
        self._info = _load_board_info()

    def _get_spi_class(self, shared: bool, hardware: bool) -> Any:
        return self._open_spi

    def _open_spi(self, clock_pin: str, mosi_pin: str, miso_pin: str, select_pin: str, pin_factory: Any) -> Any:
        if len({self.pin(name) for name in (clock_pin, mosi_pin, miso_pin, select_pin)}) < 4:
            raise ValueError("clock_pin, mosi_pin, miso_pin and select_pin must be four different pins")
        return SimpleNamespace(close=lambda: None)


@functools.cache
def _load_board_info() -> Any:
    return PiBoardInfo.from_revision(int(_BOARD_REVISION, 16))


def resolve_device_class(name: str, device_class: Any) -> type:
    """Return `device_class`, a supported class or its name, as a class. `name` is the device's name."""
    resolved = _CLASSES.get(device_class) if isinstance(device_class, str) else device_class
    if not isinstance(resolved, type) or not issubclass(resolved, tuple(_KINDS)):
        label = f"{resolved.__module__}.{resolved.__name__}" if isinstance(resolved, type) else None
        raise InputError(
            f"Device {name!r}: {label or reprlib.repr(device_class)} is not a supported class. "
            f"Use one of these gpiozero classes: {', '.join(_CLASSES)}."
        )
    return resolved


def create_simulated_device(definition: DeviceDefinition) -> GpioDevice:
    """Create the device on mock pins of its own. Raise `InputError` if gpiozero rejects the arguments."""
    factory = _SimulatedFactory()
    try:
        if "pin_factory" in definition.kwargs:
            raise ValueError("remove pin_factory, since the `hardware` setting selects the pins")
        return _create_device(definition, factory, ())
    except (gpiozero.GPIOZeroError, TypeError, ValueError, LookupError, ArithmeticError) as error:
        class_name = definition.device_class.__name__
        raise InputError(f"Device {definition.name!r}: invalid arguments for {class_name}: {error}.") from None


def create_real_device(simulated: GpioDevice) -> GpioDevice:
    """Create the counterpart of `simulated` on gpiozero's default pin factory."""
    try:
        return _create_device(simulated.definition, None, simulated.pins)
    except Exception as error:  # Each pin library has its own exception types.
        raise HardwareError(
            f"Cannot open {simulated.name!r} on {', '.join(simulated.pins)}: {error}. "
            "Check that lgpio is installed, and that no other program or gpiozero object uses these pins."
        ) from error


def _create_device(definition: DeviceDefinition, mock_factory: Any, pins: tuple[str, ...]) -> GpioDevice:
    device_class, is_real = definition.device_class, mock_factory is None
    kind = next(_KINDS[base] for base in device_class.__mro__ if base in _KINDS)
    is_sensor = issubclass(device_class, gpiozero.SmoothedInputDevice | gpiozero.AnalogInputDevice)
    is_input = is_sensor or issubclass(device_class, gpiozero.InputDevice)
    mixin = SimulatedSensorMixin if is_sensor and not is_real else InputMixin if is_input else OutputMixin
    device = derive_class(device_class, mixin)(*definition.args, **definition.kwargs, pin_factory=mock_factory)
    pins = pins or tuple(info.name for info in mock_factory.pins)
    return (GpioInput if is_input else GpioOutput)(definition, kind, device, pins, is_real)
