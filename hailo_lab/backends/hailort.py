"""The `hailo` backend: a language model on a Hailo-10H, through `hailo_platform.genai`."""

import logging
import threading
from collections.abc import Generator
from contextlib import ExitStack, closing
from importlib import import_module
from typing import Literal

from hailo_lab.backends import tokens
from hailo_lab.backends.hailo_context import HailoContext
from hailo_lab.backends.output_limits import StopSequenceFilter, compute_max_tokens, is_continuation
from hailo_lab.backends.protocol import Request, TokenizerBusyError, ToolDefinition
from hailo_lab.backends.snapshot_store import SnapshotStore
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.backends.tool_format import read_tool_format
from hailo_lab.errors import ModelError
from hailo_lab.events import Message, Usage
from hailo_lab.hailo_device import check_runtime, open_device, translate_hailort_errors
from hailo_lab.runtime.hefs import fetch_hef
from hailo_lab.settings import Settings

_BOS_TOKENS = ("<|begin_of_text|>", "<｜begin▁of▁sentence｜>", "<bos>")
_SENTINEL = "\x00here"
_STALLED_MESSAGE = (
    "The Hailo device has not answered since a request timed out. Try again. If this repeats, check its power and "
    "`dmesg | grep hailo`, and reboot."
)
_model_slot = threading.Lock()
_stalled_backends: list["HailoBackend"] = []
"""Backends closed while the device was unresponsive. Releasing or garbage-collecting one blocks with the GIL held."""


class HailoBackend:
    """A `Backend` that renders the HEF's chat template and sends only the text that the device has not cached."""

    supports_prefill = True
    parallel = 1

    def __init__(self, target: str, settings: Settings) -> None:
        if _stalled_backends:
            _stalled_backends.pop().close()
        if _stalled_backends:
            raise ModelError(_STALLED_MESSAGE)
        with ExitStack() as stack:
            # HailoRT 5.1.1 does not reject a second model.
            if not _model_slot.acquire(blocking=False):
                raise ModelError("The Hailo device holds one language model at a time. Run Lab.close_all() first.")
            stack.callback(_model_slot.release)
            device = stack.enter_context(open_device())
            name, hef = fetch_hef(target, settings.cache_dir)
            # Hailo's function-calling HEF holds a LoRA adapter, and fails with status 8 unless it is named.
            lora_name = "huggingface_lora_adapter" if "function-calling" in hef.name.lower() else ""
            with translate_hailort_errors(f"load {name}"):
                self._llm = llm = import_module("hailo_platform.genai").LLM(device, str(hef), lora_name=lora_name)
                stack.callback(llm.release)
                # The bindings do not expose the control tokens. Only those of this model tokenize to a single ID.
                candidates = (*_BOS_TOKENS, *tokens.COMMON_CONTROL_TOKENS)
                control_tokens = [text for text in candidates if len(llm.tokenize(text)) == 1]
                bos = next((text for text in _BOS_TOKENS if text in control_tokens), "")
                self._template = ChatTemplate(llm.prompt_template(), bos, llm.get_generation_recovery_sequence())
                self.capacity: int = llm.max_context_capacity()
                model_id = f"{hef} {hef.stat().st_size} {hef.stat().st_mtime_ns} {check_runtime().version}"
                snapshots = SnapshotStore(settings.cache_dir / "contexts", model_id, settings.cache_limit_mb)
                self._context = HailoContext(llm, snapshots, settings.model_timeout)
            self._resources = stack.pop_all()
        self.name, self.family = f"hailo:{target}" if target else "hailo", name.lower()
        self.markers = (*control_tokens, *self._context.end_tokens)
        self.tool_format = read_tool_format(self._template)
        self._lock = threading.Lock()
        self._cached_messages: tuple[Message, ...] = ()
        self._cached_tools: tuple[ToolDefinition, ...] = ()
        self._end_token = ""

    def apply_settings(self, settings: Settings) -> None:
        """Apply `settings.model_timeout` when another Lab opens this model."""
        self._context.timeout = settings.model_timeout

    def count(self, text: str) -> int:
        # The tokenizer is on the device. A new request must not block on it during another generation.
        if not self._lock.acquire(blocking=False):
            raise TokenizerBusyError
        try:
            if self._context.completion is not None:
                raise TokenizerBusyError
            with translate_hailort_errors("count tokens"):
                return self._count_tokens(tokens.make_encodable(text))
        finally:
            self._lock.release()

    def _count_tokens(self, text: str) -> int:
        return len(self._llm.tokenize(text)) if text else 0

    def generate(self, request: Request) -> Generator[str | Usage]:
        context = self._context
        with self._lock, translate_hailort_errors("run the model"):
            if not context.release_completion():
                raise ModelError(_STALLED_MESSAGE)
            prompt = tokens.make_encodable(
                self._template.render_prompt(request.messages, request.opening, request.tools)
            )
            new_text = self._get_uncached_text(request, prompt)
            cached_chars = len(context.text or "")
            # The context is a ring buffer, so an overflow would silently overwrite the system message.
            free_tokens = self.capacity - self._llm.get_context_usage_size()
            if not new_text or self._count_tokens(new_text) + request.max_tokens > free_tokens:
                compute_max_tokens(request, self._count_tokens(prompt), self.capacity, is_resizable=False)
                self._cached_messages = ()
                prefix = self._template.render_prefix(request)
                cached_chars = yield from context.reset_to_prefix(prefix if prompt.startswith(prefix) else "")
                new_text = prompt[len(context.text or "") :]
            cached_text, context_size = context.text or "", self._llm.get_context_usage_size()
            prompt_size = context_size + self._count_tokens(new_text)
            max_tokens = compute_max_tokens(request, prompt_size, self.capacity, is_resizable=False)
            output, generated_count = StopSequenceFilter(request, context.end_tokens), 0
            with closing(context.generate_tokens(new_text, max_tokens, request.temperature, request.stop)) as outputs:
                for text in outputs:
                    was_stopped = output.is_stopped
                    generated_count += text is not None
                    yield output.add_text(text or "")
                    # An abort invalidates the context, so the model gets one more token to end the turn.
                    if was_stopped and text and text.strip() and text not in context.end_tokens:
                        break
            self._end_token = next((end for end in context.end_tokens if output.raw_text.endswith(end)), "")
            reply = Message("assistant", request.opening + output.raw_text.removesuffix(self._end_token))
            self._cached_messages, self._cached_tools = (*request.messages, reply), request.tools
        yield output.flush_text()
        cached_tokens = context_size if cached_chars else 0
        is_truncated = generated_count >= max_tokens and not output.is_stopped
        finish: Literal["stop", "length"] = "length" if is_truncated else "stop"
        yield Usage(cached_text + new_text, prompt_size, cached_tokens, cached_chars, generated_count, finish)

    def _get_uncached_text(self, request: Request, prompt: str) -> str:
        """Return the text that extends the cached context to `request`, or "" if the context must be reset."""
        cached_text, messages = self._context.text, request.messages
        if not cached_text:
            return ""
        if prompt.startswith(cached_text):
            return prompt[len(cached_text) :]
        if request.tools != self._cached_tools or not is_continuation(messages, self._cached_messages):
            return ""
        # Templates rewrite earlier replies (Llama strips them, Qwen3 drops an empty <think>), but not the later text.
        reply_index = len(self._cached_messages) - 1
        marked_messages = [*messages[:reply_index], Message("assistant", _SENTINEL), *messages[reply_index + 1 :]]
        suffix = tokens.make_encodable(
            self._template.render_prompt(marked_messages, request.opening, request.tools).partition(_SENTINEL)[2]
        )
        return suffix[len(self._end_token) :] if suffix.startswith(self._end_token) else ""

    def close(self) -> None:
        with self._lock, translate_hailort_errors("release the model"):
            if self._context.release_completion():
                self._resources.close()
            elif self not in _stalled_backends:
                _stalled_backends.append(self)
                logging.getLogger(__name__).warning("The model stays loaded, because the Hailo device does not answer.")
