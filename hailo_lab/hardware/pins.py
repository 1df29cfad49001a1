"""Detection of pin conflicts. The rules are the same for simulated and real hardware."""

from hailo_lab.errors import InputError
from hailo_lab.hardware.gpio_device import GpioDevice
from hailo_lab.settings import Settings

# The kernel claims every pin of an enabled bus. The pins of the other buses depend on the Pi model.
_SPI_GPIOS = {0: (7, 8, 9, 10, 11), 1: (18, 19, 20, 21)}
_ADC_WIRING = (
    "The strip has no chip select, so an ADC cannot share its bus. Wire the ADC's CLK, DIN, DOUT and CS to four free "
    "pins, and name them, as in clock_pin=21, mosi_pin=20, miso_pin=16, select_pin=26."
)


def check_builtin_pins(device: GpioDevice, settings: Settings) -> None:
    """Raise `InputError` if `device` needs a pin of the built-in LED strip or servo."""
    strip_pins = [f"GPIO{number}" for number in _SPI_GPIOS.get(settings.spi_bus, ())]
    for pin in device.pins:
        if pin in strip_pins:
            fix = _ADC_WIRING if device.kind == "analog_input" else f"Use a pin other than {', '.join(strip_pins)}."
            raise InputError(f"Device {device.name!r}: {pin} is in use by the LED strip's SPI bus. {fix}")
        if pin == f"GPIO{settings.servo_gpio}":
            raise InputError(
                f"Device {device.name!r}: {pin} is in use by the built-in servo. Use another pin, or set servo_gpio."
            )


def find_conflicting_pin(device: GpioDevice, other: GpioDevice) -> str | None:
    """Return a pin that both devices need, or None. ADC channels with the same clock and data pins share a bus."""
    if device.kind == other.kind == "analog_input" and device.pins[:3] == other.pins[:3]:
        return None
    return next((pin for pin in device.pins if pin in other.pins), None)
