"""The hidden parameters through which a tool receives a device of the registry's bench.

The registry and the hardware package share a layer, so the device classes cannot be imported here.
"""

from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.registry.definition import SETTINGS_DEVICE
from hailo_lab.registry.schema import Json
from hailo_lab.runtime.identifiers import make_identifier
from hailo_lab.settings import Settings


def build_device_property(parameter_name: str, hint: Any) -> Json | None:
    """Return the hidden property for a parameter annotated `hint`, or None for an ordinary parameter."""
    if hint is Settings:
        return {"system": True, "device": SETTINGS_DEVICE}
    if not isinstance(hint, type):
        return None
    if hint.__module__.startswith("hailo_lab.hardware."):
        return {"system": True, "device": hint.__name__.lower()}
    if any(base.__module__ == "gpiozero.devices" for base in hint.__mro__):
        return {"system": True, "device": parameter_name, "device_class": hint.__name__}
    return None


def resolve_device_name(bench: Any, hidden_property: Json) -> str:
    """Return the name of the device for `hidden_property`: the one with its name, else the only one of its class."""
    name, class_name = str(hidden_property["device"]), hidden_property.get("device_class")
    if class_name is None:
        return name
    devices = getattr(bench, "devices", {})
    # Classes are compared by name, because a rerun notebook cell defines a new class object.
    names = [key for key, device in devices.items() if class_name in [base.__name__ for base in type(device).__mro__]]
    for key, device in devices.items():
        if make_identifier(key) == make_identifier(name):
            if key not in names:
                raise InputError(
                    f"The parameter {name} is annotated {class_name}, but the class of the device {key!r} is "
                    f"{type(device).__name__}. Correct the annotation."
                )
            return str(key)
    if len(names) != 1:
        fix = f"Name it after one of: {', '.join(names)}" if names else "Add one with lab.add_device"
        raise InputError(f"The parameter {name} needs one {class_name} device, and there are {len(names)}. {fix}.")
    return str(names[0])


def find_device(bench: Any, hidden_property: Json) -> Any:
    """Return the device for `hidden_property`, or None. With `"adapter": true`, return its `GpioDevice`."""
    name = resolve_device_name(bench, hidden_property)
    if adapter := getattr(bench, "gpio_devices", {}).get(name):
        return adapter if hidden_property.get("adapter") else adapter.device
    return None if hidden_property.get("adapter") else getattr(bench, name, None)
