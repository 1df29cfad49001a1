"""Make a small local language model call tools correctly and quickly."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hailo_lab.errors import LabError
    from hailo_lab.events import Reply
    from hailo_lab.hardware import Led, Servo
    from hailo_lab.lab import Lab
    from hailo_lab.prompting.prompt import Prompt
    from hailo_lab.registry import Tool, tool

__all__ = ["Lab", "LabError", "Led", "Prompt", "Reply", "Servo", "Tool", "tool"]

# ONNX Runtime, which routing and voice use, sends telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name is imported on first access, so that `hailo-lab --help` starts quickly.
_EXPORT_MODULES = {
    "Lab": "lab",
    "LabError": "errors",
    "Led": "hardware",
    "Prompt": "prompting.prompt",
    "Reply": "events",
    "Servo": "hardware",
    "Tool": "registry",
    "tool": "registry",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'hailo_lab' has no attribute {name!r}")
    return getattr(import_module(f"hailo_lab.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
