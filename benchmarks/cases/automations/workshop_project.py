"""A woodworking shop, with the built-in LED and servo."""

from typing import Literal

from gpiozero import PWMLED, Button, Buzzer, DigitalInputDevice, DistanceSensor, Motor, OutputDevice

BUILTIN_TOOLS = ("rgb_led", "servo")
DEVICES = {
    "dust extractor": (OutputDevice, {"pin": 4}),
    "bench lamp": (PWMLED, {"pin": 12}),
    "turntable": (Motor, {"forward": 5, "backward": 6}),
    "chime": (Buzzer, {"pin": 13}),
    "foot pedal": (Button, {"pin": 22}),
    "door contact": (DigitalInputDevice, {"pin": 17}),
    "rangefinder": (DistanceSensor, {"echo": 23, "trigger": 24, "max_distance": 4}),
}
READINGS = {"get_humidity": 45.0}
INPUT_RANGES = {"foot pedal": (0, 1), "door contact": (0, 1), "rangefinder": (0.02, 4), "get_humidity": (0, 100)}


def get_humidity() -> float:
    """Read the relative humidity of the shop, in percent."""
    return READINGS["get_humidity"]


def switch_outlet(outlet: Literal["compressor", "dehumidifier", "glue pot", "radio"], on: bool) -> str:
    """Switch a mains outlet on or off."""
    return f"The {outlet} is {'on' if on else 'off'}."


def take_photo() -> str:
    """Take a photo of the workbench."""
    return "The photo is saved."


def notify_phone(message: str) -> str:
    """Send me a notification."""
    return f"Sent: {message}"
