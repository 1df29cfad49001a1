"""Storage of tools by name, with the rules for adding and replacing one."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.registry import functions, masking
from hailo_lab.registry.arguments import format_value
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.device_parameters import find_device
from hailo_lab.registry.resources import ResourceOwner
from hailo_lab.settings import Settings

MAX_TOOLS = 5_000


class ToolCollection:
    """Tools by name, in insertion order.

    Attributes:
        bench: The devices that tools receive, or None.
        settings: The settings that tools receive, including `tool_timeout`.
        problems: An error message for each file in a directory, or MCP tool, that failed to load.
        owner: The token that keeps the loaded modules and MCP connections open.
    """

    def __init__(self, bench: Any = None, settings: Settings | None = None) -> None:
        self.bench = bench
        self.settings = settings or Settings()
        self.problems: list[str] = []
        self.owner = ResourceOwner()
        self._tools: dict[str, Tool] = {}
        self._sources: dict[str, str] = {}  # Maps a tool name to its file or server.
        # The key is passed without a name, so that a local server's dummy key, such as "EMPTY", is not masked.
        api_key = self.settings.api_key
        self._secrets = frozenset(masking.find_secrets("", api_key and api_key.get_secret_value()))

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        if name not in self._tools:
            names = self.names if len(self) <= 20 else difflib.get_close_matches(str(name)[:200], self.names, 20, 0)
            name_list = ", ".join(names) + ", ..." * (len(self) > 20) or "none"
            raise InputError(
                self.mask_secrets(f"There is no tool named {format_value(name)}. The tools are: {name_list}.")
            )
        return self._tools[name]

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self), *(f"Not loaded: {problem}" for problem in self.problems)]) or "No tools"

    @property
    def names(self) -> list[str]:
        """The tool names, in insertion order."""
        return list(self._tools)

    def add(self, source: Tool | Callable[..., Any]) -> Tool:
        """Add `source`, a `Tool` or a function, and return its `Tool`. It replaces any tool with the same name."""
        tool = source if isinstance(source, Tool) else functions.tool(source)
        if tool.bind:
            raise InputError(f"Tool {tool.name} is a method. Add it from an instance, as in my_object.{tool.name}.")
        if len(self) >= MAX_TOOLS and tool.name not in self:
            raise InputError(f"Cannot add tool {tool.name!r}: the registry has the maximum of {MAX_TOOLS:,} tools.")
        for part in tool.compiled_schema.hidden.values():
            # A function may be added before the gpiozero device that it receives.
            is_required = (device := part.get("device")) in tool.device_names and not part.keys() & {
                "device_class",
                "adapter",
            }
            if is_required and self.bench is not None and find_device(self.bench, part) is None:
                raise InputError(f"Tool {tool.name}: the bench has no device {device!r}. Correct the device name.")
        self._record_secrets(tool)
        self._tools[tool.name] = tool
        self._sources.pop(tool.name, None)
        return tool

    def remove(self, name: str) -> None:
        """Remove the tool `name`."""
        del self._tools[self[name].name]

    def add_all(self, tools: Sequence[Tool], source: str) -> list[Tool]:
        """Add `tools` from the file or server `source`, and return them. Call `validate_replacements` first."""
        for tool in tools:
            self._sources[self.add(tool).name] = source
        return list(tools)

    def validate_replacements(self, tools: Sequence[Tool], source: str) -> None:
        """Raise `InputError` if one of `tools` would remove the approval requirement of another source's tool."""
        other_tools = {name: tool for name, tool in self._tools.items() if self._sources.get(name) != source}
        for tool in tools:
            if tool.name in other_tools and other_tools[tool.name].approval and not tool.approval:
                raise InputError(
                    f"{tool.name} would replace a tool of that name that needs approval. "
                    "Rename one of them, or set approval=True on both."
                )
            other_tools[tool.name] = tool

    def mask_secrets(self, text: str) -> str:
        """Mask every tool's distinctive secrets in `text`. A PIN or a word is masked only in its own tool's results."""
        return str(masking.mask_secrets(text, self._secrets))

    def _record_secrets(self, tool: Tool) -> None:
        self._secrets = self._secrets.union(filter(masking.is_distinctive, tool.list_secrets() - self._secrets))
