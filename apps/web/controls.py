"""The Gradio components and event options that the tabs share."""

from collections.abc import Callable, Mapping
from typing import Any

import gradio as gr

from hailo_lab.apps.web.panels import macros
from hailo_lab.apps.web.session import BrowserSession
from hailo_lab.display.tool_form import list_form_fields
from hailo_lab.registry import Tool

SessionGetter = Callable[[gr.Request], BrowserSession]

# Handlers return immediately, so they skip Gradio's queue and its progress overlay.
EVENT_OPTIONS: dict[str, Any] = {
    "queue": False,
    "show_progress": "hidden",
    "api_visibility": "undocumented",
    "trigger_mode": "multiple",
}
SUBMIT_OPTIONS: dict[str, Any] = EVENT_OPTIONS | {"trigger_mode": "once"}
"""The options of an event that is ignored while its previous request is pending."""


def create_live_panel(name: str, extra_script: str = "") -> gr.HTML:
    """Create an element that `page.js` updates with the panel `name`. Gradio patches its DOM, so it animates."""
    subscribe_script = f"lab.subscribe('{name}', html => props.value = html);"
    return gr.HTML(js_on_load=subscribe_script + extra_script, apply_default_css=False, elem_id=name)


def create_static_panel(html: str = "") -> gr.HTML:
    """Create an element for a macro of `panels.html`. Gradio's own captions would render text as Markdown."""
    return gr.HTML(str(html), js_on_load=None, apply_default_css=False)


def create_argument_fields(tool: Tool, arguments: Mapping[str, Any]) -> list[gr.Dropdown | gr.Textbox]:
    """Create an input for each parameter of `tool`, filled in from `arguments`."""
    inputs: list[gr.Dropdown | gr.Textbox] = []
    with gr.Row(elem_classes="fields"):
        for field in list_form_fields(tool, arguments):
            options: dict[str, Any] = {"value": field.value, "label": field.label, "interactive": True}
            with gr.Column(min_width=170):
                inputs.append(
                    gr.Dropdown(field.choices, filterable=False, **options)
                    if field.choices
                    else gr.Textbox(placeholder=field.placeholder, max_lines=1, **options)
                )
                create_static_panel(macros.render_about(field.description))
    return inputs


def create_tool_dropdown(label: str, tab: gr.Tab, get_session: SessionGetter) -> gr.Dropdown:
    """Create a dropdown of the tools. It refreshes whenever `tab` opens, because a notebook may add tools."""
    dropdown = gr.Dropdown(label=label, interactive=True, filterable=False)

    def refresh_choices(selected_name: str | None, request: gr.Request) -> gr.Dropdown:
        names = list(get_session(request).resources.tools.names)
        return gr.Dropdown(names, value=selected_name if selected_name in names else next(iter(names), None))

    tab.select(refresh_choices, dropdown, dropdown, **EVENT_OPTIONS)
    return dropdown
