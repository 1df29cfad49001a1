"""Static HTML output for a cell. It renders without a kernel, so it works in a saved notebook."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from hailo_lab.display import STYLE
from hailo_lab.display.trace import format_trace, render_trace_html
from hailo_lab.display.turn import TurnViewModel, render_turn_html
from hailo_lab.events import Event, Reply, Trace
from hailo_lab.prompting.composer import Context


@dataclass(frozen=True, repr=False)
class HtmlView:
    """HTML output with a plain-text fallback."""

    html: str
    text: str

    def _repr_html_(self) -> str:
        return f"<style>{STYLE}</style>{self.html}"

    def __repr__(self) -> str:
        return self.text


def show_turn(events: Generator[Event]) -> Reply:
    """Stream a turn into the running cell. After an error or interrupt, the partial output stays visible."""
    turn, output = TurnViewModel(), DisplayHandle()
    output.display(HtmlView(turn.to_html(), ""))
    try:
        with closing(events):
            for event in events:
                turn.add_event(event)
                output.update(HtmlView(turn.to_html(), turn.text))
    finally:
        if turn.reply is None:
            output.update(HtmlView(turn.to_html(error="The turn did not finish."), turn.text))
    assert turn.reply is not None
    _register_reply_formatter(turn.reply)
    return turn.reply


def _register_reply_formatter(streamed_reply: Reply) -> None:
    """Display each `Reply` as a turn, but do not repeat `streamed_reply` as the value of the cell that streamed it."""
    shell = get_ipython()
    if shell is None or shell.display_formatter is None:
        return
    cell = shell.displayhook.exec_result

    def display_reply(reply: Reply) -> None:
        if reply is not streamed_reply or shell.displayhook.exec_result is not cell:
            display(HtmlView(render_turn_html(reply.text, reply.calls, reply), reply.text))

    shell.display_formatter.ipython_display_formatter.for_type(Reply, display_reply)


def render_inspector(trace: Trace, context: Context | None = None) -> HtmlView:
    """Render `trace`, with the token counts of `context`."""
    return HtmlView(render_trace_html(trace, context), format_trace(trace))
