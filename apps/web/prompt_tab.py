"""The Prompt tab, which edits the session's copy of the prompt."""

import gradio as gr

from hailo_lab.apps.web.controls import EVENT_OPTIONS, SessionGetter, create_static_panel, create_tool_dropdown
from hailo_lab.apps.web.panels import macros
from hailo_lab.apps.web.session import BrowserSession
from hailo_lab.errors import InputError
from hailo_lab.prompting.editing import EXAMPLE_SYNTAX

MAX_TEXT_LENGTH = 20_000
FIELDS = ("system", "descriptions", "examples", "no_tool")


def build_tab(tab: gr.Tab, get_session: SessionGetter) -> None:
    """Add the controls to `tab`, which must be the current Gradio context."""
    system_box = gr.Textbox(label="Instructions", lines=2, interactive=True)
    tool_dropdown = create_tool_dropdown("Tool to describe", tab, get_session)
    boxes = [
        system_box,
        gr.Textbox(label="Description", lines=2, interactive=True),
        gr.Textbox(label="More ways to ask for it", info=f"One a line: `{EXAMPLE_SYNTAX}`", lines=2, interactive=True),
        gr.Textbox(label="Sentences that must call no tool", info="One a line", lines=2, interactive=True),
    ]
    with gr.Row(elem_classes="buttons"):
        apply_button, reset_button = gr.Button("Apply", variant="primary"), gr.Button("Reset")
        download_button = gr.Button("Apply and download")
    status_panel = create_static_panel()
    # The tool whose values the boxes hold. It is None until they are first filled.
    displayed_tool = gr.Textbox(None, visible=False)

    def refresh_boxes(
        request: gr.Request, name: str | None, displayed_name: str | None, *texts: str | None
    ) -> list[str]:
        session = get_session(request)
        _record_edits(session, displayed_name, texts)
        return _get_box_values(session, name)

    def apply_edits(request: gr.Request, displayed_name: str | None, *texts: str | None) -> list[object]:
        session = get_session(request)
        try:
            if (length := max(len(text or "") for text in texts)) > MAX_TEXT_LENGTH:
                raise InputError(f"A box has {length:,} characters, and the limit is {MAX_TEXT_LENGTH:,}.")
            _record_edits(session, displayed_name, texts)
            session.set_prompt(session.prompt_form.build_prompt(session.prompt))
        except InputError as error:
            return [str(macros.render_notice(error)), *[gr.skip()] * (1 + len(boxes))]
        session.prompt_form.discard_edits()
        notice = macros.render_notice("Applied. Your next message uses it, and nobody else's does.", is_success=True)
        return [str(notice), *_get_box_values(session, displayed_name)]

    def reset_prompt(name: str | None, request: gr.Request) -> list[str]:
        session = get_session(request)
        session.prompt_form.discard_edits()
        # The sidebar's switch controls model_only.
        session.set_prompt(
            session.resources.prompt.model_copy(update={"model_only": session.prompt.model_only}, deep=True)
        )
        return [str(macros.render_notice("The prompt is reset.", is_success=True)), *_get_box_values(session, name)]

    form = [displayed_tool, *boxes]
    gr.on([tab.select, tool_dropdown.change], refresh_boxes, [tool_dropdown, *form], form, **EVENT_OPTIONS)
    apply_button.click(apply_edits, form, [status_panel, *form], **EVENT_OPTIONS)
    download_button.click(apply_edits, form, [status_panel, *form], **EVENT_OPTIONS).then(
        None, status_panel, js="status => void (status.includes('notice good') && lab.downloadFile('prompt.yaml'))"
    )
    reset_button.click(reset_prompt, tool_dropdown, [status_panel, *form], **EVENT_OPTIONS)


def _record_edits(session: BrowserSession, tool_name: str | None, texts: tuple[str | None, ...]) -> None:
    if tool_name is not None:
        for field, text in zip(FIELDS, texts, strict=True):
            session.prompt_form.set_value(field, tool_name, text or "")


def _get_box_values(session: BrowserSession, tool_name: str | None) -> list[str]:
    """Return the name of the displayed tool, followed by the value of each of FIELDS."""
    tool_name = tool_name or next(iter(session.resources.tools.names), "")
    return [tool_name, *(session.prompt_form.refresh_value(session.prompt, field, tool_name) for field in FIELDS)]
