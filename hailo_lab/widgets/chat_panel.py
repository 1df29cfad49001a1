"""The panel of `lab.chat()`: a streaming chat with a live view of the bench."""

from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as w

from hailo_lab.agent import Agent
from hailo_lab.evals.transcript import Transcript
from hailo_lab.events import Calling, Reply
from hailo_lab.prompting.results import format_call
from hailo_lab.registry.approval import ApprovalRequest
from hailo_lab.widgets.bench import LiveBench
from hailo_lab.widgets.case_file import append_case
from hailo_lab.widgets.correction_form import CorrectionForm
from hailo_lab.widgets.job import Job, make_box, stream_turn
from hailo_lab.widgets.panel import Panel
from hailo_lab.widgets.text_input import TextInput

CASES_FILE = Path("chat_cases.yaml")
MAX_VISIBLE_TURNS = 50


class Chat(Panel):
    """A new conversation with the model, tools, bench, prompt and automations of `agent`. Turns run in a thread."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.job = agent, Job()
        self._conversation, self._transcript = agent.fork_conversation(), Transcript()
        self._conversation.approve, self._conversation.automations = self._request_approval, agent.automations
        self._correction_box = make_box("hl-stack")
        self._model_only = w.Checkbox(
            description="Model only",
            tooltip="No reranker and no verification: the model's calls run as written",
            indent=False,
            layout={"width": "auto"},
        )
        self._model_only.observe(lambda change: setattr(self.agent.prompt, "model_only", change.new), "value")
        self._turns, self._toggles = make_box("hl-turns"), make_box("hl-toggles")
        self._approval_box = make_box("hl-approval")
        text_input = TextInput("Ask the bench, then press Enter", "Send", self.send, clear_on_submit=True)
        clear_button = self.job.make_button("Clear", self._clear_conversation)
        self.job.idle_widgets = [text_input, clear_button]
        self.refresh_controls()
        conversation = make_box(
            "hl-main",
            make_box("hl-scroll", self._turns),
            self._approval_box,
            self._correction_box,
            make_box("hl-row", text_input, self.job.stop_button, clear_button),
            self.job.status_line,
        )
        bench_view = LiveBench(agent, controls=True)
        super().__init__([conversation, make_box("hl-side", bench_view, self._model_only, self._toggles)], bench_view)

    def send(self, text: str) -> bool:
        """Start a turn for `text`, or return False if one is running. `job.wait()` blocks until it ends."""
        return self.job.start(partial(self._run_turn, text))

    def _run_turn(self, text: str) -> None:
        self.refresh_controls()
        answer = w.HTML()
        row = make_box(
            "hl-exchange", w.HTML(f'<div class="hl hl-user-message mathjax_ignore">{escape(text)}</div>'), answer
        )
        _replace_children(self._turns, [*self._turns.children, row][-MAX_VISIBLE_TURNS:])
        for name in ("model", "tools", "prompt", "disabled"):
            setattr(self._conversation, name, getattr(self.agent, name))
        reply = stream_turn(answer, partial(self._conversation.stream, text, self.job.cancel))
        if reply and reply.trace.ending != "cancelled":
            self._transcript.add_reply(reply)
            save_button = self.job.make_button("Save as test", lambda: self._save_case(reply, save_button))
            correct_button = self.job.make_button(
                "Correct this", lambda: self._open_correction_form(reply, save_button)
            )
            row.children += (make_box("hl-turn-actions", correct_button, save_button),)

    def _request_approval(self, name: str, arguments: dict[str, Any]) -> bool:
        return ApprovalRequest(Calling(name, arguments)).wait_for_decision(self._show_approval_request, self.job.cancel)

    def _show_approval_request(self, request: ApprovalRequest | None) -> None:
        if request is None:
            self._approval_box.children = []
            return
        self._approval_box.children = [
            w.HTML(f'<div class="hl" role="alert">Run <code>{escape(format_call(request.call))}</code>?</div>'),
            self.job.make_button("Allow", partial(request.set_decision, True), "primary"),
            self.job.make_button("Refuse", partial(request.set_decision, False)),
        ]

    def _save_case(self, reply: Reply, save_button: w.Button) -> None:
        append_case(CASES_FILE, self._transcript.build_case(reply, self.agent))
        save_button.description, save_button.disabled = "Saved", True
        self.job.set_status(f"Added to {CASES_FILE}. The case expects this result.")

    def _open_correction_form(self, reply: Reply, save_button: w.Button) -> None:
        def add_correction(call: Calling | None) -> None:
            prompt, case = self._transcript.correct_turn(reply, call, self.agent)
            append_case(CASES_FILE, case)
            self.agent.prompt = prompt
            self._close_correction_form()
            reminder = " Delete this turn's earlier case there." if save_button.disabled else ""
            save_button.description, save_button.disabled = "Corrected", True
            self.job.set_status(f"Added as an example to lab.prompt, and as a test to {CASES_FILE}.{reminder}")

        form = CorrectionForm(reply, self.agent.tools, self.job, add_correction, self._close_correction_form)
        _replace_children(self._correction_box, [form])

    def _close_correction_form(self) -> None:
        _replace_children(self._correction_box, [])

    def _clear_conversation(self) -> None:
        self._conversation.reset_conversation()
        self._transcript.clear_replies()
        self._close_correction_form()
        _replace_children(self._turns, [])
        self.job.set_status("The conversation is cleared. The device state is unchanged.")

    def refresh_controls(self) -> None:
        """Update the model-only switch and the tool checkboxes from the agent."""
        self._model_only.value = self.agent.prompt.model_only
        toggles = {toggle.description: toggle for toggle in self._toggles.children}
        for name in self.agent.tools.names:
            if name not in toggles:
                toggles[name] = w.Checkbox(True, description=name, indent=False, layout={"width": "auto"})
                toggles[name].observe(self._toggle_tool, "value")
            toggles[name].value = name not in self.agent.disabled
        self._toggles.children = [toggles[name] for name in self.agent.tools.names]

    def _toggle_tool(self, change: Any) -> None:
        names = {change.owner.description}
        self.agent.disabled = self.agent.disabled - names if change.new else self.agent.disabled | names

    def __repr__(self) -> str:
        return "<Chat panel: run this cell in JupyterLab to use it>"


def _replace_children(box: w.Box, children: list[w.Widget]) -> None:
    """Set the children of `box`, and close the removed widgets and their descendants."""
    old_children, box.children = box.children, children
    for widget in set(old_children) - set(children):
        if isinstance(widget, w.Box):
            _replace_children(widget, [])
        widget.close()
