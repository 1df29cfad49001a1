"""A text input with a submit button."""

from collections.abc import Callable
from pathlib import Path

import anywidget
import traitlets


class TextInput(anywidget.AnyWidget):
    """A widget that calls `action(text)` on Enter or a click.

    The submit message contains the text. `ipywidgets.Text` can submit before it has synchronized the last keystrokes,
    so that "to 45" is received as "to 4".
    """

    _esm = Path(__file__).with_name("text_input.js").read_text(encoding="utf-8")

    placeholder = traitlets.Unicode().tag(sync=True)
    label = traitlets.Unicode().tag(sync=True)
    clear_on_submit = traitlets.Bool().tag(sync=True)
    disabled = traitlets.Bool().tag(sync=True)

    def __init__(
        self, placeholder: str, label: str, action: Callable[[str], object], *, clear_on_submit: bool = False
    ) -> None:
        super().__init__(placeholder=placeholder, label=label, clear_on_submit=clear_on_submit)
        self.on_msg(lambda _widget, message, _buffers: action(message["text"]))
