"""Run the language model for a turn, and record its passes in the trace."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

from hailo_lab.backends import Model, Request
from hailo_lab.events import Event, Message, Step, Trace, Usage
from hailo_lab.prompting.composer import Composer, PromptPrefix
from hailo_lab.prompting.drafting import CallPrefill
from hailo_lab.prompting.history import Exchange
from hailo_lab.prompting.parser import ParsedOutput
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.prompting.results import RESULT_PREFIX
from hailo_lab.prompting.stream_reader import OutputReader
from hailo_lab.registry import Registry

_MAX_CALL_TOKENS = 500

type Events[T] = Generator[Event, None, T]
type TextHandler = Callable[[str], Events[bool]]
"""Receives each piece of an answer in words, and returns whether generation should continue."""


class GenerationRunner:
    """Runs the model's passes of one turn. `prefix` is the prefix that it used last."""

    def __init__(self, model: Model, tools: Registry, prompt: Prompt, trace: Trace, cancel: threading.Event) -> None:
        self._model, self._tools, self._prompt, self._trace, self._cancel = model, tools, prompt, trace, cancel
        self._stage_start = time.perf_counter()
        self.composer = Composer(list(tools), prompt, model)
        self.prefix: PromptPrefix | None = None

    def generate(
        self,
        prefix: PromptPrefix,
        history: Sequence[Exchange],
        message: Message,
        prefill: CallPrefill | None = None,
        handle_text: TextHandler | None = None,
    ) -> Events[ParsedOutput]:
        """Run one pass: a call if there is a `prefill`, else words, or either of them in model-only mode."""
        messages, token_limit = self.composer.compose_messages(prefix, history, message)
        self.prefix, is_assisted = prefix, not self._prompt.model_only
        opening = prefill.opening if prefill else prefix.call_format.text_prefix
        opening = opening if is_assisted and self._model.backend.supports_prefill else ""
        reader = OutputReader({tool.name: tool.schema for tool in self._tools}, prefix.call_format.text_prefix, opening)
        # In model-only mode, `max_tokens` counts only words, so the backend cannot apply it.
        word_limit_reached = threading.Event()
        request = Request(
            tuple(messages),
            prefix_message_count=len(prefix.messages),
            opening=opening,
            stop=(f"\n{RESULT_PREFIX}",),  # Otherwise a model may invent its call's result.
            stop_condition=reader.is_call_complete if prefill else lambda _: word_limit_reached.is_set(),
            draft_continuation=prefill.predict_continuation if prefill else None,
            max_tokens=min(token_limit, self._prompt.max_tokens if is_assisted and not prefill else _MAX_CALL_TOKENS),
            temperature=self._prompt.temperature,
            tools=prefix.tools,
        )
        usage, stage, word_tokens, is_complete = Usage(), "wait", 0, True
        with closing(self._model.stream(request, self._cancel)) as pieces:
            for piece in pieces:
                self.record_stage_time(stage)
                if isinstance(piece, Usage):
                    usage = replace(piece, finish="length") if word_limit_reached.is_set() else piece
                elif not isinstance(piece, str):
                    yield piece
                elif not word_limit_reached.is_set():
                    stage, text = "generate" if piece else "read", reader.add_text(piece)
                    word_tokens += bool(text and not is_assisted)
                    is_complete = not (text and handle_text) or (yield from handle_text(text))
                    if not is_complete:
                        break
                    if word_tokens >= self._prompt.max_tokens:
                        word_limit_reached.set()
        rest, parsed = reader.finish_parsing(usage.finish)
        self._trace.steps.append(Step(prefix.call_format.name, tuple(messages), opening, reader.output, usage))
        self._trace.repairs += parsed.repairs
        if rest and handle_text and is_complete:
            yield from handle_text(rest)
        if usage.finish == "length" and not prefill:
            self._trace.ending = "length"
        return parsed

    def record_stage_time(self, stage: str) -> None:
        """Add the seconds since the previous call to `trace.seconds[stage]`."""
        now, seconds = time.perf_counter(), self._trace.seconds
        seconds[stage], self._stage_start = seconds.get(stage, 0.0) + now - self._stage_start, now
