"""A chicken coop."""

from gpiozero import MCP3008, AngularServo, Button, Buzzer, MotionSensor, Motor, OutputDevice

BUILTIN_TOOLS = ()
DEVICES = {
    "heat lamp": (OutputDevice, {"pin": 4}),
    "feed auger": (Motor, {"forward": 5, "backward": 6}),
    "roof vent": (AngularServo, {"pin": 12, "min_angle": 0, "max_angle": 90}),
    "fox alarm": (Buzzer, {"pin": 13}),
    "yard sensor": (MotionSensor, {"pin": 17}),
    "treat button": (Button, {"pin": 22}),
    "trough level": (MCP3008, {"channel": 0, "clock_pin": 21, "mosi_pin": 20, "miso_pin": 16, "select_pin": 26}),
}
READINGS = {"get_coop_temperature": 18.0}
INPUT_RANGES = {
    "yard sensor": (0, 1),
    "treat button": (0, 1),
    "trough level": (0, 1),
    "get_coop_temperature": (-30, 120),
}


def get_coop_temperature() -> float:
    """Get the temperature inside the coop, in degrees Celsius."""
    return READINGS["get_coop_temperature"]


def start_misting() -> str:
    """Start the misters that cool the hens."""
    return "Misting has started."


def stop_misting() -> str:
    """Stop the misters."""
    return "Misting has stopped."


def send_text(message: str) -> str:
    """Send a text message to my phone."""
    return f"Sent: {message}"
