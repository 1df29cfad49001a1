"""The page's layout and the chat's controls."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from hailo_lab import display, voice
from hailo_lab.apps.web import correction_form, prompt_tab, tools_tab
from hailo_lab.apps.web.controls import EVENT_OPTIONS, SUBMIT_OPTIONS, SessionGetter, create_live_panel
from hailo_lab.apps.web.session import BrowserSession
from hailo_lab.apps.web.session_store import MAX_SESSIONS, SessionStore
from hailo_lab.errors import LabError

_ASSET_DIRECTORY = Path(__file__).parent
_SCRIPT = (_ASSET_DIRECTORY / "page.js").read_text(encoding="utf-8")
_FONTS: list[gr.themes.Font | str] = [
    gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)),
    "system-ui",
    "sans-serif",
]
_THEME = gr.themes.Default(primary_hue="blue", neutral_hue="slate", radius_size="lg", font=_FONTS).set(
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_hover="*primary_700",
    button_large_text_size="*text_md",
    body_text_color_subdued="*neutral_500",
    block_radius="*radius_lg",
    checkbox_border_color_dark="*neutral_500",
)
MOUNT_OPTIONS: dict[str, Any] = {
    "theme": _THEME,
    "css": (_ASSET_DIRECTORY / "page.css").read_text(encoding="utf-8"),
    # Gradio rewrites the selectors in `css`, which would change the precedence of the shared rules.
    "head": f"<style>{display.STYLE}</style><script>{display.CONTROLS_SCRIPT}{_SCRIPT}</script>",
    "favicon_path": str(_ASSET_DIRECTORY / "icon.svg"),
    "footer_links": [],
    **dict.fromkeys(["run_history", "ssr_mode", "mcp_server", "enable_monitoring", "pwa", "show_error"], False),
}


def build_page(sessions: SessionStore) -> gr.Blocks:
    """Build the page. All per-session state is in `sessions`, and none is in Gradio."""

    def get_session(request: gr.Request) -> BrowserSession:
        try:
            return sessions.get_or_create(str(request.session_hash))
        except LabError as error:
            raise gr.Error(escape(str(error)), print_exception=False) from None

    page = gr.Blocks(title="Hailo Lab", analytics_enabled=False, fill_width=True)
    with page:
        create_live_panel("header")
        gr.HTML(
            '<button type="button" class="hl-emergency">Emergency stop</button>',
            js_on_load="element.querySelector('button').onclick = lab.requestEmergencyStop",
            apply_default_css=False,
            elem_id="emergency",
        )
        with gr.Column(elem_id="layout"):
            create_live_panel("bench")
            _create_control_panel("devices")
            with gr.Tabs(elem_id="tabs"):
                with gr.Tab("Chat"), gr.Column(elem_id="chat"):
                    _build_chat(get_session)
                with gr.Tab("Tools") as tab:
                    tools_tab.build_tab(tab, get_session)
                with gr.Tab("Prompt") as tab:
                    prompt_tab.build_tab(tab, get_session)
            _create_control_panel("automations")
            with gr.Column(elem_id="choices"):
                choices = _build_sidebar(get_session)

        def open_session(old_key: str | None, request: gr.Request) -> list[Any]:
            sessions.resume_session(old_key or "", str(request.session_hash))
            return [request.session_hash, *_get_choices(get_session(request))]

        session_key = gr.Textbox(visible=False)
        page.load(
            open_session,
            session_key,
            [session_key, *choices],
            js="() => lab.previousPage.key",
            api_name="open_session",
            **EVENT_OPTIONS,
        ).success(None, session_key, js="key => lab.connectStream(key)")
    page.state_session_capacity = 5 * MAX_SESSIONS  # Gradio also counts closed sessions.
    # By default the idle queue polls 1,000 times a second, which takes CPU time from the model.
    page._queue.sleep_when_free = page._queue.progress_update_sleep_when_free = 0.05
    return page


def _create_control_panel(name: str) -> None:
    """Create an element for the panel `name`, whose controls send a `ControlRequest`."""
    script = f"lab.attachControlPanel('{name}', element.querySelector('.control-panel'))"
    gr.HTML('<div class="control-panel"></div>', js_on_load=script, apply_default_css=False, elem_id=name)


def _build_chat(get_session: SessionGetter) -> None:
    chat_log = gr.HTML(
        '<div id="turns" role="log" aria-label="Conversation" tabindex="0"></div>',
        js_on_load="lab.attachChatLog(element, (event, value) => trigger(event, {value}))",
        apply_default_css=False,
        elem_id="log",
    )
    correction_form.build_form(chat_log, get_session)
    starters = create_live_panel(
        "starters", "lab.onButtonClick(element, button => trigger('click', {text: button.textContent}))"
    )
    create_live_panel("notice")
    with gr.Row(elem_id="composer", elem_classes="buttons"):
        message = gr.Textbox(
            label="Message", placeholder="Ask the bench…", container=False, max_lines=4, elem_id="message", min_width=0
        )
        if voice.is_installed():
            gr.Button("Talk", elem_id="talk").click(None, js="() => lab.toggleRecording()")
        send_button = gr.Button("Send", variant="primary")
    with gr.Row(elem_id="actions", elem_classes="buttons"):
        stop_button, clear_button = gr.Button("Stop", size="sm", elem_id="stop"), gr.Button("Clear", size="sm")
        download_button = gr.Button("Download as tests", size="sm", elem_id="cases")
        download_button.click(None, js="() => lab.downloadFile('cases.yaml')")

    def send_message(text: str | None, request: gr.Request) -> Any:
        session = get_session(request)
        with session.report_errors():
            if text and text.strip():
                session.start_turn(text)
            return ""
        return gr.skip()

    def send_starter(event: gr.EventData, request: gr.Request) -> None:
        send_message(str(event.text), request)

    def answer_approval(event: gr.EventData, request: gr.Request) -> None:
        get_session(request).answer_approval(event.value == "allow")

    def make_handler(action: Callable[[BrowserSession], None]) -> Callable[[gr.Request], None]:
        def handle_click(request: gr.Request) -> None:
            action(get_session(request))

        return handle_click

    gr.on([message.submit, send_button.click], send_message, message, message, api_name="send", **SUBMIT_OPTIONS)
    starters.click(send_starter, **EVENT_OPTIONS)
    chat_log.click(answer_approval, **EVENT_OPTIONS)
    stop_button.click(make_handler(BrowserSession.cancel_turns), js="() => lab.stopSpeech()", **EVENT_OPTIONS)
    clear_button.click(make_handler(BrowserSession.clear_conversation), js="() => lab.stopSpeech()", **EVENT_OPTIONS)


def _get_choices(session: BrowserSession) -> list[Any]:
    """Return the session's values for the controls of `_build_sidebar`."""
    names = list(session.resources.tools.names)
    enabled_names = [name for name in names if name not in session.disabled_tools]
    dropdown = gr.Dropdown(session.resources.list_models(), value=session.model)
    return [dropdown, session.prompt.model_only, gr.CheckboxGroup(names, value=enabled_names)]


def _build_sidebar(get_session: SessionGetter) -> list[Any]:
    """Add the sidebar, and return its model dropdown, model-only switch and tool checkboxes."""
    create_live_panel("gauge")
    model = gr.Dropdown(label="Model", filterable=False, interactive=True)
    model_only = gr.Checkbox(
        label="Model only", info="No reranker and no verification: the model's calls run as written"
    )
    tools = gr.CheckboxGroup(label="Tools the model may use", interactive=True, elem_id="toggles")
    if voice.is_installed():
        speech_checkbox = gr.Checkbox(label="Speak the answers")
        speech_checkbox.change(None, speech_checkbox, js="enabled => lab.setSpeechEnabled(enabled)")

    def set_model_only(is_enabled: bool, request: gr.Request) -> None:
        session = get_session(request)
        session.set_prompt(session.prompt.model_copy(update={"model_only": is_enabled}))

    def select_model(name: str, request: gr.Request) -> None:
        session = get_session(request)
        with session.report_errors():
            session.resources.start_loading(name, retry=True)
            session.model = name
            session.invalidate_context()

    def toggle_tool(toggle: gr.SelectData, request: gr.Request) -> None:
        session = get_session(request)
        (session.disabled_tools.discard if toggle.selected else session.disabled_tools.add)(str(toggle.value))
        session.invalidate_context()

    model_only.input(set_model_only, model_only, **EVENT_OPTIONS)
    model.input(select_model, model, **EVENT_OPTIONS)
    tools.select(toggle_tool, **EVENT_OPTIONS)
    return [model, model_only, tools]
