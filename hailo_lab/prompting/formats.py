"""Call formats: how the prompt describes tools, and how the model writes a call."""

import json
from collections.abc import Sequence
from typing import Any

from hailo_lab.backends.protocol import ToolDefinition
from hailo_lab.backends.tool_format import DEFAULT_CALL, SAMPLE_ARGUMENTS, SAMPLE_NAME
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Tool

type CallFormat = ShortFormat | JsonFormat
"""A call format. Its `text_prefix` attribute is the prefix of a text answer."""

_LIST_CALL = f'<tool_call>[{{"name": "{SAMPLE_NAME}", "arguments": {SAMPLE_ARGUMENTS}}}]</tool_call>'
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}


def to_json(value: Any) -> str:
    """Serialize `value` as a model would write it, without escaping non-ASCII characters."""
    return json.dumps(value, ensure_ascii=False, default=str)


class ShortFormat:
    """One-line signatures, and calls such as `servo("left", 20)`. It takes the fewest tokens, but needs examples."""

    name, text_prefix = "short", "Say:"

    def describe_tool(self, tool: Tool, prompt: Prompt) -> str:
        """Return the signature and description of `tool`."""
        parameters = []
        for name, schema in tool.schema["properties"].items():
            annotation = "|".join(map(to_json, schema.get("enum", ()))) or _TYPES.get(str(schema.get("type")), "any")
            parameters.append(f"{name}: {annotation}{'' if name in tool.schema['required'] else ' = None'}")
        return f"{tool.name}({', '.join(parameters)})  # {' '.join(prompt.get_description(tool).split())}"

    def write_system_message(self, tools: Sequence[Tool], prompt: Prompt) -> str:
        """Return the system message."""
        if not tools:
            return f"{prompt.system}\nWrite {self.text_prefix} and your answer."
        signatures = "\n".join(self.describe_tool(tool, prompt) for tool in tools)
        rule = f"Write one call a line. If no tool fits, write {self.text_prefix} and your answer."
        return f"{prompt.system}\nTools:\n{signatures}\n{rule}"

    def write_call(self, tool: Tool, arguments: dict[str, Any]) -> str:
        """Return a call. Arguments are positional up to the first omitted parameter, and keyword arguments after it."""
        order = list(tool.schema["properties"])
        names = sorted(arguments, key=lambda name: order.index(name) if name in order else len(order))
        items = [
            ("" if order[i : i + 1] == [name] else f"{name}=") + to_json(arguments[name])
            for i, name in enumerate(names)
        ]
        return f"{tool.name}({', '.join(items)})"

    def write_opening(self, tool: Tool) -> str:
        """Return the start that all calls to `tool` share, ending at a token boundary."""
        name, schema = next(iter(tool.schema["properties"].items()), ("", dict[str, Any]()))
        return tool.name + ('("' if name in tool.schema["required"] and schema.get("type") == "string" else "")


class JsonFormat:
    """Full schemas and JSON calls, as models are trained.

    `sample_call` comes from a chat template that lists the tools itself. Without it, the system message lists them,
    and calls are in `<tool_call>` tags. SmolLM2, whose template has no tools, wraps its calls in a list.
    """

    name, text_prefix = "json", ""

    def __init__(self, family: str, sample_call: str = "") -> None:
        self.uses_template = bool(sample_call)
        self._uses_list = "smollm" in family and "smollm3" not in family
        self._sample_call = sample_call or (_LIST_CALL if self._uses_list else DEFAULT_CALL)

    def describe_tool(self, tool: Tool, prompt: Prompt) -> str:
        """Return the function definition of `tool` as JSON."""
        return to_json(self.build_definition(tool, prompt))

    def build_definition(self, tool: Tool, prompt: Prompt) -> ToolDefinition:
        """Return the function definition of `tool`."""
        properties = {
            name: {key: value for key, value in schema.items() if key not in ("synonyms", "title", "examples")}
            for name, schema in tool.schema["properties"].items()
        }
        parameters = {"type": "object", "properties": properties, "required": tool.schema["required"]}
        function = {"name": tool.name, "description": prompt.get_description(tool), "parameters": parameters}
        return {"type": "function", "function": function}

    def write_system_message(self, tools: Sequence[Tool], prompt: Prompt) -> str:
        """Return the system message."""
        if self.uses_template:
            return prompt.system
        definitions = [self.describe_tool(tool, prompt) for tool in tools]
        call = '{"name": "tool_name", "arguments": {"key": "value"}}'
        if self._uses_list:
            tool_list = f"<tools>[{', '.join(definitions)}]</tools>"
            template = f"<tool_call>[\n{call},\n... (one for each call needed)\n]</tool_call>"
        else:
            tool_list, template = "\n".join(["<tools>", *definitions, "</tools>"]), f"<tool_call>\n{call}\n</tool_call>"
        return (
            f"{prompt.system}\nMake one or more function calls to do what the user asks. "
            f"If no function fits the request, or a required value is missing, say so and call nothing.\n\n"
            f"Functions:\n{tool_list}\n\nWrite calls in exactly this form, with values of the right type:\n{template}"
        )

    def write_call(self, tool: Tool, arguments: dict[str, Any]) -> str:
        """Return a call in its tags."""
        before, _, after = self._sample_call.partition(SAMPLE_ARGUMENTS)
        return before.replace(SAMPLE_NAME, tool.name) + to_json(arguments) + after.replace(SAMPLE_NAME, tool.name)

    def write_opening(self, tool: Tool) -> str:
        """Return the start that all calls to `tool` share, ending at a token boundary."""
        start = self.write_call(tool, {}).rpartition("{}")[0]
        first = next((name for name in tool.schema["properties"] if name in tool.schema["required"]), None)
        return f"{start}{{{to_json(first)}:" if first else start.rstrip()
