"""Construction of a `Registry` from a Lab's `tools` argument and settings."""

from importlib import resources
from pathlib import Path
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.registry import functions, loading
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.device_tools import build_device_tools
from hailo_lab.registry.registry import BUILTIN_TOOL_NAMES, Registry
from hailo_lab.settings import Settings


def open_registry(tools: Any, bench: Any, settings: Settings) -> Registry:
    """Return a registry of `tools` (built-in names, paths, functions or `Tool` objects) and `settings.tools`.

    None selects `settings.builtin_tools` and any other tool file in their directory. `[]` selects none of these.
    The tools of `settings.devices` are always added.
    """
    registry = Registry(bench, settings)
    selected = settings.builtin_tools if tools is None else tools
    sources = [selected] if isinstance(selected, str | Path) or callable(selected) else list(selected)
    added_names: set[str] = set()
    try:
        for source in [*sources, *settings.tools] if sources or tools is None else []:
            if source in BUILTIN_TOOL_NAMES:
                registry.load_builtin(str(source))
            elif isinstance(source, str | Path):
                registry.load(source)
            else:
                tool = source if isinstance(source, Tool) else functions.tool(source)
                if tool.name in added_names and registry[tool.name] is not tool:
                    raise InputError(f'Two tools are named {tool.name}. Name each, as in tool(function, name="...").')
                registry.validate_replacements([tool], "tools")
                added_names.add(registry.add(tool).name)
        if tools is None:
            paths = loading.list_tool_files(Path(str(resources.files("hailo_lab.tools"))))
            loading.load_files(
                registry, [path for path in paths if path.stem.removeprefix("tool_") not in BUILTIN_TOOL_NAMES]
            )
        for name, device in getattr(bench, "gpio_devices", {}).items():
            if name in settings.devices:
                for device_tool in build_device_tools(device, registry):
                    registry.add(device_tool)
    except BaseException:
        registry.close()
        raise
    return registry
