"""The `ollama` backend. It sends raw prompts, so that replies can be prefilled and the prefix cache always applies."""

import os
from collections.abc import Generator
from contextlib import closing
from itertools import groupby
from typing import Any

from tqdm.auto import tqdm

from hailo_lab.backends import tokens
from hailo_lab.backends.http_client import ServerClient, ServerResponseError
from hailo_lab.backends.output_limits import StopSequenceFilter, compute_max_tokens
from hailo_lab.backends.protocol import Chat, Request
from hailo_lab.backends.template import InferredTemplate
from hailo_lab.errors import ModelError
from hailo_lab.events import Usage
from hailo_lab.settings import Settings

# Unloading drops the cached prefix, so `keep_alive` is long. From 0.30, a change in `shift` reloads the model.
_COMMON_FIELDS = {"think": False, "keep_alive": "1h", "truncate": False, "shift": False}
# A tool call must be able to repeat the quotes and names of the examples.
_NO_PENALTIES = {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
# After this many identical tokens, Ollama ends the stream without a final chunk.
_MAX_REPEATED_TOKENS = 30


class OllamaBackend:
    """A `Backend` for a model on an Ollama server. A missing model is pulled."""

    supports_prefill = True
    parallel = 1

    def __init__(self, target: str, settings: Settings) -> None:
        self._server = server = ServerClient("ollama", settings)
        with server.translate_errors():
            self._model = target or next(iter(server.fetch_models()), "")
            metadata = self._fetch_metadata()
            if not isinstance(metadata, dict):
                raise ModelError(f"{server.label} looks like hailo-ollama. Use the model hailo-ollama:{self._model}.")
            self.name = f"ollama:{self._model}"
            self.family = f"{self._model} {metadata.get('general.basename', '')}".lower().strip()
            context_length = metadata.get(f"{metadata.get('general.architecture')}.context_length")
            self.capacity: int = min(settings.context_size, context_length or settings.context_size)
            self.markers = (*tokens.list_control_tokens(metadata), *tokens.COMMON_CONTROL_TOKENS)
            self._count_tokens = tokens.make_token_counter(metadata)
            # The server reloads the model if these options differ between requests.
            self._options = {"num_ctx": self.capacity} | ({"num_thread": settings.threads} if settings.threads else {})
            self._template = InferredTemplate(self._render_chat)
        self._end_tokens = [token for token in self.markers if token in self._template.turn_end]
        self._cached_text = ""

    def _fetch_metadata(self) -> Any:
        if not self._model:
            raise ModelError(f"{self._server.label} has no models. Name one to pull, such as ollama:qwen2.5:1.5b.")
        body = {"model": self._model, "verbose": True}
        try:
            return self._server.fetch_json("/api/show", body)["model_info"]
        except ServerResponseError as error:
            if error.status != 404:
                raise
        self._pull_model()
        return self._server.fetch_json("/api/show", body)["model_info"]

    def _pull_model(self) -> None:
        """Pull the model, with one progress bar per layer."""
        installed_names = ", ".join(self._server.fetch_models()) or "none"
        updates = (
            update for update in self._server.stream_json("/api/pull", {"model": self._model}) if update.get("total")
        )
        try:
            for (_, total), layer_updates in groupby(updates, lambda update: (update.get("digest"), update["total"])):
                with tqdm(desc=f"Pulling {self._model}", total=total, unit="B", unit_scale=True) as progress:
                    for update in layer_updates:
                        progress.update(update.get("completed", 0) - progress.n)
        except ServerResponseError as error:
            raise ModelError(
                f"Ollama does not have the model {self._model} and could not pull it. "
                f"Check the name and the internet connection. It has: {installed_names}. {error}"
            ) from None

    def _make_body(self, options: dict[str, Any], **fields: Any) -> dict[str, Any]:
        return {"model": self._model, "options": self._options | options, **_COMMON_FIELDS, **fields}

    def _render_chat(self, chat: Chat) -> str:
        """Return the prompt that the server renders for `chat`. This request also loads the model."""
        body = self._make_body({"num_predict": 1}, messages=chat, stream=False, _debug_render_only=True)
        response = self._server.fetch_json("/api/chat", body)
        if "_debug_info" not in response:
            raise ModelError(
                f"{self._server.label} does not return the rendered prompts of {self._model}. "
                f"Upgrade Ollama, or use openai:{self._model} with the same address."
            )
        # In raw mode the server adds the BOS token itself.
        return str(response["_debug_info"]["rendered_template"]).removeprefix("<bos>")

    def count(self, text: str) -> int:
        return self._count_tokens(text)

    def generate(self, request: Request) -> Generator[str | Usage]:
        prompt = tokens.make_encodable(self._template.render_prompt(request.messages, request.opening))
        prompt_tokens = self.count(prompt)
        options = {
            "num_predict": compute_max_tokens(request, prompt_tokens, self.capacity),
            "temperature": request.temperature,
            "stop": [*request.stop, *self._end_tokens],
        }
        body = self._make_body(options | _NO_PENALTIES, prompt=prompt, raw=True, stream=True)
        output, texts = StopSequenceFilter(request), []
        with self._server.translate_errors(), closing(self._server.stream_in_thread("/api/generate", body)) as chunks:
            for chunk in chunks:
                if chunk is None:
                    yield ""
                    continue
                texts.append(chunk.get("response") or "")
                yield output.add_text(texts[-1])
                if chunk.get("done") or output.is_stopped:
                    break
            else:
                last_texts = [text.strip() for text in texts[-_MAX_REPEATED_TOKENS:]]
                if len(last_texts) < _MAX_REPEATED_TOKENS or len(set(last_texts)) > 1:
                    raise self._server.make_disconnect_error()
                chunk = {"done_reason": "length"}
        yield output.flush_text()
        # Ollama does not report cache hits, so they are derived from the previous request.
        cached_text = os.path.commonprefix([self._cached_text, prompt])  # noqa: RUF071  These are not paths.
        self._cached_text = prompt + output.text
        prompt_tokens = tokens.get_reported_count(chunk, "prompt_eval_count") or prompt_tokens
        yield Usage(
            prompt,
            prompt_tokens=prompt_tokens,
            cached_tokens=min(self.count(cached_text), prompt_tokens),
            cached_chars=len(cached_text),
            generated_tokens=tokens.get_reported_count(chunk, "eval_count") or len(texts),
            finish="length" if chunk.get("done_reason") == "length" else "stop",
        )

    def close(self) -> None:
        self._server.close()
