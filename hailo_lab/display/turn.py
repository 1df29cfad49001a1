"""Renders a turn as HTML: the answer, its calls and its collapsed trace."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hailo_lab.display.render import render_template
from hailo_lab.display.trace import render_trace_html
from hailo_lab.events import Call, Calling, Event, Rejection, Reply, Text, Waiting
from hailo_lab.prompting.results import format_call, format_result

_ENDING_LABELS = {
    "asked": "asked back",
    "cancelled": "stopped",
    "length": "cut off at the length limit",
    "repeated": "ended on a repeated call",
    "max_iterations": "ended at the step limit",
    "rejected": "call rejected",
    "error": "failed",
}


def render_turn_html(text: str, calls: Sequence[Call | Calling], reply: Reply | None = None, *, error: str = "") -> str:
    """Render an answer. It is shown as in progress unless `reply` or `error` is given."""
    return render_template(
        "turn.html",
        text=text,
        calls=[(format_call(call), call.result if isinstance(call, Call) else None) for call in calls],
        format_result=format_result,
        reply=reply,
        error=error,
        ending=reply and _ENDING_LABELS.get(reply.trace.ending),
        trace=reply and render_trace_html(reply.trace),
        credits=reply.credits if reply else {},
    )


def get_attempted_call(reply: Reply) -> Call | Rejection | None:
    """Return the first call that the turn ran or rejected."""
    calls: list[Call | Rejection] = [*reply.calls, *reply.trace.rejections]
    return next(iter(calls), None)


@dataclass
class TurnViewModel:
    """The view model of a turn, which accumulates its events."""

    text: str = ""
    calls: list[Call | Calling] = field(default_factory=list)
    reply: Reply | None = None
    queue_position: int = 0

    def add_event(self, event: Event) -> None:
        """Update the state with `event`."""
        self.queue_position = event.place if isinstance(event, Waiting) else 0
        if isinstance(event, Text):
            self.text += event.text
        elif isinstance(event, Reply):
            self.text, self.calls, self.reply = event.text, list(event.calls), event
        elif not isinstance(event, Waiting):
            self.calls = [*(call for call in self.calls if isinstance(call, Call)), event]

    def to_html(self, error: str = "") -> str:
        """Render the current state. `error` marks the turn as failed."""
        text = (
            f"Waiting for the model: number {self.queue_position} in line"
            if self.queue_position and not error
            else self.text
        )
        return render_turn_html(text, self.calls, self.reply, error=error)
