"""Decides whether a case passed, and which stage of the turn caused a failure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from hailo_lab.evals.cases import Case
from hailo_lab.evals.matching import has_perfect_matching
from hailo_lab.evals.outcomes import TOOL_BY_DEVICE, Expect, Range, find_answer_mismatches, find_bench_mismatches
from hailo_lab.events import Call, Calling, State, Trace
from hailo_lab.prompting.results import format_call
from hailo_lab.registry import Registry
from hailo_lab.routing.effects import has_side_effects, is_query
from hailo_lab.runtime import files

Stage = Literal["route", "parse", "arguments", "tool", "context", "disabled"]


class CaseResult(BaseModel):
    """The result of one case.

    Attributes:
        false_move: There was a side effect that the case does not expect.
        stage: The likeliest cause of a failure. `why` says how the result differs from the case.
        calls: The last turn's calls. `text` is its answer, `output` the model's raw text, and `trace` is not saved.
        recorded: The names of the tools whose calls were recorded and not run.
        seconds: The mean duration of a turn. `tokens` is the mean number of generated tokens.
    """

    model_config = ConfigDict(validate_assignment=True)

    case: Case
    passed: bool
    false_move: bool = False
    stage: Stage | None = None
    why: files.ValidText = ""
    calls: list[Calling] = []
    recorded: list[str] = []
    text: files.ValidText = ""
    output: files.ValidText = ""
    seconds: float = 0.0
    tokens: float = 0.0
    trace: SkipValidation[Trace | None] = Field(default=None, exclude=True, repr=False)


def score_turns(
    case: Case, before: State, after: State, turns: Sequence[Sequence[Call]], tools: Registry, simulated: set[str]
) -> CaseResult:
    """Compare the bench state and each turn's calls with `case`. The text of the answer is ignored.

    The tools named in `simulated` are scored by the bench state alone, so they may read the bench.
    """
    calls = [call for turn in turns for call in turn]
    unintended = _find_unintended_calls(case, turns[-1], tools)
    off_bench = [call for call in unintended if call.name not in simulated]
    mismatches: list[str] = []
    if case.expect is not None:
        mismatches += find_bench_mismatches(case.expect, before, after)
        mismatches += _find_device_mismatches(case.expected_device_values, before, after)
        mismatches += find_answer_mismatches(case.expect, calls, case.loose)
        if not case.expected_tool_names:
            unexpected = [call for call in calls if call.result["ok"] and call.name not in simulated]
            mismatches += [f"called {format_call(call)}, expected no call" for call in unexpected]
        elif case.calls is None:
            mismatches += [f"also called {format_call(call)}" for call in off_bench]
    if case.calls is not None and not has_perfect_matching(case.calls, turns[-1], tools, case.loose):
        actual, expected = ", ".join(map(format_call, turns[-1])), ", ".join(map(str, case.calls))
        mismatches.append(f"called {actual or 'nothing'}, expected {expected or 'no call'}")
    # `case.calls` covers the last turn only, so an earlier turn may have changed the bench legitimately.
    if case.expect is None and len(turns) > 1:
        has_side_effect = bool(unintended)
    else:
        has_side_effect = bool(off_bench) or _has_unexpected_change(case, before, after, tools)
    return CaseResult(
        case=case,
        passed=not mismatches,
        false_move=bool(mismatches) and has_side_effect,
        why="; ".join(mismatches),
        calls=[Calling(call.name, call.arguments) for call in turns[-1]],
    )


def _find_device_mismatches(expected_values: Mapping[str, Any], before: State, after: State) -> Iterator[str]:
    """Yield a message for each added device that differs from `expected_values`, or else from `before`."""
    for name, expected in (before.get("devices", {}) | expected_values).items():
        actual = after["devices"][name]
        if not (actual is not None and actual in expected if isinstance(expected, Range) else actual == expected):
            yield f"{name} is {actual}, expected {expected}"


def _has_unexpected_change(case: Case, before: State, after: State, tools: Registry) -> bool:
    """Return whether a device changed that neither `case.expect` nor an expected call covers."""
    devices = case.expected_devices.union(
        *(tools.resolve_device_names(call.name) for call in case.calls or () if call.name in tools)
    )
    covered_values = {name: value for name, value in after.get("devices", {}).items() if name in devices}
    builtin_state = after | {name: before[name] for name in devices & TOOL_BY_DEVICE.keys()}
    return any(find_bench_mismatches(Expect(), before, builtin_state)) or any(
        _find_device_mismatches(covered_values, before, after)
    )


def _find_unintended_calls(case: Case, calls: Sequence[Call], tools: Registry) -> list[Call]:
    """Return the calls with side effects beyond those that the case expects. A case's own tools have no effects."""
    remaining = Counter(call.name for call in case.calls or ())
    unintended = []
    for call in calls if case.tools is None else ():
        if call.name not in tools or not has_side_effects(tool := tools[call.name]) or is_query(tool, call.arguments):
            continue
        remaining[call.name] -= 1
        serves_outcome = not case.calls and (
            call.name in case.expected_tool_names or case.expected_devices & tools.resolve_device_names(call.name)
        )
        if remaining[call.name] < 0 and not serves_outcome:
            unintended.append(call)
    return unintended


def find_failed_stage(case: Case, traces: Sequence[Trace]) -> Stage:
    """Return the stage that most likely caused a failure, from the traces of the case's turns."""
    traces = traces if case.calls is None else traces[-1:]
    calls = [call for trace in traces for call in trace.calls]
    rejections = [rejection for trace in traces for rejection in trace.rejections]
    if not case.expected_tool_names:
        return "route"
    # Dropped history matters only if the language model ran.
    if any(trace.dropped_turns for trace in traces) and any(trace.steps for trace in traces):
        return "context"
    if any(not call.result["ok"] for call in calls) or any(r.stage == "approval" for r in rejections):
        return "tool"
    if any(rejection.stage == "parse" for rejection in rejections):
        return "parse"
    # A call that fails verification is declined for its arguments, after its tool was selected.
    routes = [route for trace in traces for route in trace.routes]
    unverified_reasons = {r.reason for r in routes if r.outcome == "decline" and r.verification is not None}
    selected = {r.name for r in rejections if r.stage == "arguments" or r.reason in unverified_reasons}
    return "arguments" if selected | {call.name for call in calls} == set(case.expected_tool_names) else "route"
