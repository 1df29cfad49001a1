"""The interface that every backend implements."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hailo_lab.events import Message, Usage

type Chat = list[dict[str, str]]
type ToolDefinition = dict[str, Any]


def to_chat(messages: Sequence[Message]) -> Chat:
    """Convert `messages` to the dictionaries that chat templates and HTTP APIs take."""
    return [{"role": message.role, "content": message.content} for message in messages]


@dataclass(frozen=True)
class Request:
    """The input and options of one generation.

    Attributes:
        messages: The whole conversation. A backend's context is only a cache of it.
        prefix_message_count: The number of leading messages that are identical on every turn.
            A backend may cache them on disk.
        opening: Text that is prefilled as the start of the reply. It must not end in a space.
        stop: Stop sequences. Each one ends the reply and is excluded from it.
        stop_condition: An early-stop predicate on the reply so far, including `opening`. A backend may ignore it.
        draft_continuation: Returns the likely continuation of the reply so far, for speculative decoding.
            It affects only speed.
        max_tokens: The maximum number of tokens to generate.
        temperature: The sampling temperature. 0 selects greedy decoding.
        tools: Function definitions for the chat template. It is empty unless the backend has a `tool_format`.
    """

    messages: tuple[Message, ...]
    prefix_message_count: int = 0
    opening: str = ""
    stop: tuple[str, ...] = ()
    stop_condition: Callable[[str], bool] | None = None
    draft_continuation: Callable[[str], str] | None = None
    max_tokens: int = 256
    temperature: float = 0.0
    tools: tuple[ToolDefinition, ...] = ()


class TokenizerBusyError(Exception):
    """Raised by `Backend.count` while a generation is using the tokenizer."""


class Backend(Protocol):
    """A loaded language model. Any thread may call `count`. At most `parallel` threads call `generate` at once.

    Attributes:
        name: The model name as a user writes it, such as `ollama:qwen2.5:1.5b`.
        family: Lowercase text that contains the model's family name, such as `smollm2` or `qwen2.5`.
        capacity: The context size in tokens.
        supports_prefill: Whether the backend prefills `Request.opening`. If False, the agent leaves that field empty.
        markers: The text of the model's control tokens, which are escaped in messages.
        parallel: The maximum number of concurrent requests.
    """

    name: str
    family: str
    capacity: int
    supports_prefill: bool
    markers: tuple[str, ...]
    parallel: int

    def count(self, text: str) -> int:
        """Return the token count of `text`, or an overestimate. May raise `TokenizerBusyError`."""

    def generate(self, request: Request) -> Generator[str | Usage]:
        """Yield the text that follows `request.opening`, without end tokens, and then one `Usage`.

        Yield "" during a long wait, so that the caller can cancel by closing the generator. The next request must
        work after a cancellation. Raise `ModelError` if the prompt exceeds `capacity`; never truncate it.
        """

    def close(self) -> None:
        """Release the model and its device."""
