"""The Tools tab: a form that is generated from a tool's schema and calls the tool without a model."""

import gradio as gr

from hailo_lab.apps.web import controls
from hailo_lab.apps.web.panels import macros
from hailo_lab.display.render import render_template
from hailo_lab.display.tool_form import parse_form_values
from hailo_lab.errors import InputError
from hailo_lab.prompting.results import format_result


def build_tab(tab: gr.Tab, get_session: controls.SessionGetter) -> None:
    """Add the controls to `tab`, which must be the current Gradio context."""
    tool_dropdown = controls.create_tool_dropdown("Tool", tab, get_session)

    @gr.render(tool_dropdown, [tool_dropdown.change], show_progress="hidden")
    def build_form(name: str | None, request: gr.Request) -> None:
        tools = get_session(request).resources.tools
        if name is None or name not in tools:
            return
        tool = tools[name]
        controls.create_static_panel(macros.render_about(tool.description))
        fields = controls.create_argument_fields(tool, {})
        button = gr.Button("Approve and call" if tool.approval else "Call", variant="primary")
        result_panel = controls.create_static_panel()

        async def call_tool(request: gr.Request, *values: str | None) -> str:
            try:
                session, arguments = get_session(request), parse_form_values(tool, values)
            except InputError as error:
                return str(macros.render_result(False, str(error), ""))
            result = await session.resources.tool_threads.run_call(name, lambda: session.call_tool(name, arguments))
            credits = render_template("credits.html", credits=tool.credit if result["ok"] else {})
            return str(macros.render_result(result["ok"], format_result(result), credits))

        submit_events = [field.submit for field in fields if isinstance(field, gr.Textbox)]
        gr.on([button.click, *submit_events], call_tool, fields, result_panel, **controls.SUBMIT_OPTIONS)
