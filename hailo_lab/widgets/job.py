"""The background job of a panel, and the widget factories that panels share."""

import logging
import threading
from collections.abc import Callable, Iterable
from html import escape

import ipywidgets as w

from hailo_lab.display.turn import TurnViewModel
from hailo_lab.errors import LabError
from hailo_lab.events import Event, Reply

log = logging.getLogger(__name__)


def make_heading(text: str) -> w.HTML:
    """Return a small heading."""
    return w.HTML(f'<div class="hl-title"><b>{escape(text)}</b></div>')


def make_box(css_class: str, *children: w.Widget) -> w.Box:
    """Return a container with a `css_class` from panels.css."""
    return w.Box(children, _dom_classes=[css_class])


def stream_turn(output: w.HTML, start: Callable[[], Iterable[Event]]) -> Reply | None:
    """Render the events of `start()` in `output`. Display a LabError below the partial turn."""
    turn = TurnViewModel()
    output.value = turn.to_html()
    try:
        for event in start():
            turn.add_event(event)
            output.value = turn.to_html()
    except LabError as error:
        output.value = turn.to_html(error=str(error))
    return turn.reply


class Job:
    """Runs one action at a time in a thread. An action must not print, because the output would go to another cell.

    Attributes:
        cancel: Set by the Stop button. The action must poll it.
        stop_button: The Stop button.
        status_line: Displays progress and errors.
        idle_widgets: Widgets that are disabled while an action runs.
    """

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self.stop_button = self.make_button("Stop", self.cancel.set)
        self.status_line = w.HTML()
        self.idle_widgets: list[w.Widget] = []
        self._lock = threading.Lock()
        self.stop_button.disabled = True

    def make_button(self, label: str, action: Callable[[], object], style: str = "", tooltip: str = "") -> w.Button:
        """Return a button that calls `action()`, and displays any exception in the status line."""
        layout = {"width": "auto", "flex": "none"}
        button = w.Button(description=label, button_style=style, tooltip=tooltip, layout=layout)
        button.on_click(lambda _: self._run_action(action))
        return button

    def start(self, action: Callable[[], object]) -> bool:
        """Start `action` and return True, or return False if another action is running."""
        if not self._lock.acquire(blocking=False):
            return False
        self.cancel.clear()
        self.set_status("")
        self._update_controls(is_busy=True)
        threading.Thread(target=self._run_thread, args=[action], daemon=True).start()
        return True

    def wait(self) -> None:
        """Block until the running action ends."""
        with self._lock:
            pass

    def set_status(self, text: str, *, is_error: bool = False) -> None:
        """Display plain `text` in the status line."""
        css_class = "hl-bad" if is_error else "hl-muted"
        html = f'<div class="hl"><p class="{css_class}" role="status">{escape(text)}</p></div>'
        self.status_line.value = html if text else ""

    def _run_action(self, action: Callable[[], object]) -> None:
        try:
            action()
        except LabError as error:
            self.set_status(str(error), is_error=True)
        except Exception as error:  # A callback or thread has no cell that could display the traceback.
            log.debug("A panel action failed", exc_info=True)
            self.set_status(f"{type(error).__name__}: {error}", is_error=True)

    def _run_thread(self, action: Callable[[], object]) -> None:
        try:
            self._run_action(action)
        finally:
            self._update_controls(is_busy=False)
            self._lock.release()

    def _update_controls(self, *, is_busy: bool) -> None:
        self.stop_button.disabled = not is_busy
        for widget in self.idle_widgets:
            widget.disabled = is_busy
