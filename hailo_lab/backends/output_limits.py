"""Limits on a reply that all backends share: the token budget and stop sequences."""

from collections.abc import Sequence

from hailo_lab.backends.protocol import Request
from hailo_lab.errors import ModelError
from hailo_lab.events import Message


def compute_max_tokens(request: Request, prompt_tokens: int, capacity: int, *, is_resizable: bool = True) -> int:
    """Return the output token limit. Raise `ModelError` if the prompt alone fills `capacity`."""
    if prompt_tokens >= capacity:
        hint = "Shorten it, or raise HAILO_LAB_CONTEXT_SIZE." if is_resizable else "Shorten it, or use fewer tools."
        raise ModelError(f"The prompt has {prompt_tokens} tokens, but the context holds {capacity}. {hint}")
    return max(1, min(request.max_tokens, capacity - prompt_tokens))


def is_continuation(messages: Sequence[Message], previous: Sequence[Message]) -> bool:
    """Return whether `messages` extends `previous`, ignoring whitespace around each message."""
    pairs = zip(messages, previous, strict=False)
    return 0 < len(previous) < len(messages) and all(
        (new.role, new.content.strip()) == (old.role, old.content.strip()) for new, old in pairs
    )


class StopSequenceFilter:
    """Ends streamed text at a stop sequence or at `request.stop_condition`.

    `raw_text` is the input, and `text` is the result.
    """

    def __init__(self, request: Request, end_tokens: Sequence[str] = ()) -> None:
        self._request = request
        self._stop_sequences = [stop for stop in (*request.stop, *end_tokens) if stop]
        self._emitted_length = 0
        self.raw_text = self.text = ""
        self.is_stopped = False

    def add_text(self, chunk: str) -> str:
        """Append `chunk` and return the new output. Buffer any suffix that may start a stop sequence."""
        self.raw_text += chunk
        if self.is_stopped or not chunk:
            return ""
        request = self._request
        stop_indices = [self.raw_text.index(stop) for stop in self._stop_sequences if stop in self.raw_text]
        self.text = self.raw_text[: min(stop_indices, default=None)]
        self.is_stopped = bool(
            stop_indices or (request.stop_condition and request.stop_condition(request.opening + self.text))
        )
        partial_lengths = (
            length for stop in self._stop_sequences for length in range(len(stop)) if self.text.endswith(stop[:length])
        )
        return self._emit_text(len(self.text) - max(partial_lengths, default=0))

    def flush_text(self) -> str:
        """Return the buffered suffix at the end of the stream."""
        return self._emit_text(len(self.text))

    def _emit_text(self, end: int) -> str:
        start, self._emitted_length = self._emitted_length, max(self._emitted_length, end)
        return self.text[start : self._emitted_length]
