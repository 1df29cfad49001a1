"""Build the messages of a model request within the token budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from hailo_lab.backends import Model, split_model_name
from hailo_lab.backends.protocol import ToolDefinition
from hailo_lab.backends.tool_format import SAMPLE_NAME
from hailo_lab.errors import InputError
from hailo_lab.events import Message
from hailo_lab.prompting.formats import CallFormat, JsonFormat, ShortFormat
from hailo_lab.prompting.history import Exchange, History
from hailo_lab.prompting.parser import parse
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Tool

_TRIM_THRESHOLD = 0.8  # The fraction of the context above which the history is trimmed.
_TRIM_TARGET = 0.25  # The fraction of the history's budget that remains after trimming.
_TOOLS_PER_PREFIX = 4
_MAX_LISTED_NAMES = 20
_MAX_EXAMPLES_PER_TOOL = 12
_MESSAGE_OVERHEAD_TOKENS = 6
_MIN_ANSWER_TOKENS = 48
_NO_TOOL_ANSWER = "OK. That needs no tool."
_TEXT_EXAMPLES = (
    Exchange("start the dishwasher", text="Sorry, I can't do that from here."),
    Exchange("look up some big planets for me", text="Jupiter and Saturn are the biggest."),
    Exchange("morning!", text="Good morning! What shall we try?"),
)


@dataclass(frozen=True)
class Context:
    """The context usage in tokens: the total, the model's capacity, and the counts by tool and by prompt part."""

    used: int
    capacity: int
    by_tool: dict[str, int]
    by_part: dict[str, int]


@dataclass(frozen=True)
class PromptPrefix:
    """A cacheable prompt prefix.

    Attributes:
        call_format: The format of its calls.
        messages: The system message and the examples.
        by_tool: The token count of each tool's description and examples.
        tools: The definitions that the model's chat template lists, if the system message does not.
        template_tokens: The token count of what the template writes for `tools`.
    """

    call_format: CallFormat
    messages: list[Message]
    by_tool: dict[str, int]
    tools: tuple[ToolDefinition, ...]
    template_tokens: int


class Composer:
    """Builds prompts. Tools in the short format share a prefix in groups of four, and a JSON tool has its own."""

    def __init__(self, tools: Sequence[Tool], prompt: Prompt, model: Model) -> None:
        self._tools, self._prompt, self._model = list(tools), prompt, model
        self._short_tools = [tool for tool in tools if self._uses_short_format(tool)]

    def build_prefix(self, tool: Tool | None = None) -> PromptPrefix:
        """Return the prefix for writing a call to `tool`, or for a text answer if `tool` is None."""
        if tool and tool not in self._short_tools:
            return self._assemble_prefix(self._create_json_format(), [tool])
        start = self._short_tools.index(tool) // _TOOLS_PER_PREFIX * _TOOLS_PER_PREFIX if tool else 0
        tools = self._short_tools[start : start + _TOOLS_PER_PREFIX]
        while (optional := [other for other in tools if other is not tool]) and self._is_too_large(tools):
            tools.remove(optional[-1])
        others = [other.name for other in self._tools if other not in tools][:_MAX_LISTED_NAMES]
        return self._assemble_prefix(
            ShortFormat(), tools, f"\nYour other tools are: {', '.join(others)}." if others else ""
        )

    def build_full_prefix(self) -> PromptPrefix:
        """Return the prefix of model-only mode, which describes every tool."""
        is_short = len(self._short_tools) == len(self._tools)
        return self._assemble_prefix(ShortFormat() if is_short else self._create_json_format(), self._tools)

    def build_default_prefix(self) -> PromptPrefix:
        """Return the prefix for a text answer in the prompt's mode."""
        return self.build_full_prefix() if self._prompt.model_only else self.build_prefix()

    def compose_messages(
        self, prefix: PromptPrefix, history: Sequence[Exchange], request: Message
    ) -> tuple[list[Message], int]:
        """Return the messages and the token limit of the answer. Omit the oldest exchanges that do not fit."""
        capacity = self._model.capacity
        token_count = self._count_prefix(prefix) + self._count_tokens(request.content) + _MESSAGE_OVERHEAD_TOKENS
        if token_count + _MIN_ANSWER_TOKENS > capacity:
            tool_counts = "".join(f", {name} {count}" for name, count in prefix.by_tool.items())
            is_fixed = split_model_name(self._model.name)[0] in ("hailo", "hailo-ollama")
            raise InputError(
                f"This needs {token_count + _MIN_ANSWER_TOKENS} tokens, but the context holds {capacity} (the message "
                f"takes {self._count_tokens(request.content)}, the system prompt "
                f"{self._count_tokens(self._prompt.system)}{tool_counts}). Shorten the largest part"
                + (": the context size of a Hailo is fixed." if is_fixed else ", or raise HAILO_LAB_CONTEXT_SIZE.")
            )
        messages = [request]
        for exchange in reversed(history):
            pair = exchange.to_messages(prefix.call_format)
            if (total := token_count + self._count_messages(pair)) + _MIN_ANSWER_TOKENS > capacity:
                break
            messages, token_count = pair + messages, total
        return prefix.messages + messages, capacity - token_count

    def trim_history(self, history: History, prefix: PromptPrefix) -> int:
        """Drop the oldest exchanges if the context is nearly full, and return their count.

        Trimming invalidates the cached history, so it drops most exchanges at once. The last one stays if it fits.
        """
        token_limit = int(self._model.capacity * _TRIM_THRESHOLD) - self._count_prefix(prefix)
        counts = [self._count_messages(exchange.to_messages(prefix.call_format)) for exchange in history.exchanges]
        if sum(counts) <= token_limit:
            return 0
        while counts and sum(counts) > token_limit * (1 if len(counts) == 1 else _TRIM_TARGET):
            del counts[0]
        dropped_count = len(history.exchanges) - len(counts)
        del history.exchanges[:dropped_count]
        return dropped_count

    def measure_context(self, history: History, prefix: PromptPrefix) -> Context:
        """Return the token counts of `prefix` and `history`."""
        by_part: Counter[str] = Counter(instructions=prefix.template_tokens)
        for message in prefix.messages + history.to_messages(prefix.call_format):
            by_part[message.part] += self._count_tokens(message.content)
        return Context(by_part.total(), self._model.capacity, prefix.by_tool, dict(by_part))

    def truncate_text(self, text: str) -> str:
        """Truncate `text` to a quarter of the context."""
        token_limit = self._model.capacity // 4
        truncated = text[: token_limit * 8]
        while (token_count := self._model.count(truncated)) > token_limit:
            truncated = truncated[: len(truncated) * token_limit // token_count * 19 // 20]
        return text if truncated == text else f"{truncated} ... (cut short)"

    def _create_json_format(self) -> JsonFormat:
        """Return the format of the model's chat template if the parser can read its calls, or else the generic one."""
        sample_call = self._model.tool_format.sample_call if self._model.tool_format else ""
        parsed = parse(sample_call, {})
        is_readable = not parsed.text and [call.name for call in parsed.calls] == [SAMPLE_NAME]
        return JsonFormat(self._model.backend.family, sample_call if is_readable else "")

    def _uses_short_format(self, tool: Tool) -> bool:
        if self._prompt.format != "auto":
            return self._prompt.format == "short"
        return any(example.arguments is not None for example in self._prompt.get_examples(tool))

    def _is_too_large(self, tools: list[Tool]) -> bool:
        return self._count_tokens(ShortFormat().write_system_message(tools, self._prompt)) > self._model.capacity * 0.6

    def _count_tokens(self, content: str) -> int:
        return self._model.count(content) + _MESSAGE_OVERHEAD_TOKENS

    def _count_messages(self, messages: Sequence[Message]) -> int:
        return sum(self._count_tokens(message.content) for message in messages)

    def _count_prefix(self, prefix: PromptPrefix) -> int:
        return self._count_messages(prefix.messages) + prefix.template_tokens

    def _assemble_prefix(self, call_format: CallFormat, tools: list[Tool], suffix: str = "") -> PromptPrefix:
        messages = [Message("system", call_format.write_system_message(tools, self._prompt) + suffix, "instructions")]
        by_tool = {tool.name: self._model.count(call_format.describe_tool(tool, self._prompt)) for tool in tools}
        definitions: tuple[ToolDefinition, ...] = ()
        template_tokens = 0
        if isinstance(call_format, JsonFormat) and call_format.uses_template and self._model.tool_format:
            definitions = tuple(call_format.build_definition(tool, self._prompt) for tool in tools)
            template_tokens = self._model.count(self._model.tool_format.render_tool_list(definitions))
        free_tokens = self._model.capacity // 2 - self._count_messages(messages) - template_tokens
        token_budget = min(self._prompt.example_tokens, free_tokens)
        for example in self._interleave_examples(call_format, tools):
            pair = example.to_messages(call_format, "examples")
            if (token_count := self._count_messages(pair)) <= token_budget:
                token_budget -= token_count
                messages += pair
                for tool, _ in example.calls:
                    by_tool[tool.name] += token_count
        return PromptPrefix(call_format, messages, by_tool, definitions, template_tokens)

    def _interleave_examples(self, call_format: CallFormat, tools: list[Tool]) -> list[Exchange]:
        """Return the examples in round-robin order, so that the budget limits all tools equally.

        Query calls and `no_tool` sentences are included only in model-only mode. Otherwise the reranker handles them.
        """
        is_model_only = self._prompt.model_only
        groups: list[Sequence[Exchange]] = []
        if is_model_only:
            groups.append([Exchange(say, text=_NO_TOOL_ANSWER) for say in self._prompt.no_tool if say.strip()])
        elif call_format.text_prefix:
            groups.append(_TEXT_EXAMPLES)
        for tool in tools:
            omitted = (None,) if is_model_only else (None, tool.query)
            examples = [example for example in self._prompt.get_examples(tool) if example.arguments not in omitted]
            groups.append([Exchange(e.say, [(tool, e.arguments or {})]) for e in examples[:_MAX_EXAMPLES_PER_TOOL]])
        return [example for example in chain(*zip_longest(*groups)) if example]
