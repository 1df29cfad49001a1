"""Model-only mode: the language model sees every tool, and alone chooses the calls and writes the answer."""

from dataclasses import replace

from hailo_lab.agent.generation import Events
from hailo_lab.agent.turn import Turn
from hailo_lab.errors import InputError
from hailo_lab.events import Message, Rejection
from hailo_lab.prompting import results
from hailo_lab.prompting.call_syntax import ParsedCall
from hailo_lab.prompting.history import Exchange

# Outside the `tool` role, a small model takes a result for another request.
_RESULT_INSTRUCTION = "Tell me the result in a sentence, unless my request needs a different call."


def answer_with_model(turn: Turn, text: str) -> Events[None]:
    """Generate, run the calls that the model wrote, and give it the results, until it writes no new call."""
    history, prefix = turn.state.history, turn.runner.composer.build_full_prefix()
    message = Message("user", text, "request")
    for _ in range(turn.settings.max_iterations):
        parsed = yield from turn.runner.generate(
            prefix, history.exchanges, message, handle_text=turn.create_text_handler()
        )
        if turn.cancel.is_set():
            yield from turn.record_ending("cancelled")
            return
        step, exchange = turn.trace.steps[-1], Exchange(message.content, is_result=message.part == "result")
        calls = [] if parsed.broken else [call for call in parsed.calls if not _is_repeated(turn, call)]
        if parsed.broken:
            is_repeating = any(step.output == earlier.output for earlier in turn.trace.steps[:-1])
        else:
            is_repeating = bool(parsed.calls) and not calls
        if is_repeating:
            # The history gets the results in words, so that it does not teach the model to repeat calls.
            answer = _describe_outcome(turn)
            history.exchanges.append(replace(exchange, text=answer))
            yield from turn.record_ending("repeated" if turn.trace.calls else "rejected", answer)
            return
        if (feedback := (yield from _run_calls(turn, calls))) is None:
            return
        if parsed.broken:
            feedback.append("The call was cut off or cannot be read.")
            turn.trace.rejections.append(Rejection("", {}, "parse", feedback[-1]))
        history.exchanges.append(replace(exchange, text=parsed.text, raw_output=step.output, format_name=step.format))
        if not feedback:
            return
        if calls and not prefix.tools and not turn.trace.rejections:
            feedback.append(_RESULT_INSTRUCTION)
        message = Message("user", "\n".join(feedback), "result")
    yield from turn.record_ending("max_iterations", f"I stopped after {turn.settings.max_iterations} steps.")


def _is_repeated(turn: Turn, written: ParsedCall) -> bool:
    """Return whether an earlier pass of this turn ran or rejected the same call."""
    try:
        call = turn.tools.validate_call(written.name, written.arguments)
    except InputError:
        return any((each.name, each.arguments) == (written.name, written.arguments) for each in turn.trace.rejections)
    return any((each.name, each.arguments) == (call.name, call.arguments) for each in turn.trace.calls)


def _run_calls(turn: Turn, calls: list[ParsedCall]) -> Events[list[str] | None]:
    """Validate and run `calls`. Return the result or error of each for the model, or None if the turn must end."""
    feedback = []
    for index, written in enumerate(calls):
        try:
            validated_call = turn.tools.validate_call(written.name, written.arguments)
        except InputError as error:
            turn.trace.rejections.append(Rejection(written.name, written.arguments, "arguments", str(error)))
            feedback.append(f"{results.RESULT_PREFIX} {written.name}: {error}")
            continue
        if not (call := (yield from turn.execute_call(validated_call))):
            if remaining := ", ".join(other.name for other in calls[index + 1 :]):
                yield from turn.add_text(f"Not done, so ask again afterwards: {remaining}.")
            return None
        feedback.append(turn.runner.composer.truncate_text(results.write_for_model(call)))
    return feedback


def _describe_outcome(turn: Turn) -> str:
    """Return the results of the turn's calls, for a model that wrote no answer."""
    sentences = [results.write_for_user(turn.tools[call.name], call) for call in turn.trace.calls]
    return "\n".join(sentences) or "The model wrote no valid call, so nothing was done."
