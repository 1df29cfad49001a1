"""Edits a prompt through text fields. The page's Prompt tab and the tuner share this form."""

from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.events import Calling
from hailo_lab.prompting.parser import parse
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.prompting.results import format_call
from hailo_lab.registry import Example, Registry

ARROW = " -> "
EXAMPLE_SYNTAX = f"a sentence{ARROW}tool(argument=value)"
PER_TOOL_FIELDS = ("descriptions", "examples")
_LIST_FIELDS = ("examples", "no_tool")

type _FieldKey = tuple[str, str]
"""The name of a Prompt field, and the name of a tool or ""."""


class PromptForm:
    """Unapplied edits to a prompt. Only the edits are stored, so the form never reverts a change made elsewhere.

    The value of `examples` and `no_tool` is text with one entry per line. Those two are merged line by line.
    """

    def __init__(self, tools: Registry) -> None:
        self.tools = tools
        self._base_values: dict[_FieldKey, Any] = {}
        self._edits: dict[_FieldKey, Any] = {}

    def refresh_value(self, prompt: Prompt, field: str, tool_name: str = "") -> Any:
        """Return the value to display: that of `prompt`, with any edit. Later edits are relative to it."""
        key = _make_key(field, tool_name)
        prompt_value = self._read_field(prompt, *key)
        value = self._merge_edit(key, prompt_value)
        self._base_values[key] = prompt_value
        self.set_value(field, tool_name, value)
        return value

    def set_value(self, field: str, tool_name: str, value: Any) -> None:
        """Record the present `value` of a displayed field. It is validated by `build_prompt`."""
        key = _make_key(field, tool_name)
        if value == self._base_values.get(key):
            self._edits.pop(key, None)
        else:
            self._edits[key] = value

    def build_prompt(self, prompt: Prompt) -> Prompt:
        """Return a copy of `prompt` with the edits applied. Raise InputError for an invalid edit."""
        prompt = prompt.model_copy(deep=True)
        for key in list(self._edits):
            self._write_field(prompt, *key, self._merge_edit(key, self._read_field(prompt, *key)))
        return prompt

    def set_prompt(self, prompt: Prompt, edited_prompt: Prompt) -> None:
        """Replace the edits with the differences from `prompt` to `edited_prompt`."""
        self.discard_edits()
        for field in Prompt.model_fields:
            for tool_name in self.tools.names if field in PER_TOOL_FIELDS else [""]:
                self.refresh_value(prompt, field, tool_name)
                self.set_value(field, tool_name, self._read_field(edited_prompt, field, tool_name))

    def discard_edits(self) -> None:
        """Discard every edit."""
        self._edits.clear()

    def _merge_edit(self, key: _FieldKey, prompt_value: Any) -> Any:
        """Return the edited value, plus the lines that the prompt gained and minus those it lost since the edit."""
        value, base_value = self._edits.get(key, prompt_value), self._base_values.get(key, prompt_value)
        if key[0] not in _LIST_FIELDS or base_value == prompt_value:
            return value
        lines, base_lines, prompt_lines = map(_split_lines, (value, base_value, prompt_value))
        added_lines = [line for line in prompt_lines if line not in base_lines and line not in lines]
        return "\n".join(added_lines + [line for line in lines if line in prompt_lines or line not in base_lines])

    def _read_field(self, prompt: Prompt, field: str, tool_name: str) -> Any:
        if field == "descriptions":
            return prompt.get_description(self.tools[tool_name]) if tool_name in self.tools else ""
        if field == "examples":
            return "\n".join(_format_example(tool_name, example) for example in _get_examples(prompt, tool_name))
        if field == "no_tool":
            return "\n".join(" ".join(sentence.split()) for sentence in prompt.no_tool)
        return getattr(prompt, field)

    def _write_field(self, prompt: Prompt, field: str, tool_name: str, value: Any) -> None:
        if field not in PER_TOOL_FIELDS:
            setattr(prompt, field, _split_lines(value) if field == "no_tool" else value)
            return
        if tool_name not in self.tools:
            return
        if field == "examples":
            existing = {_format_example(tool_name, example): example for example in _get_examples(prompt, tool_name)}
            value = [existing.get(line) or self._parse_example(tool_name, line) for line in _split_lines(value)]
        else:
            value = "" if value.strip() == self.tools[tool_name].description.strip() else value.strip()
        getattr(prompt, field)[tool_name] = value
        if not value:
            del getattr(prompt, field)[tool_name]

    def _parse_example(self, tool_name: str, line: str) -> Example:
        say, arrow, call = line.partition(f"{ARROW}{tool_name}(")
        if not arrow and ARROW.strip() not in line:
            return Example(say=line)
        calls = parse(f"{tool_name}({call}", {tool_name: self.tools[tool_name].schema}).calls if arrow else []
        try:
            if len(calls) != 1:
                raise InputError(f"Expected the form: a sentence{ARROW}{tool_name}(argument=value)")
            return Example(say=say, arguments=self.tools.validate_call(tool_name, calls[0].arguments).arguments)
        except InputError as error:
            raise InputError(f"Invalid example “{line}”. {error}") from None


def _make_key(field: str, tool_name: str) -> _FieldKey:
    return field, tool_name if field in PER_TOOL_FIELDS else ""


def _split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _get_examples(prompt: Prompt, tool_name: str) -> list[Example]:
    return [Example.model_validate(example) for example in prompt.examples.get(tool_name, [])]


def _format_example(tool_name: str, example: Example) -> str:
    say = " ".join(example.say.split())
    return say if example.arguments is None else f"{say}{ARROW}{format_call(Calling(tool_name, example.arguments))}"
