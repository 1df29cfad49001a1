"""Reads a model's tool-call format from its chat template, by rendering a sample tool, call and result."""

import json
import re
from dataclasses import dataclass
from typing import Any

from hailo_lab.backends.protocol import ToolDefinition
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.errors import ModelError
from hailo_lab.events import Message

DEFAULT_CALL = '<tool_call>\n{"name": "sample_tool", "arguments": {"sample_key": "sample_value"}}\n</tool_call>'
"""A sample call in the most common format, which Qwen, Granite 4 and SmolLM3 share."""
SAMPLE_NAME, SAMPLE_ARGUMENTS = "sample_tool", '{"sample_key": "sample_value"}'

_SAMPLE_PARAMETERS = {
    "type": "object",
    "properties": {"sample_key": {"type": "string", "description": "A key."}},
    "required": ["sample_key"],
}
_SAMPLE_TOOLS = (
    {"type": "function", "function": {"name": SAMPLE_NAME, "description": "A tool.", "parameters": _SAMPLE_PARAMETERS}},
)
_SAMPLE_TEXT = "sample_text"
_TOOL_TAG = re.compile(r"</?tool\w*>")


@dataclass(frozen=True)
class ToolFormat:
    """How a model was trained to use tools.

    Attributes:
        template: The chat template, which writes the tool list and its instructions.
        sample_call: A call of `SAMPLE_NAME` with `SAMPLE_ARGUMENTS`, as the model writes it.
        tags: The XML tags around the tool list, calls and results.
    """

    template: ChatTemplate
    sample_call: str
    tags: frozenset[str]

    def render_tool_list(self, tools: tuple[ToolDefinition, ...]) -> str:
        """Return the prompt of an empty conversation with `tools`."""
        return self.template.render_prompt([Message("system", "."), Message("user", ".")], tools=tools)


def read_tool_format(template: ChatTemplate) -> ToolFormat | None:
    """Return the format of `template`, or None if it ignores tools or does not write arguments as JSON."""
    function = {"name": SAMPLE_NAME, "arguments": json.loads(SAMPLE_ARGUMENTS)}
    tool_calls = [{"id": "call00001", "type": "function", "function": function}]

    def render_reply(**fields: Any) -> str:
        chat = [{"role": "user", "content": "."}, {"role": "assistant", **fields}]
        return template.render_chat(chat, _SAMPLE_TOOLS, add_generation_prompt=False)

    result_messages = [Message("user", "."), Message("assistant", "."), Message("user", _SAMPLE_TEXT, "result")]
    try:
        before, _, after = render_reply(content=_SAMPLE_TEXT).partition(_SAMPLE_TEXT)
        call_prompt = render_reply(content="", tool_calls=tool_calls)
        result_prompt = template.render_prompt(result_messages, tools=_SAMPLE_TOOLS)
    except ModelError:
        return None
    call = call_prompt.removeprefix(before.rstrip()).removesuffix(after.lstrip()).strip()
    if not call and "<tool_call>" in before:  # SmolLM3's template describes its calls, but does not render them.
        call = DEFAULT_CALL
    is_json_call = call.count(SAMPLE_NAME) == call.count(SAMPLE_ARGUMENTS) == 1
    if SAMPLE_NAME not in before or not is_json_call or _SAMPLE_TEXT not in result_prompt:
        return None
    return ToolFormat(template, call, frozenset(_TOOL_TAG.findall(call + result_prompt)))
