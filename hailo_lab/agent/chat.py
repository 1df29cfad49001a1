"""Answers in words: conversation, and results that are too complex to show."""

import re

from hailo_lab.agent.generation import Events
from hailo_lab.agent.turn import Turn
from hailo_lab.events import Call, Message
from hailo_lab.prompting import results
from hailo_lab.prompting.history import Exchange
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.routing.reranker import load_reranker

_SENTENCE_END = re.compile(r"(?<=[.!?:]\s)|(?<=\n)")
_MAX_CLAIM_PROBABILITY = 0.8


class _ClaimFilter:
    """Shows the model's answer a sentence at a time, and stops it at one that claims an action or a reading."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._buffer = turn, ""
        self.shown, self.has_claim = "", False

    def handle_text(self, piece: str) -> Events[bool]:
        """Take more of the answer, and return whether generation should continue."""
        *sentences, self._buffer = _SENTENCE_END.split(self._buffer + piece)
        for sentence in sentences:
            yield from self._show_sentence(sentence)
        return not self.has_claim

    def flush_text(self) -> Events[None]:
        """Show the last sentence."""
        yield from self._show_sentence(self._buffer)

    def _show_sentence(self, sentence: str) -> Events[None]:
        if sentence.strip() and not self.has_claim:
            reranker = load_reranker()
            prediction = reranker.predict(reranker.encoder.encode_reply(sentence))
            self.has_claim = prediction.get_probability("claims") > _MAX_CLAIM_PROBABILITY
        if not self.has_claim:
            yield from self._turn.add_text(sentence, is_continuation=bool(self.shown))
            self.shown += sentence


def answer_with_text(turn: Turn, text: str) -> Events[bool]:
    """Let the language model reply to conversation. Return False if the turn was cancelled."""
    history, claims = turn.state.history, _ClaimFilter(turn)
    message = Message("user", turn.state.prepend_notes(text), "request")
    prefix = turn.runner.composer.build_prefix()
    yield from turn.runner.generate(prefix, history.select_conversation(), message, handle_text=claims.handle_text)
    if turn.cancel.is_set():
        return (yield from turn.record_ending("cancelled"))
    yield from claims.flush_text()
    if claims.has_claim:
        turn.trace.repairs.append("The reply was cut where it claimed an action or a reading that no call produced")
    if claims.shown.strip():
        step = turn.trace.steps[-1]
        raw_output, format_name = ("", "") if claims.has_claim else (step.output, step.format)
        history.exchanges.append(
            Exchange(message.content, text=claims.shown, raw_output=raw_output, format_name=format_name)
        )
    if claims.has_claim or not claims.shown.strip():
        yield from turn.add_text("No tool ran, so nothing was changed or read.")
    return True


def report_result(turn: Turn, call: Call, question: str) -> Events[None]:
    """Show a call's result. The model words it only if it is structured data that is long but fits its context."""
    tool, data = turn.tools[call.name], results.write_for_model(call)
    if results.is_complex(tool, call) and turn.runner.composer.truncate_text(data) == data:
        message = Message("user", f"{data}\nUse this result to answer briefly: {question}", "result")
        start_length = len(turn.text)
        prefix = turn.runner.composer.build_prefix()
        yield from turn.runner.generate(prefix, [], message, handle_text=turn.create_text_handler())
        if len(turn.text) > start_length:
            turn.state.add_note(turn.text[start_length:].strip())
            return
    sentence = results.write_for_user(tool, call)
    if call.result == {"ok": True, "result": None} and (not tool.answer or "{result" in tool.answer):
        sentence = "Done." if has_side_effects(tool) else f"{tool.name} returned no reading."
    turn.state.add_note(sentence)
    yield from turn.add_text(sentence)
