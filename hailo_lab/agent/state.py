"""What a conversation keeps between turns."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any

from hailo_lab.events import Call
from hailo_lab.prompting.history import History
from hailo_lab.registry import ValidatedCall
from hailo_lab.routing.arguments import PreviousTurn

_MAX_NOTES = 3
_MAX_NOTE_LENGTH = 400
_MAX_CALLS = 100


@dataclass
class ConversationState:
    """The history, and what the next request may refer to.

    Attributes:
        notes: Results that the user has seen and the model has not. They join its next message that may need them.
        previous: The last request that was not conversation, and the recent calls.
        pending_calls: Calls that wait for a yes.
        repeatable_request: The request that "again" repeats.
        lock: Held during a turn.
    """

    history: History = field(default_factory=History)
    notes: list[str] = field(default_factory=list)
    previous: PreviousTurn = field(default_factory=PreviousTurn)
    pending_calls: list[ValidatedCall] = field(default_factory=list)
    repeatable_request: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add_note(self, sentence: str) -> None:
        """Keep a result for the model."""
        self.notes = [*self.notes, f"({sentence[:_MAX_NOTE_LENGTH]})"][-_MAX_NOTES:]

    def prepend_notes(self, text: str) -> str:
        """Return `text` after the notes, and clear them."""
        notes, self.notes = self.notes, []
        return "\n".join([*notes, text])

    def set_topic(self, user_text: str, tool_name: str = "", arguments: dict[str, Any] | None = None) -> None:
        """Record the request and the call that a follow-up would refer to."""
        self.previous = PreviousTurn(self.previous.calls, user_text, tool_name, arguments or {})

    def add_call(self, call: Call) -> None:
        """Record a call that ran, for relative changes and for "that"."""
        self.previous = replace(self.previous, calls=[*self.previous.calls[-_MAX_CALLS:], call])
