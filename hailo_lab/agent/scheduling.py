"""Turn the timed and triggered steps of a request into automations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from hailo_lab.agent.conditions import decide_reading
from hailo_lab.agent.deciding import decide_step
from hailo_lab.agent.generation import Events
from hailo_lab.agent.turn import Turn
from hailo_lab.automations import Once, PlannedCall, Schedule, Trigger, parse_duration, parse_schedule
from hailo_lab.automations.definition import DEFAULT_POLL_INTERVAL, add_seconds
from hailo_lab.automations.segmentation import find_time_phrases
from hailo_lab.errors import InputError
from hailo_lab.prompting.results import format_call, format_result
from hailo_lab.registry import ValidatedCall
from hailo_lab.routing.arguments import PreviousTurn
from hailo_lab.routing.conditions import build_condition
from hailo_lab.routing.decision import decide_call
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.routing.encoding import get_stems, split_identifier
from hailo_lab.routing.labels import Timing, TriggerKind
from hailo_lab.routing.router import RequestStep, Router

_REMOTE_POLL_INTERVAL = 60
_MIN_SEQUEL_PROBABILITY = 0.2
_END_REQUESTS = ("turn it off", "stop it", "close it")
"""The follow-ups that the reranker resolves to find the call that ends a duration."""
_START_TIMINGS = (Timing.DELAY, Timing.CLOCK, Timing.INTERVAL)


@dataclass(frozen=True)
class Plan:
    """An automation that has been checked, and neither approved nor added.

    Attributes:
        phrases: The step's time phrases. Delays count from approval, so the schedule is computed after it.
        previous: The timed step that this one follows, as in "for 5 seconds, then ...".
    """

    text: str
    calls: list[ValidatedCall]
    phrases: Mapping[Timing, str]
    trigger: Trigger | None
    duration: float | None
    end_calls: list[ValidatedCall]
    previous: "Plan | None"

    def compute_schedule(self, now: datetime) -> Schedule | None:
        """Return when the calls start. None is now. Raise InputError if that is not exact."""
        start = self.previous.compute_end_time(now) if self.previous else now
        delay, clock, interval = (self.phrases.get(timing, "") for timing in _START_TIMINGS)
        schedule = parse_schedule(start, delay=delay, clock=clock, interval=interval)
        if self.trigger and (schedule or self.previous):
            raise InputError("An automation can wait for a trigger or for a time, but not for both.")
        return self.trigger or schedule or (Once(time=start) if self.previous else None)

    def compute_end_time(self, now: datetime) -> datetime:
        """Return when the step is over. Raise InputError if it repeats or waits for a trigger."""
        schedule = self.compute_schedule(now)
        if schedule is not None and not isinstance(schedule, Once):
            raise InputError("A step cannot follow one that repeats or waits for a trigger.")
        return add_seconds(schedule.time if schedule else now, self.duration or 0)


def plan_automations(
    turn: Turn, steps: Sequence[RequestStep], requirements: Mapping[int, Mapping[int, bool]]
) -> Events[dict[int, Plan]]:
    """Return the plan of each timed or triggered step, by index. Raise InputError if one cannot be built."""
    plans, triggers = dict[int, Plan](), dict[int, Trigger]()
    for index, required in requirements.items():
        step, previous = steps[index], plans.get(index - 1)
        awaited = next((other for other in required if steps[other].trigger_kind != TriggerKind.NONE), None)
        phrases = find_time_phrases(step)
        previous = previous if previous and _is_sequel(step) else None
        if awaited is None and not previous and not step.is_timed:
            continue
        decision = yield from decide_step(turn, step)
        if awaited is None and decision.outcome == "chat":
            turn.trace.routes.pop()
            continue
        if decision.outcome == "confirm":
            raise InputError(f"I am not sure that you mean {' and '.join(map(format_call, decision.calls))}.")
        if decision.outcome != "run":
            raise InputError(decision.message or f'I have no tool for "{step.text}".')
        if awaited is not None and awaited not in triggers:
            triggers[awaited] = yield from _build_trigger(turn, steps[awaited])
        is_repeating = awaited is not None or Timing.INTERVAL in phrases
        if is_repeating and required not in ({}, {awaited: True}):
            raise InputError('An automation that repeats or waits cannot also have an "if" or an "otherwise".')
        duration = parse_duration(phrases[Timing.DURATION]) if Timing.DURATION in phrases else None
        if duration and step.find_marked_words(Timing.COUNT):
            raise InputError("An automation cannot have both a count and a duration.")
        end_calls = [_find_end_call(turn, step, call) for call in decision.calls] if duration else []
        trigger = None if awaited is None else triggers[awaited]
        plans[index] = plan = Plan(step.query.text, decision.calls, phrases, trigger, duration, end_calls, previous)
        if not plan.compute_schedule(turn.automations.clock.get_time()) and not duration:
            raise InputError("I could not tell when to do that.")
    return plans


def merge_plans(plans: dict[int, Plan], requirements: Mapping[int, Mapping[int, bool]]) -> list[int]:
    """Join adjacent plans with the same schedule, so that their calls run in order. Return the removed indexes."""
    removed = []
    for index in sorted(plans, reverse=True):
        first, second = plans.get(index - 1), plans[index]
        is_joint = first and requirements[index - 1] == requirements[index] and first.phrases == second.phrases
        if first and is_joint and not second.previous:
            calls, end_calls = first.calls + second.calls, first.end_calls + second.end_calls
            plans[index - 1] = replace(first, calls=calls, end_calls=end_calls)
            removed.append(index)
    return removed


def _is_sequel(step: RequestStep) -> bool:
    """Return whether the step waits for the one before it. Waiting is the safer error, so a low score suffices."""
    words, probabilities = step.prediction.get_timing_distributions()
    is_own = [word.start in range(*step.query.focus or (0, 0)) for word in words]
    return bool(probabilities[is_own, Timing.SEQUEL].max(initial=0) > _MIN_SEQUEL_PROBABILITY)


def _build_trigger(turn: Turn, step: RequestStep) -> Events[Trigger]:
    if step.trigger_kind == TriggerKind.UNSUPPORTED:
        raise InputError(f'I cannot act "{step.text.rstrip(".")}". Say what to do "when" a reading changes.')
    try:
        reading = yield from decide_reading(turn, step)
        if not turn.request_approval(reading):
            raise InputError("the reading was not approved")
        if not (result := turn.tools.run_call(reading, turn.cancel))["ok"]:
            raise InputError(format_result(result))
        condition = build_condition(step, reading.arguments, result["result"])
        condition.is_met(result["result"])
    except InputError as error:
        raise InputError(f'I cannot wait for "{step.text.rstrip(".")}" ({error}).') from None
    return Trigger(
        reading=PlannedCall.model_validate(reading),
        condition=condition,
        is_repeating=step.trigger_kind == TriggerKind.REPEATED,
        poll_interval=_REMOTE_POLL_INTERVAL if turn.tools[reading.name].remote else DEFAULT_POLL_INTERVAL,
    )


def _find_end_call(turn: Turn, step: RequestStep, call: ValidatedCall) -> ValidatedCall:
    """Return the call that undoes `call`: the same with its one boolean inverted, or what "turn it off" means."""
    tool = turn.tools[call.name]
    flags = [name for name in tool.schema["required"] if isinstance(call.arguments.get(name), bool)]
    if has_side_effects(tool) and len(flags) == 1:
        return turn.tools.validate_call(tool.name, call.arguments | {flags[0]: not call.arguments[flags[0]]})
    stems = get_stems(" ".join(split_identifier(tool.name).split()[-1:]))
    related = [other for other in turn.tools if other is tool or stems & get_stems(split_identifier(other.name))]
    previous = PreviousTurn((), step.text, call.name, call.arguments)
    router = Router(related, turn.prompt, turn.settings.cache_dir, previous)
    for request in _END_REQUESTS if has_side_effects(tool) else ():
        end_step = router.route(request)[0]
        decision = decide_call(end_step, end_step.draft, turn.tools, turn.prompt) if end_step.match else None
        if decision and decision.outcome == "run" and len(decision.calls) == 1:
            (end_call,) = decision.calls
            if (end_call.name, end_call.arguments) == (call.name, call.arguments):
                break
            if has_side_effects(turn.tools[end_call.name]):
                return end_call
    raise InputError(f"I know no call that ends {format_call(call)}, so I cannot time it.")
