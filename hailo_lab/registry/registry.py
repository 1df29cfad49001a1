"""The `Registry`, through which every tool call is validated and run."""

import copy
import logging
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self, get_args

from hailo_lab.errors import InputError
from hailo_lab.events import Call, Result
from hailo_lab.registry import loading, masking
from hailo_lab.registry.arguments import find_matching_name, format_value, validate_arguments
from hailo_lab.registry.collection import ToolCollection
from hailo_lab.registry.definition import SETTINGS_DEVICE, Tool
from hailo_lab.registry.device_parameters import find_device, resolve_device_name
from hailo_lab.registry.execution import Execution
from hailo_lab.registry.resources import attach_resource, close_resource, release_resources
from hailo_lab.registry.results import make_failure, sanitize_result
from hailo_lab.runtime.shutdown import install_signal_handlers
from hailo_lab.settings import BuiltinToolName, Settings

BUILTIN_TOOL_NAMES = get_args(BuiltinToolName)
MAX_LATE_RESULTS = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidatedCall:
    """A validated call. `arguments` excludes defaults and hidden values, and `repairs` lists the coercions.

    The registry validates it again before running it, so a constructed or edited call cannot skip validation.
    """

    name: str
    arguments: dict[str, Any]
    repairs: list[str] = field(default_factory=list)


class Registry(ToolCollection):
    """The tools of one lab, available as `lab.tools`."""

    def __init__(self, bench: Any = None, settings: Settings | None = None) -> None:
        super().__init__(bench, settings)
        self._is_copy = False
        self._turn_stop_count: int | None = None
        self._executions: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._late_results: deque[Call] = deque(maxlen=MAX_LATE_RESULTS)
        install_signal_handlers()  # Calls may start on other threads, which cannot install them.

    def load(self, path: str | Path) -> list[Tool]:
        """Add and return the tools in `path`: a `.py` file, a tools `.json` file or a directory of tool files.

        An invalid file raises `InputError`. In a directory, its error is added to `problems` and the other files load.
        """
        path = Path(path).expanduser().absolute()
        if not path.is_dir():
            return loading.load_file(self, path, allow_plain_functions=True)
        if not (paths := loading.list_tool_files(path)):
            raise InputError(
                f"{path} contains no tool_*.py, tools.json or <name>/tool.py. "
                "Pass a .py file to load its functions, or run `hailo-lab tools new NAME`."
            )
        return loading.load_files(self, paths)

    def load_builtin(self, name: str) -> Tool:
        """Add and return the built-in tool `name`."""
        if name not in BUILTIN_TOOL_NAMES:
            raise InputError(
                f"Unknown built-in tool {format_value(name)}. Use one of: {', '.join(BUILTIN_TOOL_NAMES)}."
            )
        return loading.load_module(self, import_module(f"hailo_lab.tools.tool_{name}"))[0]

    def connect(
        self,
        server: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        approval: bool = False,
    ) -> list[Tool]:
        """Add and return the tools of an MCP server.

        Args:
            server: A URL, or the command that starts the server.
            env: Environment variables for the command.
            headers: HTTP headers for the URL.
            prefix: Text to prepend to each tool name.
            approval: Whether a person must approve each call that the server does not mark as read-only.
        """
        from hailo_lab.registry.mcp_client import McpConnection

        source = f"{prefix} {server}"
        connection = McpConnection(server, env or {}, headers or {}, self.settings.tool_timeout)
        try:
            tools = connection.build_tools(prefix, approval, self.problems)
            self.validate_replacements(tools, source)
        except BaseException:
            connection.close()
            raise
        key = repr((source, env, headers))  # A session with different credentials is a different resource.
        close_resource(key)
        attach_resource(key, self.owner, tools, connection.close)
        return self.add_all(tools, source)

    def copy(self, bench: Any = None, only: Iterable[str] | None = None) -> Self:
        """Return a registry with the same tools, or with those named in `only`. Closing a copy has no effect.

        A copy with its own `bench` serves another conversation, so it collects its own late results.
        """
        clone = copy.copy(self)
        if bench is not None:
            clone.bench, clone._late_results, clone._turn_stop_count = bench, deque(maxlen=MAX_LATE_RESULTS), None
        clone._tools = dict(self._tools) if only is None else {name: self[name] for name in only}
        clone.problems, clone._sources, clone._is_copy = list(self.problems), dict(self._sources), True
        return clone

    def copy_for_turn(self) -> Self:
        """Return a copy that refuses every call after the next emergency stop, so that a turn cannot undo the stop."""
        clone = self.copy()
        clone._turn_stop_count = getattr(self.bench, "stop_count", 0)
        return clone

    def extend_copy(self, tools: Iterable[Tool]) -> Self:
        """Return a copy that also has each of `tools` whose name is free."""
        clone = self.copy()
        clone._tools |= {tool.name: tool for tool in tools if tool.name not in self._tools}
        return clone

    def close(self) -> None:
        """Wait for unfinished calls to clean up, run each `cleanup_tool` and close each MCP session."""
        if not self._is_copy:
            try:
                for execution in list(self._executions):
                    execution.close()
            finally:
                release_resources(self.owner)

    def validate_call(self, name: str, arguments: Any = None) -> ValidatedCall:
        """Coerce and validate a call of the tool `name`. Raise an `InputError` that lists the allowed values."""
        tool = self._tools.get(name) or self[find_matching_name(name, self._tools) or name]
        try:
            values, repairs = validate_arguments(tool.name, tool.compiled_schema, arguments)
        except InputError as error:
            raise InputError(self.mask_secrets(str(error))) from None
        if tool.name != name:
            repairs.insert(0, f"{format_value(name)} became {tool.name}")
        return ValidatedCall(tool.name, values, masking.mask_secrets(repairs, self._secrets))

    def run_call(self, call: ValidatedCall, cancel: threading.Event | None = None) -> Result:
        """Run `call` until it ends, times out or `cancel` is set. The caller must obtain approval first."""
        get_stop_count = partial(getattr, self.bench, "stop_count", 0)
        initial_stop_count = get_stop_count() if self._turn_stop_count is None else self._turn_stop_count
        try:
            tool = self[call.name]
            values = self.validate_call(tool.name, call.arguments).arguments
            arguments = self._complete_arguments(tool, values)
        except InputError as error:
            return make_failure(error)
        self._record_secrets(tool)
        secrets = self._secrets | tool.list_secrets()

        def report_late_result(result: Result) -> None:
            self._late_results.append(Call(tool.name, values, sanitize_result(result, secrets)))

        execution = Execution(
            tool, arguments, secrets, report_late_result, lambda: get_stop_count() != initial_stop_count
        )
        self._executions.add(execution)
        result = execution.run_tool(tool.timeout or self.settings.tool_timeout, cancel)
        log.info("Tool %s: %s", tool.name, "ok" if result["ok"] else "failed")
        return sanitize_result(result, secrets)

    def call(self, name: str, arguments: Any = None) -> Result:
        """Validate `arguments` and run the tool `name`, without asking for approval.

        Return `{"ok": True, "result": ...}` or `{"ok": False, "error": ...}`. Only Ctrl-C raises.
        """
        try:
            return self.run_call(self.validate_call(name, arguments))
        except InputError as error:
            return make_failure(error)

    def take_late_results(self) -> list[Call]:
        """Remove and return the calls that finished after their timeout or cancellation, oldest first."""
        calls = []
        with suppress(IndexError):
            while True:
                calls.append(self._late_results.popleft())
        return calls

    def resolve_device_names(self, name: str) -> set[str]:
        """Return the names of the devices that the tool `name` would receive from this registry's bench."""
        names = set()
        for part in self[name].compiled_schema.hidden.values():
            if part.get("device"):
                with suppress(InputError):  # A call of the tool reports this error.
                    names.add(resolve_device_name(self.bench, part))
        return names - {SETTINGS_DEVICE}

    def _complete_arguments(self, tool: Tool, values: dict[str, Any]) -> dict[str, Any]:
        """Return `values` with the defaults, hidden values and devices of `tool` added."""
        hidden = tool.compiled_schema.hidden
        properties = tool.schema["properties"] | hidden
        defaults = {name: part["default"] for name, part in properties.items() if "default" in part}
        arguments = copy.deepcopy(defaults | {name: value for name, value in values.items() if name not in hidden})
        for name, part in hidden.items():
            if device := part.get("device"):
                arguments[name] = self.settings if device == SETTINGS_DEVICE else find_device(self.bench, part)
                if arguments[name] is None:
                    raise InputError(f"{tool.name} needs the {device}. Add it to a Lab's tools.")
        return arguments
