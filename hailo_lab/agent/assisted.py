"""The default turn: the reranker splits and routes the request, and each step is drafted, verified and run."""

from collections.abc import Sequence
from contextlib import suppress

from hailo_lab.agent.chat import answer_with_text, report_result
from hailo_lab.agent.conditions import decide_reading, find_requirements
from hailo_lab.agent.deciding import decide_step, write_call
from hailo_lab.agent.generation import Events
from hailo_lab.agent.scheduling import Plan, merge_plans, plan_automations
from hailo_lab.agent.turn import Turn
from hailo_lab.errors import InputError
from hailo_lab.events import Call, Route
from hailo_lab.prompting import results
from hailo_lab.prompting.history import Exchange
from hailo_lab.registry import ValidatedCall
from hailo_lab.routing.arguments import Draft, PreviousTurn
from hailo_lab.routing.conditions import build_condition
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.routing.encoding import get_stems
from hailo_lab.routing.labels import Intent, TriggerKind
from hailo_lab.routing.router import CERTAIN_RELEVANCE, RequestStep, Router


def answer_request(turn: Turn, text: str) -> Events[None]:
    """Carry out the steps of `text` in order, and stop at the first that asks, fails or is refused."""
    state = turn.state
    steps = _route_request(turn, text)
    pending_calls, state.pending_calls = [call for call in state.pending_calls if call.name in turn.tools], []
    is_request = any(step.relevance >= turn.prompt.run_threshold for step in steps)
    intent = steps[0].intent if len(steps) == 1 and not is_request else None
    if intent == Intent.AGAIN and state.repeatable_request:
        text, intent = state.repeatable_request, None
        steps = _route_request(turn, text)
    turn.runner.record_stage_time("route")
    if intent in (Intent.YES, Intent.NO, Intent.AGAIN) and (pending_calls or not state.history.ends_with_question()):
        yield from _answer_confirmation(turn, steps[0], pending_calls)
        return
    yield from _run_steps(turn, steps)
    if turn.trace.automations:
        yield from turn.add_text("Automations end when this process ends.")
    if state.pending_calls:
        yield from turn.add_text(results.write_confirmation(state.pending_calls))
    if turn.trace.calls or any(route.outcome != "chat" for route in turn.trace.routes):
        state.repeatable_request = text if turn.trace.calls or turn.trace.automations else ""
    if not turn.text and not turn.cancel.is_set():
        yield from turn.add_text("OK, I did nothing.")


def _route_request(turn: Turn, text: str) -> list[RequestStep]:
    """Route `text`. The tools that list and cancel automations are scored only if another tool is not certain."""
    chat_tools, arguments = turn.automations.tools, (turn.prompt, turn.settings.cache_dir, turn.state.previous)
    steps = Router([tool for tool in turn.tools if tool not in chat_tools], *arguments).route(text)
    step = steps[0]
    is_open = len(steps) == 1 and not step.is_example and step.relevance < CERTAIN_RELEVANCE
    if is_open and (turn.automations or step.intent in (Intent.COMMAND, Intent.QUESTION)):
        others = Router([tool for tool in turn.tools if tool in chat_tools], *arguments).route(text)
        if others[0].relevance >= max(step.relevance, turn.prompt.run_threshold):
            return others
    return steps


def _run_steps(turn: Turn, steps: Sequence[RequestStep]) -> Events[None]:
    """Plan every automation first, so that nothing runs if one cannot be built."""
    requirements = find_requirements(steps)
    try:
        plans = yield from plan_automations(turn, steps, requirements)
    except InputError as error:
        turn.trace.routes.append(
            Route(turn.trace.request, reason=f"no automation can be built: {error}", outcome="decline")
        )
        turn.state.previous = PreviousTurn(turn.state.previous.calls, turn.trace.request, is_timed=True)
        yield from turn.record_ending("rejected", f"{error} So I did nothing, and scheduled nothing.")
        return
    for index in merge_plans(plans, requirements):
        del requirements[index]
    outcomes: dict[int, bool | None] = {
        i: True for i, step in enumerate(steps) if step.trigger_kind != TriggerKind.NONE
    }
    for index, required in requirements.items():
        for condition in sorted(required.keys() - outcomes.keys()):
            outcomes[condition] = yield from _check_condition(turn, steps[condition])
            if outcomes[condition] is None:
                return
        if any(outcomes[condition] != expected for condition, expected in required.items()):
            yield from turn.add_text(f'So I skipped "{steps[index].text.rstrip(".!?")}".')
        elif not (
            yield from _start_automation(turn, plans[index]) if index in plans else _run_step(turn, steps[index])
        ):
            if remaining := [steps[other].text.rstrip(".!?") for other in requirements if other > index]:
                yield from turn.add_text(f"Not done, so ask again afterwards: {', '.join(remaining)}.")
            break
    if plans:
        last = plans[max(plans)].calls[-1]
        turn.state.previous = PreviousTurn(
            turn.state.previous.calls, turn.trace.request, last.name, last.arguments, True
        )


def _answer_confirmation(turn: Turn, step: RequestStep, pending_calls: list[ValidatedCall]) -> Events[None]:
    if step.intent == Intent.YES and pending_calls:
        names = tuple(call.name for call in pending_calls)
        turn.trace.routes.append(Route(step.text, names, True, step.scores, "the user confirmed the call", "run"))
        yield from _run_calls(turn, turn.state.previous.user_text or step.text, pending_calls)
    else:
        turn.trace.routes.append(Route(step.text, (), False, step.scores, "no call was confirmed", "decline"))
        yield from turn.add_text(
            "OK, I did nothing." if step.intent == Intent.NO else "No call is waiting, so I did nothing."
        )


def _run_step(turn: Turn, step: RequestStep) -> Events[bool]:
    """Carry out one step, and return whether the turn should continue."""
    decision = yield from decide_step(turn, step)
    if turn.cancel.is_set():
        return (yield from turn.record_ending("cancelled"))
    match decision.outcome:
        case "run":
            return (yield from _run_calls(turn, step.text, decision.calls, step))
        case "confirm":
            turn.state.pending_calls = decision.calls
            return (yield from turn.record_ending("asked"))
        case "ask":
            return (yield from turn.record_ending("asked", decision.message))
        case "decline":
            yield from turn.add_text(decision.message)
            return True
        case "chat":
            return (yield from answer_with_text(turn, step.text))


def _run_calls(
    turn: Turn, user_text: str, calls: Sequence[ValidatedCall], step: RequestStep | None = None
) -> Events[bool]:
    for validated_call in calls:
        call = yield from turn.execute_call(validated_call)
        if call and not call.result["ok"] and step and (corrected := (yield from _correct_lookup(turn, step, call))):
            turn.trace.calls.pop()
            turn.trace.repairs.append(f"{results.format_call(call)} failed, and the model rewrote it")
            call = yield from turn.execute_call(corrected)
        if not call:
            return False
        turn.state.history.exchanges.append(Exchange(user_text, [(turn.tools[call.name], call.arguments)]))
        turn.state.set_topic(user_text, call.name, call.arguments)
        yield from report_result(turn, call, user_text)
        if not call.result["ok"]:
            return (yield from turn.record_ending("error"))
    return True


def _correct_lookup(turn: Turn, step: RequestStep, call: Call) -> Events[ValidatedCall | None]:
    """Let the model rewrite the text of a read-only call that failed, as from "Oslo" to "Europe/Oslo".

    The new text must keep every word and number of the old, so that the call still means the same.
    """
    tool = turn.tools[call.name]
    texts = {name: value for name, value in call.arguments.items() if isinstance(value, str)}
    texts = {name: value for name, value in texts.items() if "enum" not in tool.schema["properties"].get(name, {})}
    if not texts or turn.cancel.is_set() or has_side_effects(tool):
        return None
    draft = Draft({name: value for name, value in call.arguments.items() if name not in texts}, generated=list(texts))
    written = yield from write_call(
        turn, step, draft, f"{results.format_call(call)} failed: {call.result['error'][:300]}"
    )
    is_same = all(get_stems(text) <= get_stems(str(written.values.get(name, ""))) for name, text in texts.items())
    with suppress(InputError):
        return (
            turn.tools.validate_call(tool.name, written.values)
            if is_same and written.values != call.arguments
            else None
        )
    return None


def _check_condition(turn: Turn, step: RequestStep) -> Events[bool | None]:
    """Take the reading that a condition needs, and return whether it holds. None ends the turn."""
    try:
        reading = yield from decide_reading(turn, step)
        if not (yield from _run_calls(turn, step.text, [reading])):
            raise InputError("the reading failed")
        result = turn.trace.calls[-1].result.get("result")
        return build_condition(step, reading.arguments, result).is_met(result)
    except InputError as error:
        yield from turn.record_ending("rejected", f'I could not check "{step.text}" ({error}), so I did not act on it.')
        return None


def _start_automation(turn: Turn, plan: Plan) -> Events[bool]:
    """Ask for approval and add the automation. Return whether the turn should continue."""
    for call in [*plan.calls, *plan.end_calls]:
        if not turn.request_approval(call):
            return (yield from turn.report_refusal(call))
    if turn.cancel.is_set():
        return (yield from turn.record_ending("cancelled"))
    automations = turn.automations
    try:
        if schedule := plan.compute_schedule(automations.clock.get_time()):
            automation = automations.add(
                plan.text, plan.calls, schedule, duration=plan.duration, end_calls=plan.end_calls
            )
        else:
            assert plan.duration
            with automations.track_start(
                plan.text, plan.calls, duration=plan.duration, end_calls=plan.end_calls
            ) as automation:
                call_count = len(turn.trace.calls)
                if not (yield from _run_calls(turn, plan.text, plan.calls)):
                    with suppress(InputError):  # An emergency stop may have cancelled it already.
                        automations.cancel(automation, run_end_calls=len(turn.trace.calls) > call_count)
                    return False
    except InputError as error:
        return (yield from turn.record_ending("rejected", f"{error} I did not schedule it."))
    turn.trace.automations.append(str(automation))
    yield from turn.add_text(f"Automation {automation}")
    return True
