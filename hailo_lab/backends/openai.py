"""The `openai` backend: any server with OpenAI's chat API, such as llama-server, vLLM or LM Studio."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from hailo_lab.backends.http_client import (
    ServerClient,
    ServerResponseError,
    estimate_chat_tokens,
    format_chat,
    match_model,
)
from hailo_lab.backends.output_limits import StopSequenceFilter, compute_max_tokens
from hailo_lab.backends.protocol import Chat, Request, to_chat
from hailo_lab.backends.tokens import COMMON_CONTROL_TOKENS, estimate_token_count, get_reported_count
from hailo_lab.errors import ModelError
from hailo_lab.events import Usage
from hailo_lab.settings import Settings

# These disable reasoning and the repetition penalty. Some servers reject unknown fields, so each set is tried in order.
_EXTENSIONS = {"chat_template_kwargs": {"enable_thinking": False}, "repeat_penalty": 1.0, "repetition_penalty": 1.0}
_EXTENSION_SETS: tuple[dict[str, Any], ...] = (_EXTENSIONS | {"reasoning_effort": "none"}, _EXTENSIONS, {})
_PREFILL_FIELDS = {"continue_final_message": True, "add_generation_prompt": False}
_PROBE_CHAT = [{"role": "user", "content": "What colour is the sky?"}, {"role": "assistant", "content": "The"}]


class OpenAIBackend:
    """A `Backend` for a model on an OpenAI-compatible server. Probe requests detect the server's features."""

    markers: tuple[str, ...] = COMMON_CONTROL_TOKENS
    parallel = 4

    def __init__(self, target: str, settings: Settings) -> None:
        self._server = server = ServerClient("openai", settings)
        with server.translate_errors():
            models = server.fetch_models()
            if not (name := match_model("openai", target, models)):
                raise ModelError(
                    f"{server.label} does not have {f'the model {target}' if target else 'a chat model'}. "
                    f"Load it there, or name one that it has: {', '.join(list(models)[:20]) or 'none'}."
                )
            self._model, self.name, self.family = name, f"openai:{target or name}", name.lower()
            context_length = models[name].get("max_model_len") or (models[name].get("meta") or {}).get("n_ctx")
            self.capacity: int = min(settings.context_size, context_length or settings.context_size)
            for self._extensions in _EXTENSION_SETS:
                if (base_count := self._probe_prompt_tokens(_PROBE_CHAT[:1], self._extensions)) is not None:
                    break
            # The prefill is one token. A server that starts a new reply instead adds the tokens of a whole turn.
            prefilled_count = self._probe_prompt_tokens(_PROBE_CHAT, self._extensions | _PREFILL_FIELDS)
            self.supports_prefill = (prefilled_count or 0) - (base_count or 0) == 1

    def _probe_prompt_tokens(self, chat: Chat, fields: dict[str, Any]) -> int | None:
        """Generate one token and return the reported prompt size, or None if the server rejects `fields`."""
        body = {"model": self._model, "messages": chat, "max_tokens": 1, "temperature": 0} | fields
        try:
            return get_reported_count(self._server.fetch_json("/chat/completions", body), "usage", "prompt_tokens")
        except ServerResponseError as error:
            if fields and error.status in (400, 422, 500):
                return None
            raise

    def count(self, text: str) -> int:
        return estimate_token_count(text)

    def generate(self, request: Request) -> Generator[str | Usage]:
        chat = to_chat(request.messages)
        chat += [{"role": "assistant", "content": request.opening}] if request.opening else []
        prompt_tokens = estimate_chat_tokens(chat)
        body = {
            "model": self._model,
            "messages": chat,
            "max_tokens": compute_max_tokens(request, prompt_tokens, self.capacity),
            "temperature": request.temperature,
            "stream": True,
            "stream_options": {"include_usage": True},
            **({"stop": request.stop[:4]} if request.stop else {}),
            **self._extensions,
            **(_PREFILL_FIELDS if request.opening else {}),
        }
        output, received_text, chunk_count = StopSequenceFilter(request), "", 0
        usage = finish_reason = None
        chunks = self._server.stream_in_thread("/chat/completions", body)
        with self._server.translate_errors(), closing(chunks):
            for chunk in chunks:
                usage = (chunk or {}).get("usage") or usage
                choice = ((chunk or {}).get("choices") or [{}])[0]
                text = (choice.get("delta") or {}).get("content") or ""
                received_text, chunk_count = received_text + text, chunk_count + bool(text)
                finish_reason = choice.get("finish_reason") or finish_reason
                # Some versions of llama-server echo the prefill before the generated text.
                may_be_echo = request.opening.startswith(received_text) and not finish_reason
                new_text = received_text.removeprefix(request.opening)[len(output.raw_text) :]
                yield output.add_text("" if may_be_echo else new_text)
                if output.is_stopped:
                    finish_reason = "stop"
                    break
        if not finish_reason:
            raise self._server.make_disconnect_error()
        yield output.flush_text()
        yield Usage(
            format_chat(chat),
            prompt_tokens=get_reported_count(usage, "prompt_tokens") or prompt_tokens,
            cached_tokens=get_reported_count(usage, "prompt_tokens_details", "cached_tokens"),
            generated_tokens=get_reported_count(usage, "completion_tokens") or chunk_count,
            finish="length" if finish_reason == "length" else "stop",
        )

    def close(self) -> None:
        self._server.close()
