"""The servo, real or simulated."""

from typing import Any

from hailo_lab import Servo

name = "servo"
description = "Turn the servo arm. -90 is fully left and 90 is fully right."
schema = {
    "type": "object",
    "properties": {
        "mode": {
            "type": "string",
            "enum": ["absolute", "relative", "left", "right", "status"],
        },
        "angle": {
            "type": "number",
            "description": "Degrees: where to go if absolute, else how far.",
        },
        "servo": {"system": True, "device": "servo"},
    },
    "required": ["mode"],
    "additionalProperties": False,
}
TOOLS_SCHEMA = [{"type": "function", "function": {"name": name, "description": description, "parameters": schema}}]
examples = [
    ("servo 65", {"mode": "absolute", "angle": 65}),
    ("nudge the arm 15 degrees left", {"mode": "left", "angle": 15}),
    ("servo to minus twenty", {"mode": "absolute", "angle": -20}),
    ("rotate the servo by 5", {"mode": "relative", "angle": 5}),
    ("put the arm back in the middle", {"mode": "absolute", "angle": 0}),
]
acts = True
simulated = True
query = {"mode": "status"}

DEFAULT_STEP_DEGREES = 10


def run(arguments: dict[str, Any]) -> dict[str, Any]:
    """Move the servo within its limits, or report its angle."""
    servo: Servo = arguments["servo"]
    mode, angle = arguments["mode"], arguments.get("angle")
    if mode == "status":
        return {"ok": True, "result": f"The servo is at {servo.angle:g}°."}
    if mode in ("left", "right"):
        angle = abs(DEFAULT_STEP_DEGREES if angle is None else angle) * (-1 if mode == "left" else 1)
    if angle is None:
        return {"ok": False, "error": "The servo needs an angle. How many degrees?"}
    target_angle = angle if mode == "absolute" else servo.angle + angle
    actual_angle = servo.move_to(angle) if mode == "absolute" else servo.move_by(angle)
    low, high = servo.limits
    limit_note = "" if low <= target_angle <= high else f", since {target_angle:g}° is past its limit"
    return {"ok": True, "result": f"The servo is at {actual_angle:g}°{limit_note}."}
