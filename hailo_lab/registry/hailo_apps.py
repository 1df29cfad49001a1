"""The hailo-apps directory layout: `<name>/tool.py`, with examples in `<name>/config.yaml`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hailo_lab.errors import InputError
from hailo_lab.registry.approval import find_approval_key
from hailo_lab.registry.definition import Tool
from hailo_lab.runtime import files

_CONFIG_NAMES = ("config.yaml", "config.yml", "tool_config.yaml", "tool_config.yml")


class _ToolCall(BaseModel):
    name: str
    arguments: dict[str, Any] = {}


class _FewShotExample(BaseModel):
    user: str
    tool_call: _ToolCall | None = None


class _Config(BaseModel):
    few_shot_examples: list[_FewShotExample] | None = None


def find_tool_module(directory: Path) -> Path | None:
    """Return the module of a hailo-apps tool directory, or None if `directory` has another layout."""
    if (directory / "tool.py").is_file():
        return directory / "tool.py"
    initializer = directory / "__init__.py"
    return initializer if initializer.is_file() and _find_config(directory) else None


def add_config_examples(module_path: Path, tools: list[Tool]) -> None:
    """Append the `few_shot_examples` of the config file to `tools`, if `module_path` is a hailo-apps tool module."""
    if module_path != find_tool_module(module_path.parent) or not (path := _find_config(module_path.parent)):
        return
    data = files.read_data(path) or {}
    examples = files.validate_model(_Config, data, path).few_shot_examples or []
    if (key := find_approval_key(data)) and not all(tool.approval for tool in tools):
        raise InputError(f"{key} has no effect in {path.name}. Write approval = True in {module_path.name}.")
    for tool in tools:
        tool.examples = [
            *tool.examples,
            *(
                (example.user, call.arguments)
                for example in examples
                # In hailo-apps, `default: true` marks a request that the tool cannot serve.
                if (call := example.tool_call) and call.name == tool.name and call.arguments.get("default") is not True
            ),
        ]


def _find_config(directory: Path) -> Path | None:
    return next((path for name in _CONFIG_NAMES if (path := directory / name).is_file()), None)
