"""The `hailo-ollama` backend, for versions 5.1.1, 5.3 and 5.5 of Hailo's Ollama-like server.

The server has no raw mode, stop sequences or reply prefill. It prefills the whole prompt again unless a request
extends the previous conversation, including the reply. It returns 500 for a request with a `tools` field.
"""

import json
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from hailo_lab.backends.http_client import (
    ServerClient,
    ServerResponseError,
    estimate_chat_tokens,
    format_chat,
    match_model,
)
from hailo_lab.backends.output_limits import StopSequenceFilter, compute_max_tokens, is_continuation
from hailo_lab.backends.protocol import Chat, Request, to_chat
from hailo_lab.backends.threaded_iteration import iterate_in_thread
from hailo_lab.backends.tokens import COMMON_CONTROL_TOKENS, estimate_token_count
from hailo_lab.errors import ModelError
from hailo_lab.events import Message, Usage
from hailo_lab.runtime.hefs import rank_model_name
from hailo_lab.settings import Settings

_PREFILL_SECONDS = {"llama3.2:3b": 1.47, "deepseek": 1.47, "qwen3:4b": 1.53, "qwen3": 0.62, "gemma4": 0.55}
"""Hailo's published time to first token, taken as one 96-token prefill pass. Other models take 0.37 s at most."""


def _compute_capacity(model: str) -> int:
    """Return the tokens that `model` prefills in 9 s. The server fails a request with no first token after 10 s."""
    pass_seconds = next((seconds for prefix, seconds in _PREFILL_SECONDS.items() if model.startswith(prefix)), 0.37)
    return min(2048, int(9 / pass_seconds) * 96)


class HailoOllamaBackend:
    """A `Backend` for a model that hailo-ollama has pulled."""

    supports_prefill = False
    markers: tuple[str, ...] = COMMON_CONTROL_TOKENS
    parallel = 1

    def __init__(self, target: str, settings: Settings) -> None:
        self._server = ServerClient("hailo-ollama", settings)
        self._cached_messages: tuple[Message, ...] = ()
        self._cached_chat: Chat = []  # `_cached_messages` as the server recorded them.
        self._was_interrupted = False
        with self._server.translate_errors():
            self._model = self._find_model(target)
            self._needs_escaping = self._detect_escaping_bug()
        self.name, self.family = f"hailo-ollama:{self._model}", self._model.lower()
        self.capacity = _compute_capacity(self.family)

    def _find_model(self, target: str) -> str:
        names = self._server.fetch_models()
        if name := match_model("hailo-ollama", target, names):
            return name
        available_names = sorted(self._server.fetch_json("/hailo/v1/list")["models"], key=rank_model_name)
        pull_body = json.dumps({"model": target if target in available_names else available_names[0]})
        raise ModelError(
            f"{self._server.label} does not have the model {target or available_names[0]}. "
            f"It has: {', '.join(names) or 'none'}. It can pull: {', '.join(available_names)}. To pull one, run "
            f"`curl {self._server.url}/api/pull --json '{pull_body}'`."
        )

    def _detect_escaping_bug(self) -> bool:
        """Return whether a newline causes a 500, as in 5.3. All versions report the same version number."""
        try:
            with self._unload_on_failure():
                self._reset_conversation("Hi")
        except ServerResponseError as error:
            raise ModelError(f"{error} The device is busy if another program has a model open on it.") from None
        try:
            self._reset_conversation("Hi\n")
        except ServerResponseError:  # The model has just loaded, so this failure needs no unload.
            return True
        return False

    @contextmanager
    def _unload_on_failure(self) -> Iterator[None]:
        """Reset the server after a 500. It records a failed load as loaded, and 5.1.1 crashes on the next request."""
        try:
            yield
        except ServerResponseError as error:
            if error.status == 500:
                with suppress(ModelError):
                    self._server.fetch_json("/api/chat", {"model": self._model, "keep_alive": 0})
            raise

    def _reset_conversation(self, text: str) -> None:
        """Load the model, and replace the server's conversation with the user message `text`."""
        self._server.fetch_json("/api/chat", self._make_body([{"role": "user", "content": text}], 1, 0, stream=False))

    def _make_body(self, chat: Chat, max_tokens: int, temperature: float, *, stream: bool) -> dict[str, Any]:
        # `frequency_penalty` is a multiplier: 1 disables it, and 0 causes a 500.
        options = {"num_predict": max_tokens, "temperature": float(temperature), "frequency_penalty": 1.0}
        return {"model": self._model, "messages": chat, "options": options, "stream": stream, "keep_alive": 3600}

    def _encode_message(self, message: Message) -> dict[str, str]:
        # Version 5.3 inserts the content into JSON and escapes only the double quotes.
        escaped_content = json.dumps(message.content, ensure_ascii=False)[1:-1].replace('\\"', '"')
        return {"role": message.role, "content": escaped_content if self._needs_escaping else message.content}

    def count(self, text: str) -> int:
        return estimate_token_count(text)

    def generate(self, request: Request) -> Generator[str | Usage]:
        prompt_tokens = estimate_chat_tokens(to_chat(request.messages))
        max_tokens = compute_max_tokens(request, prompt_tokens, self.capacity, is_resizable=False)
        if self._was_interrupted:  # The device still holds a partial reply that the server has not recorded.
            with self._unload_on_failure():
                self._reset_conversation("Hi")
        encoded_chat = [self._encode_message(message) for message in request.messages]
        cached_chat = self._cached_chat if is_continuation(request.messages, self._cached_messages) else []
        chat = [*cached_chat, *encoded_chat[len(cached_chat) :]]
        self._cached_messages, self._was_interrupted = (), True
        output = StopSequenceFilter(request)
        body = self._make_body(chat, max_tokens, request.temperature, stream=True)
        try:
            last_chunk = yield from self._read_reply(body, output)
        except ServerResponseError:
            if output.raw_text or chat == encoded_chat:
                raise
            # Another client replaced the conversation, so 5.3 had to parse the unescaped reply in `cached_chat`.
            chat, cached_chat = encoded_chat, []
            last_chunk = yield from self._read_reply(body | {"messages": chat}, output)
        yield output.flush_text()
        if last_chunk.get("done"):
            reply = Message("assistant", output.raw_text)
            self._cached_messages, self._cached_chat = (*request.messages, reply), chat + to_chat([reply])
            self._was_interrupted = False
        yield Usage(
            format_chat(chat),
            prompt_tokens=prompt_tokens,
            cached_tokens=min(estimate_chat_tokens(cached_chat), prompt_tokens) if cached_chat else 0,
            cached_chars=len(format_chat(cached_chat)),
            generated_tokens=last_chunk.get("eval_count") or self.count(output.raw_text),
            finish="length" if last_chunk.get("done_reason") == "length" and not output.is_stopped else "stop",
        )

    def _stream_chat(self, body: dict[str, Any]) -> Generator[Any]:
        # This runs in the reader thread and is never aborted, so a 500 after a cancellation still resets the server.
        with self._unload_on_failure():
            yield from self._server.stream_json("/api/chat", body)

    def _read_reply(self, body: dict[str, Any], output: StopSequenceFilter) -> Generator[str, None, Any]:
        """Yield the reply's text, and return the last chunk that was received."""
        last_chunk: dict[str, Any] = {}
        with self._server.translate_errors(), closing(iterate_in_thread(self._stream_chat(body))) as chunks:
            # The server records its reply only if the client reads the stream to the end.
            for chunk in chunks:
                last_chunk, was_stopped = chunk or last_chunk, output.is_stopped
                yield output.add_text(text := chunk["message"]["content"] if chunk else "")
                if was_stopped and text.strip():
                    return last_chunk
        if not last_chunk.get("done"):
            raise self._server.make_disconnect_error()
        return last_chunk

    def close(self) -> None:
        self._server.close()
