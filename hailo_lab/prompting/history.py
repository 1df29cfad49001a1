"""The conversation history."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hailo_lab.events import Message, Part
from hailo_lab.prompting.formats import CallFormat
from hailo_lab.registry import Tool

_RECENT_COUNT = 2


@dataclass(frozen=True)
class Exchange:
    """A user message and its answer.

    `raw_output` is the model's exact output, in the call format `format_name`. If `is_result`, `user_text` holds the
    results of the previous exchange's calls.
    """

    user_text: str
    calls: Sequence[tuple[Tool, dict[str, Any]]] = ()
    text: str = ""
    raw_output: str = ""
    format_name: str = ""
    is_result: bool = False

    def to_messages(self, call_format: CallFormat, part: Part = "history") -> list[Message]:
        """Return the user and assistant messages. Reuse `raw_output` if possible, to match the cached prefix."""
        if self.format_name == call_format.name:
            answer = self.raw_output
        elif self.calls:
            answer = "\n".join(call_format.write_call(*call) for call in self.calls)
        else:
            answer = f"{call_format.text_prefix} {self.text}".strip()
        return [
            Message("user", self.user_text, "result" if self.is_result else part),
            Message("assistant", answer, part),
        ]


@dataclass
class History:
    """The exchanges of a conversation, oldest first."""

    exchanges: list[Exchange] = field(default_factory=list)

    def to_messages(self, call_format: CallFormat) -> list[Message]:
        """Return every exchange as chat messages."""
        return [message for exchange in self.exchanges for message in exchange.to_messages(call_format)]

    def select_conversation(self) -> list[Exchange]:
        """Return the text exchanges and the most recent calls. Calls are not cached, so each adds prefill time."""
        recent_start = len(self.exchanges) - _RECENT_COUNT
        return [each for index, each in enumerate(self.exchanges) if not each.calls or index >= recent_start]

    def ends_with_question(self) -> bool:
        """Return whether the model's last answer was a question, which a "yes" would reply to."""
        return bool(self.exchanges) and self.exchanges[-1].text.rstrip().endswith("?")
