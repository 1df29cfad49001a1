"""The RGB LED, real or simulated."""

from contextlib import suppress
from typing import Any

from hailo_lab import LabError, Led
from hailo_lab.hardware import normalize_color

name = "rgb_led"
description = "Control the light: an LED strip or lamp."
schema = {
    "type": "object",
    "properties": {
        "action": {"type": "string", "enum": ["on", "off", "dimmer", "brighter", "status"]},
        "color": {
            "type": "string",
            "description": "A CSS colour name, or hex such as #ff8800.",
        },
        "intensity": {
            "type": "number",
            "description": "Brightness in percent. With dimmer or brighter, the size of the step.",
            "minimum": 0,
            "maximum": 100,
        },
        "led": {"system": True, "device": "led"},
    },
    "required": ["action"],
    "additionalProperties": False,
}
TOOLS_SCHEMA = [{"type": "function", "function": {"name": name, "description": description, "parameters": schema}}]
examples = [
    ("Switch the lamp off", {"action": "off"}),
    ("make the study lights purple", {"action": "on", "color": "purple"}),
    ("this glare is making me squint", {"action": "dimmer"}),
    ("LED to 35%", {"action": "on", "intensity": 35}),
    ("the hall could be better lit", {"action": "brighter"}),
    ("put the porch light on", {"action": "on"}),
    ("I'm finished with the shed light", {"action": "off"}),
    ("green at 80 percent", {"action": "on", "color": "green", "intensity": 80}),
    ("I can hardly read by this lamp", {"action": "brighter"}),
    ("mellow the kitchen lights a touch", {"action": "dimmer"}),
]
acts = True
simulated = True
query = {"action": "status"}

DEFAULT_INTENSITY_STEP = 25


def run(arguments: dict[str, Any]) -> dict[str, Any]:
    """Set the LED, or report its state."""
    led: Led = arguments["led"]
    action, color, amount = arguments["action"], _resolve_color(arguments.get("color")), arguments.get("intensity")
    current, step = led.intensity, amount or DEFAULT_INTENSITY_STEP
    if action == "off":
        led.set(on=False)
    elif action == "on":
        led.set(on=True, color=color, intensity=(current or 100) if amount is None else amount)
    elif action == "brighter":
        # Without a step, a light that is off comes on at its previous intensity, or at least the default step.
        intensity = min(current + step, 100) if led.on or amount else max(current, step)
        led.set(on=True, color=color, intensity=intensity)
    elif action == "dimmer":
        # Dimming never reaches 0. If the step is too large, the intensity is halved.
        led.set(color=color, intensity=current - step if current > step else round(current / 2, 2))
    state_text = f"on: {led.color} at {led.intensity:g}%" if led.on else "off"
    return {"ok": True, "result": f"The LED is {state_text}."}


def _resolve_color(text: str | None) -> str | None:
    """Return the color name in `text`. An unknown shade such as "soft green" resolves to its base color."""
    for words in [text, *reversed(text.split())] if text else []:
        with suppress(LabError):
            return normalize_color(words)
    return text
