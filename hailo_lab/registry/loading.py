"""Loading of tool files, directories and modules into a `ToolCollection`."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import get_args

from hailo_lab.errors import InputError
from hailo_lab.registry import hailo_apps, modules
from hailo_lab.registry.collection import ToolCollection
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.resources import attach_resource, close_resource
from hailo_lab.settings import BuiltinToolName

log = logging.getLogger(__name__)


def list_tool_files(directory: Path) -> list[Path]:
    """Return the `tool.py`, `tool_*.py`, `tools.json` and `<name>/tool.py` files in `directory`."""
    paths = [directory / "tool.py"] if (directory / "tool.py").is_file() else []
    for path in sorted(directory.iterdir()):
        name = path.name.lower()
        if name == "tools.json" or (name.startswith("tool_") and name.endswith(".py") and name != "tool_template.py"):
            paths.append(path)
        elif name[0] not in "._" and path.is_dir() and (module_path := hailo_apps.find_tool_module(path)):
            paths.append(module_path)
    return paths


def load_files(collection: ToolCollection, paths: Iterable[Path]) -> list[Tool]:
    """Load each of `paths`. If one fails, record its error in `collection.problems` and continue."""
    tools = []
    for path in paths:
        collection.problems = [problem for problem in collection.problems if not problem.startswith(str(path))]
        try:
            tools += load_file(collection, path)
        except InputError as error:
            collection.problems.append(collection.mask_secrets(str(error)))
            log.warning("Not loaded: %s", collection.problems[-1])
    return tools


def load_file(collection: ToolCollection, path: Path, allow_plain_functions: bool = False) -> list[Tool]:
    """Add the tools of a Python file or a tools file to `collection`, and return them."""
    source = str(path.resolve())
    if path.suffix.lower() == ".py":
        close_resource(source)  # The previous load must release its pins before this one claims them.
        return load_module(collection, modules.execute_module(path), allow_plain_functions)
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        raise InputError(
            f"{path} is not a directory, .py or .json file. Check the path. "
            f"The builtin_tools setting selects the built-in tools: {', '.join(get_args(BuiltinToolName))}."
        )
    from hailo_lab.registry.tools_file import read_tools_file

    tools = read_tools_file(path, collection.settings.tool_timeout)
    with modules.wrap_load_errors(path):
        collection.validate_replacements(tools, source)
        return collection.add_all(tools, source)


def load_module(collection: ToolCollection, module: ModuleType, allow_plain_functions: bool = False) -> list[Tool]:
    """Run the `initialize_tool` of `module`, register its `cleanup_tool`, and add its tools to `collection`."""
    path = Path(str(module.__file__))
    source = str(path.resolve())
    with modules.wrap_load_errors(path):
        tools = modules.collect_tools(module, allow_plain_functions)
        hailo_apps.add_config_examples(path, tools)
        collection.validate_replacements(tools, source)
        getattr(module, "initialize_tool", lambda: None)()
        if cleanup := getattr(module, "cleanup_tool", None):
            attach_resource(source, collection.owner, tools, lambda: _run_cleanup(path, cleanup))
        return collection.add_all(tools, source)


def _run_cleanup(path: Path, cleanup: Callable[[], object]) -> None:
    """Run a module's `cleanup_tool`. Log a failure, so that the other modules are still cleaned up."""
    try:
        with modules.wrap_load_errors(path):
            cleanup()
    except InputError as error:
        log.warning("cleanup_tool failed: %s", error)
