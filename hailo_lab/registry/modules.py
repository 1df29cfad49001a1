"""Tools from a Python file: the hailo-apps module interface, functions marked `@tool`, or plain functions."""

import functools
import hashlib
import inspect
import linecache
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hailo_lab.errors import InputError, LabError
from hailo_lab.registry import functions, sibling_imports
from hailo_lab.registry.annotations import get_signature
from hailo_lab.registry.approval import find_approval_key
from hailo_lab.registry.definition import TOOL_OPTION_NAMES, Tool
from hailo_lab.runtime import files

_RESERVED_FUNCTIONS = ("main", "initialize_tool", "cleanup_tool")

log = logging.getLogger(__name__)


@contextmanager
def wrap_load_errors(path: Path) -> Iterator[None]:
    """Convert any exception from a tool file to an `InputError` that names `path` and the line number."""
    try:
        yield
    except (Exception, SystemExit) as error:  # noqa: BLE001 - The file is the user's code.
        line_numbers = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        cause = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == str(path):
            line_numbers, cause = [error.lineno], f"{type(error).__name__}: {error.msg}"
        location = f"{path}, line {line_numbers[-1]}" if line_numbers and line_numbers[-1] else path
        raise InputError(f"{location}: {cause}") from None


def execute_module(path: Path) -> ModuleType:
    """Execute the source at `path`, ignoring cached bytecode. It can use absolute or relative sibling imports."""
    source = files.read_text(path)
    root = f"hailo_lab_tools_{hashlib.sha256(bytes(path.parent)).hexdigest()[:8]}"
    package = f"{root}._directory"  # Nested, so that `from ..base import X` reaches the parent directory.
    for name, directory in [(root, path.parent.parent), (package, path.parent)]:
        sys.modules[name] = ModuleType(name)  # A previous package object would keep stale submodules.
        sys.modules[name].__path__ = [str(directory)]
    module = sys.modules[f"{package}.{path.stem}"] = ModuleType(f"{package}.{path.stem}")
    module.__file__, module.__package__ = str(path), package
    linecache.checkcache(str(path))
    with wrap_load_errors(path), sibling_imports.isolate_imports(path.parent, package):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def collect_tools(module: ModuleType, allow_plain_functions: bool) -> list[Tool]:
    """Return the tool that the module's attributes define, or else its `Tool` objects, or else its plain functions."""
    # A function or an import that is named `query` or `timeout` is not a tool option.
    values = {
        key: value for key, value in vars(module).items() if not callable(value) and type(value) is not ModuleType
    }
    run = getattr(module, "run", None)
    has_schema = isinstance(values.get("schema"), dict) or "TOOLS_SCHEMA" in values
    decorated_tools = _collect_decorated_tools(module)
    fix = "Write @tool(approval=True) above each function that needs it."
    if decorated_tools and not (callable(run) and has_schema):
        tools = decorated_tools
    elif callable(run) and (
        has_schema or "description" in values or not allow_plain_functions or _has_dict_parameter(run)
    ):
        tools, fix = [_build_module_tool(module, values, run)], "Write approval = True."
    elif not (tools := _collect_plain_functions(module) if allow_plain_functions else []):
        raise InputError("The file has no run(input) function and no @tool. Run `hailo-lab tools new NAME`.")
    # `NEEDS_APPROVAL = True` may be a constant that some decorators use, but `approval` implies every tool.
    key = find_approval_key({"approval": values.get("approval")}) or find_approval_key(values)
    if key and not (all if key == "approval" else any)(tool.approval for tool in tools):
        raise InputError(f"{key} has no effect in this file, so a call would run unapproved. {fix}")
    return tools


def _collect_decorated_tools(module: ModuleType) -> list[Tool]:
    """Return the module's `Tool` objects and the `@tool` methods of its other objects."""
    tools = []
    for value in list(vars(module).values()):
        if isinstance(value, Tool):
            tools.append(value)
        else:
            members = {key: member for base in reversed(type(value).__mro__) for key, member in vars(base).items()}
            tools += [getattr(value, key) for key, member in members.items() if isinstance(member, Tool)]
    return list(dict.fromkeys(tools))


def _collect_plain_functions(module: ModuleType) -> list[Tool]:
    tools = []
    for name, value in list(vars(module).items()):
        is_own = inspect.isroutine(value) and getattr(value, "__module__", None) == module.__name__
        is_public = name in getattr(module, "__all__", [name]) and name[0] != "_" and name not in _RESERVED_FUNCTIONS
        if is_public and (is_own or isinstance(value, functools.partial)):
            try:
                tools.append(functions.tool(value, name=name))
            except InputError as error:
                raise InputError(f"{error} If {name} is not a tool, rename it to _{name}.") from None
    if tools:
        log.warning("%s has no @tool, so its public functions are tools: %s", module.__file__, str(tools)[1:-1])
    return tools


def _has_dict_parameter(run: Callable[..., Any]) -> bool:
    """Return whether `run` matches the module interface's `run(input)`. `run(speed: int)` does not."""
    annotations = [str(parameter.annotation) for parameter in get_signature(run).parameters.values()]
    return len(annotations) == 1 and bool(re.search("(?i)dict|mapping|any|empty", annotations[0]))


def _build_module_tool(module: ModuleType, values: dict[str, Any], run: Callable[..., Any]) -> Tool:
    function_schema: dict[str, Any] = next(iter(values.get("TOOLS_SCHEMA") or []), {})
    function_schema = function_schema.get("function", function_schema)
    path = Path(str(module.__file__))
    default_name = path.parent.name if path.stem in ("tool", "__init__") else re.sub("(?i)^tool_", "", path.stem)
    name = values.get("name") or function_schema.get("name") or default_name
    description = values.get("description") or function_schema.get("description") or module.__doc__
    if not description:
        raise InputError('The file has no description. Add description = "What the tool does."')
    schema = values.get("schema") or function_schema.get("parameters") or {"properties": {}}
    options = {key: values[key] for key in TOOL_OPTION_NAMES if key in values}
    return Tool(name, description, schema, run, secrets=functions.find_global_secrets(run), **options)
