"""Renders a turn's trace as HTML or text."""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from hailo_lab.display.bench import describe_bench
from hailo_lab.display.render import render_template
from hailo_lab.events import Route, Step, Trace
from hailo_lab.prompting.composer import Context
from hailo_lab.prompting.results import format_call, format_result

_MAX_END_MARKER_LENGTH = 24
_MAX_SCORES = 5


class PromptSegment(NamedTuple):
    """A substring of the prompt that belongs to one part, and is either fully cached or not cached."""

    part: str
    cached: bool
    text: str


def split_prompt(step: Step) -> list[PromptSegment]:
    """Split the exact prompt of `step` at each change of message part, and at the end of the cached prefix."""
    prompt, cached_end = step.usage.prompt, step.usage.cached_chars
    part_ends: list[tuple[str, int]] = []
    end = 0
    for message in step.messages:
        # A message that the backend escaped is not found, and joins the next segment.
        if (index := prompt.find(message.content, end)) >= 0:
            end = index + len(message.content)
            end = prompt.find("\n", end, end + _MAX_END_MARKER_LENGTH) + 1 or end
            part_ends.append((message.part, end))
    part_ends.append(("opening" if step.opening or not step.messages else step.messages[-1].part, len(prompt)))
    segments, start = [], 0
    for part, group in groupby(part_ends, key=itemgetter(0)):
        _, end = max(group)
        segments.append(PromptSegment(part, True, prompt[start : min(end, cached_end)]))
        segments.append(PromptSegment(part, False, prompt[max(start, cached_end) : end]))
        start = end
    return [segment for segment in segments if segment.text]


def render_trace_html(trace: Trace, context: Context | None = None) -> str:
    """Render the routing, the timeline, each pass and the outcome. `context` adds the token counts by tool."""
    return render_template(
        "trace.html",
        trace=trace,
        context=context,
        routes=[(route, _get_top_scores(route)) for route in trace.routes],
        thresholds=_list_thresholds(trace),
        steps=[(step, split_prompt(step)) for step in trace.steps],
        outcome=_list_outcome_rows(trace),
    )


def format_trace(trace: Trace) -> str:
    """Return `trace` as labelled lines. The cached prefix of each prompt is omitted."""
    rows = [("model", trace.model)]
    for route in trace.routes:
        scores = ", ".join(f"{name} {score:.2f}" for name, score in _get_top_scores(route))
        rows.append(("route", f"{route.text!r}: {_describe_decision(route)} [{scores}]"))
    if trace.routes and (thresholds := _list_thresholds(trace)):
        rows.append(("cutoffs", ", ".join(f"{outcome}_threshold {value:g}" for outcome, value in thresholds)))
    for step in trace.steps:
        usage = step.usage
        rows += [
            ("prompt", f"{usage.prompt_tokens} tokens, {usage.cached_tokens} cached, {step.format} format"),
            ("new text", repr(usage.prompt[usage.cached_chars :])),
            ("output", f"{step.output!r} ({usage.generated_tokens} generated)"),
        ]
    rows += _list_outcome_rows(trace)
    rows.append(("time", ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in trace.seconds.items())))
    return "\n".join(f"{label:<9}{text}" for label, text in rows)


def _list_outcome_rows(trace: Trace) -> list[tuple[str, str]]:
    rows = [("repair", repair) for repair in trace.repairs]
    rows += [("rejected", f"{format_call(call)} at the {call.stage} stage: {call.reason}") for call in trace.rejections]
    rows += [("call", f"{format_call(call)} → {format_result(call.result)}") for call in trace.calls]
    if trace.before and trace.after:
        before, after = describe_bench(trace.before), describe_bench(trace.after)
        rows.append(("bench", f"{after} (unchanged)" if before == after else f"{before} → {after}"))
    dropped = f"; {trace.dropped_turns} old turns dropped to make room" if trace.dropped_turns else ""
    return [
        *rows,
        ("context", f"{trace.context_used} of {trace.context_capacity} tokens{dropped}"),
        ("ending", trace.ending),
    ]


def _list_thresholds(trace: Trace) -> list[tuple[str, float]]:
    thresholds = {"confirm": trace.confirm_threshold, "run": trace.run_threshold}
    return [(outcome, value) for outcome, value in thresholds.items() if value is not None]


def _describe_decision(route: Route) -> str:
    decision = " ".join([route.outcome, *route.tools])
    return f"{decision} ({route.reason})" if route.reason else decision


def _get_top_scores(route: Route) -> list[tuple[str, float]]:
    return sorted(route.scores.items(), key=lambda item: -item[1])[:_MAX_SCORES]
