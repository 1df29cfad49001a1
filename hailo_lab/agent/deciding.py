"""Decide on one step of a request, with the language model's help where the reranker's draft is not enough."""

from dataclasses import replace

from hailo_lab.agent.generation import Events
from hailo_lab.agent.turn import Turn
from hailo_lab.events import Message, Rejection
from hailo_lab.prompting.drafting import CallPrefill
from hailo_lab.prompting.results import format_call
from hailo_lab.routing.arguments import Draft
from hailo_lab.routing.decision import Decision, combine_opinions, decide_call, decide_without_tool
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.routing.grounding import ground_call
from hailo_lab.routing.router import RequestStep

_FOLLOW_UP_EXCHANGES = 2


def decide_step(turn: Turn, step: RequestStep) -> Events[Decision]:
    """Decide on the reranker's draft. If that is incomplete or doubtful, the language model writes the call too."""
    if not step.match:
        decision, draft = decide_without_tool(step), Draft()
    elif step.match.candidate.tool in turn.automations.tools and not turn.automations:
        decision, draft = Decision("decline", "there is nothing to list or cancel", repr(turn.automations)), Draft()
    else:
        draft = step.rebuild_draft(turn.state.previous) if step.query.focus else step.draft
        decision = decide_call(step, draft, turn.tools, turn.prompt)
        turn.runner.record_stage_time("route")
        if decision.needs_model:
            written = yield from write_call(turn, step, draft)
            second = decide_call(step, written, turn.tools, turn.prompt)
            decision = second if draft.generated else combine_opinions(decision, second, step, turn.prompt)
            draft = written if decision is second else draft
            turn.runner.record_stage_time("route")
    if decision.outcome == "run" and _may_continue_automation(turn, step, decision):
        decision = replace(decision, outcome="confirm", reason="it follows a timed request, and gives no time")
    turn.trace.routes.append(decision.to_route(step))
    name = step.match.candidate.tool.name if step.match else ""
    if name and decision.outcome != "run":
        rejection = Rejection(
            name, draft.values, "arguments" if decision.outcome == "ask" else "route", decision.reason
        )
        turn.trace.rejections.append(rejection)
    if decision.outcome != "chat":
        turn.state.set_topic(step.text, *((name, draft.values) if decision.outcome != "decline" else ()))
    return decision


def write_call(turn: Turn, step: RequestStep, draft: Draft, error: str = "") -> Events[Draft]:
    """Let the language model write the step's call, and drop the values that it invents."""
    assert step.match
    tool, state = step.match.candidate.tool, turn.state
    prefix = turn.runner.composer.build_prefix(tool)
    is_follow_up = step.prediction.get_probability("follows") > 0.3 or bool(step.query.focus and turn.trace.calls)
    history = state.history.exchanges[-_FOLLOW_UP_EXCHANGES:] if is_follow_up else []
    # A result is anybody's text, so the model does not see it when it writes a call with side effects.
    text = step.query.text[: step.query.focus[1]] if step.query.focus and not turn.trace.calls else step.text
    text = state.prepend_notes(text) if is_follow_up and not has_side_effects(tool) else text
    prefill = CallPrefill(prefix.call_format, tool, text, draft.values, draft.generated)
    parsed = yield from turn.runner.generate(
        prefix, history, Message("user", f"{error}\n{text}".strip(), "request"), prefill
    )
    written = next((call.arguments for call in parsed.calls if call.name == tool.name and not parsed.broken), {})
    return ground_call(step.match.candidate, step.query, draft, written)


def _may_continue_automation(turn: Turn, step: RequestStep, decision: Decision) -> bool:
    """Return whether a follow-up, such as "the fan too", would run at once what the user may have meant for later."""
    if (
        not turn.state.previous.is_timed
        or not step.match
        or step.is_timed
        or step.prediction.get_probability("follows") < 0.5
    ):
        return False
    tool = step.match.candidate.tool
    end_calls = {str(call) for automation in turn.automations for call in automation.end_calls}
    is_ending = all(format_call(call) in end_calls for call in decision.calls)
    return has_side_effects(tool) and tool not in turn.automations.tools and not is_ending
