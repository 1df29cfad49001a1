"""Tool definitions, tool sources, and the validation and execution of calls."""

from hailo_lab.registry.definition import Example, Tool
from hailo_lab.registry.factory import open_registry
from hailo_lab.registry.functions import tool
from hailo_lab.registry.registry import BUILTIN_TOOL_NAMES, Registry, ValidatedCall

__all__ = ["BUILTIN_TOOL_NAMES", "Example", "Registry", "Tool", "ValidatedCall", "open_registry", "tool"]
