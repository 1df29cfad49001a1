"""The tools that set and read an added GPIO device. The reranker is trained on these names and descriptions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hailo_lab.errors import HardwareError, InputError
from hailo_lab.registry.collection import MAX_TOOLS, ToolCollection
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.schema import Json
from hailo_lab.runtime.identifiers import make_identifier

_SETTER_DESCRIPTIONS = {
    "digital_output": "Turn the {name} on or off. Start or stop it.",
    "buzzer": "Sound or silence the {name}. Turn it on or off.",
    "pwm_output": "Set the level of the {name}. Fully on is 100, and off is 0.",
    "motor": "Run the {name} forward or backward at a speed, or stop it.",
    "servo": "Move the {name} to an angle.",
}
# The reader's description, and the function that gives the end of the reply "The {name} ..." for a result.
_READERS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "digital_output": ("Whether the {name} is on.", lambda on: "is on" if on else "is off"),
    "buzzer": ("Whether the {name} is on.", lambda on: "is on" if on else "is off"),
    "pwm_output": ("The level of the {name}, in percent.", "is at {} percent".format),
    "motor": ("The speed of the {name}, in percent. Backward is negative.", lambda speed: _describe_speed(speed)),
    "servo": ("The angle of the {name}, in degrees.", "is at {} degrees".format),
    "button": ("Whether the {name} is pressed.", lambda on: "is pressed" if on else "is not pressed"),
    "digital_input": ("Whether the {name} is active.", lambda on: "is active" if on else "is not active"),
    "motion": ("Whether the {name} detects motion.", lambda on: "detects motion" if on else "detects no motion"),
    "distance": ("The distance that the {name} measures, in meters.", "measures {} meters".format),
    "analog_input": ("The level of the {name}, in percent.", "is at {} percent".format),
}
_PERCENT = {"type": "number", "minimum": 0, "maximum": 100}
_DIRECTION_SIGNS = {"forward": 1, "backward": -1, "stop": 0}


class _AnswerTemplate(str):
    """A `Tool.answer` that converts the result to words, so that True becomes "is on"."""

    describe_result: Callable[[Any], str]

    def format_map(self, mapping: Mapping[str, Any], /) -> str:  # type: ignore[override]
        return self.format(result=self.describe_result(mapping["result"]))


def get_setter_name(device_name: str) -> str:
    """Return the name of the tool that sets the output `device_name`."""
    return f"set_{make_identifier(device_name)}"


def build_device_tools(device: Any, existing_tools: ToolCollection) -> list[Tool]:
    """Return the tools of `device`, a `GpioDevice`. Raise `InputError` if `existing_tools` cannot take them."""
    description, describe_result = _READERS[device.kind]
    answer = _AnswerTemplate(f"The {device.name} {{result}}.")
    answer.describe_result = describe_result

    def build_tool(name: str, description: str, properties: Json, run: Callable[..., Any], acts: bool) -> Tool:
        hidden = {"device": {"system": True, "device": device.name, "adapter": True}}
        required = [key for key, schema in properties.items() if "default" not in schema]
        parameters = {"type": "object", "properties": properties | hidden, "required": required}
        description = description.format(name=device.name)
        return Tool(name, description, parameters, run, acts=acts, answer=answer, simulated=True)

    tools = [build_tool(f"read_{make_identifier(device.name)}", description, {}, _read_device, acts=False)]
    if not device.is_input:
        build_setter = partial(build_tool, get_setter_name(device.name), _SETTER_DESCRIPTIONS[device.kind])
        tools.insert(0, build_setter(_build_setter_properties(device), _set_device, acts=True))
    for tool in tools:
        if tool.name in existing_tools:
            raise InputError(f"Device {device.name!r} needs the tool name {tool.name}, which is in use. Rename one.")
    if len(existing_tools) + len(tools) > MAX_TOOLS:
        raise InputError(f"Cannot add device {device.name!r}: its tools would exceed the maximum of {MAX_TOOLS:,}.")
    return tools


def _build_setter_properties(device: Any) -> Json:
    match device.kind:
        case "motor":
            direction = {"type": "string", "enum": list(_DIRECTION_SIGNS), "default": "forward"}
            return {"direction": direction, "percent": _PERCENT | {"default": 100}}
        case "servo":
            return {"degrees": {"type": "number", "minimum": device.limits[0], "maximum": device.limits[1]}}
        case "pwm_output":
            return {"percent": dict(_PERCENT)}
        case _:
            return {"on": {"type": "boolean"}}


def _set_device(arguments: dict[str, Any]) -> Any:
    (value,) = (arguments[key] for key in ("on", "percent", "degrees") if key in arguments)
    arguments["device"].set_value(value * _DIRECTION_SIGNS[arguments.get("direction", "forward")])
    return arguments["device"].value


def _read_device(arguments: dict[str, Any]) -> Any:
    device = arguments["device"]
    if device.device.closed:
        raise HardwareError(f"The {device.name} has been closed. Create a new Lab to use it again.")
    if (value := device.value) is None:
        cause = "reading yet. If this persists, check its wiring" if device.is_input else "angle until it is moved"
        raise HardwareError(f"The {device.name} has no {cause}.")
    return round(value * 100, 2) if device.kind == "analog_input" else value


def _describe_speed(result: float | str) -> str:
    speed = float(result)
    return f"is running {'forward' if speed > 0 else 'backward'} at {abs(speed):g} percent" if speed else "is stopped"
