"""The `embedded` backend: a GGUF model on the local CPU."""

import codecs
import os
from collections.abc import Generator, Iterator
from importlib.metadata import version
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hailo_lab.backends.context_cache import ContextCache, get_common_prefix_length
from hailo_lab.backends.convert import find_gguf
from hailo_lab.backends.engine import BATCH_SIZE, Engine
from hailo_lab.backends.output_limits import StopSequenceFilter, compute_max_tokens
from hailo_lab.backends.protocol import Request
from hailo_lab.backends.snapshot_store import SnapshotStore
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.backends.tool_format import read_tool_format
from hailo_lab.errors import ModelError
from hailo_lab.events import Usage
from hailo_lab.settings import Settings

_MAX_DRAFT_TOKENS = 10


def _get_default_thread_count() -> int:
    import psutil

    allowed_cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 8
    return int(min(psutil.cpu_count(logical=False) or 2, allowed_cpu_count, 8))


class EmbeddedBackend:
    """A `Backend` that runs any GGUF chat model with the model's own chat template."""

    supports_prefill = True
    parallel = 1

    def __init__(self, target: str, settings: Settings) -> None:
        path = find_gguf(target, settings)
        self._engine = engine = Engine(path, settings.context_size, settings.threads or _get_default_thread_count())
        try:
            if not (template_source := engine.get_metadata("tokenizer.chat_template")):
                raise ModelError(f"{path} has no chat template. Choose an instruct or chat model.")
            self._template = ChatTemplate(template_source, *engine.get_bos_and_eos())
        except ModelError:
            engine.close()
            raise
        self.tool_format = read_tool_format(self._template)
        self.name = f"embedded:{target}" if target else "embedded"
        self.family = (engine.get_metadata("general.name") or path.stem).lower()
        self.capacity = engine.capacity
        self.markers = engine.list_control_tokens()
        # Any control token ends a reply, unless it is part of a call. Llama 3 may start a call with <|python_tag|>.
        call_text = f"<|python_tag|>{self.tool_format.sample_call if self.tool_format else ''}"
        self._end_markers = {marker.encode() for marker in self.markers if marker not in call_text}
        file_status = path.stat()
        model_id = f"{path.name} {file_status.st_size} {file_status.st_mtime_ns} {version('llama-cpp-python')}"
        snapshots = SnapshotStore(settings.cache_dir / "contexts", model_id, settings.cache_limit_mb)
        self._cache = ContextCache(engine, snapshots)
        self._rng = np.random.default_rng()

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings.threads` when another Lab opens this model."""
        self._engine.threads = settings.threads or _get_default_thread_count()

    def count(self, text: str) -> int:
        return len(self._engine.tokenize(text))

    def generate(self, request: Request) -> Generator[str | Usage]:
        engine = self._engine
        prompt = self._template.render_prompt(request.messages, request.opening, request.tools)
        tokens = engine.tokenize(prompt, add_bos=True)
        max_tokens = compute_max_tokens(request, len(tokens), self.capacity)
        prefix_tokens = engine.tokenize(self._template.render_prefix(request), add_bos=True)
        # The last token is always evaluated again, because its logits select the first output token.
        self._cache.restore_context(tokens[:-1], get_common_prefix_length(prefix_tokens, tokens[:-1]))
        cached_count = len(engine.tokens)
        yield from self._cache.prefill_prefix()
        while len(tokens) - len(engine.tokens) > BATCH_SIZE:
            engine.evaluate_tokens(tokens[len(engine.tokens) : -1][:BATCH_SIZE])
            yield ""

        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        output, generated_count = StopSequenceFilter(request), 0
        finish: Literal["stop", "length"] = "stop"
        for token in self._generate_tokens(tokens, request):
            generated_count += 1
            if engine.is_end_token(token) or engine.decode_token(token) in self._end_markers:
                break
            yield output.add_text(decoder.decode(engine.decode_token(token)))
            if output.is_stopped or generated_count == max_tokens:
                finish = "stop" if output.is_stopped else "length"
                break
        yield output.flush_text()
        uncached_text = b"".join(map(engine.decode_token, tokens[cached_count:])).decode(errors="ignore")
        cached_chars = max(len(prompt) - len(uncached_text), 0)
        yield Usage(prompt, len(tokens), cached_count, cached_chars, generated_count, finish)

    def _generate_tokens(self, prompt: list[int], request: Request) -> Iterator[int]:
        """Yield sampled tokens.

        Draft tokens from `request.draft_continuation` are verified in one batch, at a third of the cost.
        """
        engine, tokens, reply_bytes = self._engine, list(prompt), request.opening.encode()
        while True:
            reply_text = reply_bytes.decode(errors="ignore")
            draft = engine.tokenize(
                draft_text := request.draft_continuation(reply_text) if request.draft_continuation else ""
            )
            if draft and request.stop_condition and request.stop_condition(reply_text + draft_text):
                draft.pop()  # No token follows the last one, so its logits are not needed.
            draft = draft[: min(_MAX_DRAFT_TOKENS, self.capacity - len(tokens))]
            while len(pending_tokens := tokens[len(engine.tokens) :] + draft) > BATCH_SIZE:
                engine.evaluate_tokens(pending_tokens[: min(BATCH_SIZE, len(pending_tokens) - len(draft) - 1)])
            logit_rows = engine.evaluate_tokens(pending_tokens, len(draft) + 1)
            for logits, draft_token in zip(logit_rows, [*draft, None], strict=True):
                token = self._sample_token(logits, request.temperature)
                yield token
                tokens.append(token)
                reply_bytes += engine.decode_token(token)
                if token != draft_token:
                    break
            engine.truncate_context(len(tokens) - 1)

    def _sample_token(self, logits: NDArray[np.float32], temperature: float) -> int:
        if temperature:  # The Gumbel-max trick samples from the softmax.
            return int(np.argmax(logits / temperature + self._rng.gumbel(size=len(logits))))
        return int(np.argmax(logits))

    def close(self) -> None:
        self._cache.clear_swapped_contexts()
        self._engine.close()
