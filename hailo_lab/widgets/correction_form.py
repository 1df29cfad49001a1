"""The chat panel's form that chooses the right call for a turn."""

from collections.abc import Callable
from html import escape

import ipywidgets as w

from hailo_lab.display.tool_form import NO_TOOL_CHOICE, list_form_fields, parse_form_values
from hailo_lab.display.turn import get_attempted_call
from hailo_lab.events import Calling, Reply
from hailo_lab.registry import Registry
from hailo_lab.widgets.job import Job, make_box


class CorrectionForm(w.Box):
    """A tool dropdown and its arguments. It calls `submit(call)`, with None for no tool, or `cancel()`."""

    def __init__(
        self,
        reply: Reply,
        tools: Registry,
        job: Job,
        submit: Callable[[Calling | None], object],
        cancel: Callable[[], object],
    ) -> None:
        self._tools, self._attempted_call = tools, get_attempted_call(reply)
        self._fields = make_box("hl-stack")
        self._tool = w.Dropdown(
            options=[NO_TOOL_CHOICE, *tools.names], description="Right tool", layout={"width": "auto"}
        )
        self._tool.observe(lambda _: self._update_fields(), "value")
        if self._attempted_call and self._attempted_call.name in tools:
            self._tool.value = self._attempted_call.name
        buttons = [
            job.make_button("Add as example and test", lambda: submit(self._build_call()), "primary"),
            job.make_button("Cancel", cancel),
        ]
        heading = w.HTML(f'<div class="hl mathjax_ignore">What should “{escape(reply.trace.request)}” do?</div>')
        children = [heading, self._tool, self._fields, make_box("hl-row", *buttons)]
        super().__init__(children, _dom_classes=["hl-stack", "hl-correction"])

    def _update_fields(self) -> None:
        name, call = self._tool.value, self._attempted_call
        arguments = call.arguments if call and call.name == name else {}
        inputs = []
        for field in list_form_fields(self._tools[name], arguments) if name in self._tools else []:
            options = {"value": field.value, "description": field.label, "layout": {"width": "auto"}}
            inputs.append(
                w.Dropdown(options=field.choices, **options)
                if field.choices
                else w.Text(placeholder=field.placeholder, continuous_update=False, **options)
            )
        self._fields.children = inputs

    def _build_call(self) -> Calling | None:
        if (name := self._tool.value) == NO_TOOL_CHOICE:
            return None
        return Calling(name, parse_form_values(self._tools[name], [field.value for field in self._fields.children]))
