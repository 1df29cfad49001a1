"""The tuner's form for editing a copy of the prompt."""

from typing import Any, get_args

import docstring_parser
import ipywidgets as w

from hailo_lab.agent import Agent
from hailo_lab.evals import Case, teach
from hailo_lab.prompting.editing import EXAMPLE_SYNTAX, PER_TOOL_FIELDS, PromptForm
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.widgets.job import make_box, make_heading


class PromptEditor(w.Box):
    """The widgets of a `PromptForm` for the prompt of `agent`."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self._form = agent, PromptForm(agent.tools)
        self.tool = w.Dropdown(options=agent.tools.names, layout={"width": "auto"})
        self.fields = {
            "system": _make_text_area(2, "What the model is told first"),
            "descriptions": _make_text_area(2, "What the tool does. Leave it blank for the tool's own description"),
            "examples": _make_text_area(4, EXAMPLE_SYNTAX),
            "no_tool": _make_text_area(2, "One sentence a line"),
        }
        options = {name: _make_option_input(name) for name in Prompt.model_fields if name not in self.fields}
        self.fields |= options
        self.refresh_fields()
        self.tool.observe(lambda _: self.refresh_fields(), "value")
        for field in self.fields.values():
            field.observe(self._record_edit, "value")
        children = [
            *(make_heading("System prompt"), self.fields["system"]),
            *(make_box("hl-row", make_heading("Description of"), self.tool), self.fields["descriptions"]),
            *(make_heading("Its extra examples"), self.fields["examples"]),
            *(make_heading("Must call nothing"), self.fields["no_tool"]),
            make_box("hl-options", *options.values()),
        ]
        super().__init__(children, _dom_classes=["hl-stack"])

    def build_prompt(self) -> Prompt:
        """Return a copy of the agent's prompt with the edits applied. Raise InputError for an invalid edit."""
        return self._form.build_prompt(self.agent.prompt)

    def add_case(self, case: Case) -> None:
        """Add `case` as an example or a `no_tool` sentence, and select its tool in the form."""
        prompt = self.build_prompt()
        teach(prompt, case)
        self._form.set_prompt(self.agent.prompt, prompt)
        self.refresh_fields()
        self.tool.value = next(
            (name for name in case.expected_tool_names if name in self.tool.options), self.tool.value
        )

    def discard_edits(self) -> None:
        """Discard the edits."""
        self._form.discard_edits()
        self.refresh_fields()

    def refresh_fields(self) -> None:
        """Fill the form from the agent's tools, its prompt and the edits."""
        if list(self.tool.options) != list(self.agent.tools.names):
            self.tool.options = self.agent.tools.names
            self.tool.index = 0 if self.tool.options else None
        for name, field in self.fields.items():
            field.disabled = name in PER_TOOL_FIELDS and not self.tool.value
            field.value = self._form.refresh_value(self.agent.prompt, name, self.tool.value or "")

    def _record_edit(self, change: Any) -> None:
        name = next(name for name, field in self.fields.items() if field is change.owner)
        self._form.set_value(name, self.tool.value or "", change.new)


def _make_text_area(rows: int, placeholder: str) -> w.Textarea:
    return w.Textarea(rows=rows, placeholder=placeholder, layout={"width": "auto"})


def _make_option_input(name: str) -> w.Widget:
    field_type = Prompt.model_fields[name].annotation
    tooltips = {each.arg_name: each.description for each in docstring_parser.parse(Prompt.__doc__).params}
    attributes = {"description": name.replace("_", " "), "tooltip": tooltips.get(name), "layout": {"width": "auto"}}
    if choices := get_args(field_type):
        return w.Dropdown(options=choices, **attributes)
    if field_type is bool:
        return w.Checkbox(**attributes)
    return w.FloatText(step=0.05, **attributes) if field_type is float else w.IntText(**attributes)
