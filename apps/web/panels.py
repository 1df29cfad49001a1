"""The HTML of the page's live panels. The templates escape every value."""

import time
from typing import Any
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined

from hailo_lab.apps.web.session import MAX_AUTOMATIONS, BrowserSession, SessionTurn
from hailo_lab.apps.web.session_store import AUTOMATION_TIMEOUT
from hailo_lab.display.bench import describe_bench, render_bench_svg
from hailo_lab.display.project import render_automations_html, render_devices_html
from hailo_lab.prompting.results import format_call

BUILTIN_STARTERS = {
    "rgb_led": "Make the light orange",
    "servo": "Swing the servo to 40",
    "math": "What is 15% of 240?",
    "weather": "What's the weather in Lisbon?",
}
MAX_STARTERS = 6
AUTOMATIONS_NOTE = (
    f"The limit is {MAX_AUTOMATIONS}. They end when the app stops, "
    f"or {AUTOMATION_TIMEOUT / 3600:g} hours after you close this page."
)

_templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
macros: Any = _templates.get_template("panels.html").module
_finished_answer_html: WeakKeyDictionary[SessionTurn, str] = WeakKeyDictionary()


def render_panels(session: BrowserSession) -> dict[str, str]:
    """Return the HTML of each panel, by panel name."""
    bench, load = session.bench, session.resources.start_loading(session.model)
    state = bench.state()
    progress = None if load.agent.done() else f"{load.stage}… {time.monotonic() - load.start_time:.0f} s"
    return {
        "header": macros.render_header(session.model, bench.is_real, progress, load.error),
        "bench": macros.render_bench(
            render_bench_svg(state, led_count=bench.led.count, limits=bench.servo.limits), describe_bench(state)
        ),
        "devices": render_devices_html(bench),
        "automations": render_automations_html(session.automations, AUTOMATIONS_NOTE),
        "gauge": macros.render_gauge(session.get_context()),
        "starters": macros.render_starters(_select_starters(session)),
        "notice": macros.render_notice(session.notice or load.error),
    }


def render_turn(turn: SessionTurn, is_model_ready: bool) -> str:
    """Return the HTML of a message and its answer. The answer is cached once the turn is done."""
    is_done, approval = turn.done.is_set(), turn.approval_request
    if not (answer := _finished_answer_html.get(turn, "")) and (is_done or is_model_ready):
        answer = turn.view_model.to_html(turn.error)
        if is_done:
            _finished_answer_html[turn] = answer
    reply = turn.view_model.reply
    is_correctable = reply and reply.trace.ending != "cancelled"
    return str(macros.render_turn(turn, answer, approval and format_call(approval.call), is_correctable))


def _select_starters(session: BrowserSession) -> list[str]:
    sentences = [
        BUILTIN_STARTERS.get(tool.name) or next((example.say for example in session.prompt.get_examples(tool)), None)
        for tool in session.resources.tools
        if tool.name not in session.disabled_tools
    ]
    return [sentence for sentence in sentences if sentence][:MAX_STARTERS]
