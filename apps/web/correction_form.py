"""The form that corrects a turn: it adds the right call as an example and as a test."""

import gradio as gr

from hailo_lab.apps.web import controls
from hailo_lab.apps.web.panels import macros
from hailo_lab.display.tool_form import NO_TOOL_CHOICE, parse_form_values
from hailo_lab.display.turn import get_attempted_call
from hailo_lab.errors import InputError
from hailo_lab.events import Calling


def build_form(chat_log: gr.HTML, get_session: controls.SessionGetter) -> None:
    """Add the form to the current Gradio context. A `select` event of `chat_log` opens it for one turn."""
    selected_turn_id = gr.State("")
    with gr.Column(visible=False, elem_id="correction") as form:
        heading = controls.create_static_panel()
        tool_dropdown = gr.Dropdown(label="Right tool", interactive=True, filterable=False)

        triggers = [selected_turn_id.change, tool_dropdown.change]

        @gr.render([selected_turn_id, tool_dropdown], triggers, trigger_mode="always_last", show_progress="hidden")
        def build_fields(turn_id: str, name: str, request: gr.Request) -> None:
            session = get_session(request)
            if not (turn := session.find_turn(turn_id)) or not (reply := turn.view_model.reply):
                return
            tool = next((tool for tool in session.resources.tools if tool.name == name), None)
            call = get_attempted_call(reply)
            arguments = call.arguments if call and call.name == name else {}
            fields = controls.create_argument_fields(tool, arguments) if tool else []
            error_panel = controls.create_static_panel()
            with gr.Row(elem_classes="buttons"):
                add_button, cancel_button = gr.Button("Add as example and test", variant="primary"), gr.Button("Cancel")

            def add_correction(*values: str | None) -> tuple[object, ...]:
                try:
                    session.correct_turn(turn, Calling(name, parse_form_values(tool, values)) if tool else None)
                except InputError as error:
                    return gr.skip(), gr.skip(), str(macros.render_notice(error))
                return *_close_form(), gr.skip()

            add_button.click(add_correction, fields, [form, selected_turn_id, error_panel], **controls.SUBMIT_OPTIONS)
            cancel_button.click(_close_form, None, [form, selected_turn_id], **controls.EVENT_OPTIONS)

    def open_form(event: gr.EventData, request: gr.Request) -> tuple[object, ...]:
        session = get_session(request)
        if not (turn := session.find_turn(str(event.value))) or not (reply := turn.view_model.reply):
            return *_close_form(), gr.skip(), gr.skip()
        names, call = session.resources.tools.names, get_attempted_call(reply)
        dropdown = gr.Dropdown(
            [NO_TOOL_CHOICE, *names], value=call.name if call and call.name in names else NO_TOOL_CHOICE
        )
        return gr.Column(visible=True), turn.id, macros.render_about(f"What should “{turn.request}” do?"), dropdown

    chat_log.select(open_form, None, [form, selected_turn_id, heading, tool_dropdown], **controls.EVENT_OPTIONS).then(
        None, js="() => document.querySelector('#correction')?.scrollIntoView({block: 'nearest'})"
    )


def _close_form() -> tuple[gr.Column, str]:
    """Return the updates that hide the form and deselect its turn."""
    return gr.Column(visible=False), ""
