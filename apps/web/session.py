"""The state of one open page: its conversation, its selections, its bench and its automations."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hailo_lab import voice
from hailo_lab.agent import Agent, validate_message
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.web.ticket_lock import TicketLock
from hailo_lab.display.project import STOP_MESSAGE
from hailo_lab.display.turn import TurnViewModel
from hailo_lab.errors import InputError, LabError
from hailo_lab.evals import Case
from hailo_lab.evals.transcript import MAX_TURNS, Transcript
from hailo_lab.events import Calling, Event, Reply, Result, Text, Waiting
from hailo_lab.prompting.composer import Context
from hailo_lab.prompting.editing import PromptForm
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry.approval import ApprovalRequest

log = logging.getLogger(__name__)

MAX_UNFINISHED_TURNS = 3
MAX_AUTOMATIONS = 20
APPROVAL_TIMEOUT = 60


@dataclass(eq=False)
class SessionTurn:
    """A message and its answer so far. `approval_request` is set while a call waits for approval.

    `correction` is the text of the call that the user chose instead.
    """

    id: str
    request: str
    view_model: TurnViewModel = field(default_factory=TurnViewModel)
    approval_request: ApprovalRequest | None = None
    error: str = ""
    correction: str = ""
    cancel: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)


class BrowserSession:
    """The state of one page. Each turn runs in its own thread.

    After changing `model` or `disabled_tools`, call `invalidate_context`. The next turn uses the change.
    """

    def __init__(self, resources: AppResources, bench_lock: TicketLock) -> None:
        self.resources, self._bench_lock = resources, bench_lock
        shared_bench = resources.bench
        self.bench = shared_bench if shared_bench.is_real else shared_bench.create_simulated_copy(resources.settings)
        self.automations = resources.create_automations(self.bench)
        self.automations.limit = MAX_AUTOMATIONS
        self.model, self.prompt = resources.default_model, resources.prompt.model_copy(deep=True)
        self.disabled_tools = resources.get_disabled_tools()
        self.turns: list[SessionTurn] = []
        self.prompt_form, self._transcript = PromptForm(resources.tools), Transcript()
        self.notice = ""
        self.speech_queue: deque[str] = deque(maxlen=50)
        self.listeners: set[Callable[[], object]] = set()
        self._turn_numbers = itertools.count(1)
        self._agent: Agent | None = None
        self._context: Context | None = None
        self._agent_lock = threading.Lock()
        self._unsubscribers = [
            self.bench.add_subscriber(self.notify_listeners),
            self.bench.add_stop_handler(self._handle_emergency_stop),
            self.automations.add_subscriber(self.notify_listeners),
        ]
        if self.bench is not shared_bench:
            self._unsubscribers += [
                shared_bench.add_subscriber(partial(self.bench.copy_devices, shared_bench)),
                shared_bench.add_stop_handler(self.bench.emergency_stop),
            ]

    def notify_listeners(self) -> None:
        """Call each listener, so that its page is updated."""
        for listener in self.listeners.copy():
            listener()

    def invalidate_context(self) -> None:
        """Discard the cached token counts, and notify the listeners."""
        self._context = None
        self.notify_listeners()

    def set_prompt(self, prompt: Prompt) -> None:
        """Replace the prompt. It is never modified in place, because a running turn may be reading it."""
        self.prompt = prompt
        self.invalidate_context()

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Catch a LabError from the block, and show it as the page's `notice`."""
        try:
            yield
        except LabError as error:
            self.notice = str(error)
            self.notify_listeners()

    def start_turn(self, text: str) -> SessionTurn:
        """Start a turn for `text`. It runs after this session's earlier turns."""
        validate_message(text)
        unfinished_turns = [turn for turn in self.turns if not turn.done.is_set()]
        if len(unfinished_turns) >= MAX_UNFINISHED_TURNS:
            raise InputError(
                f"{len(unfinished_turns)} earlier messages are still waiting. Let them finish, or press Stop."
            )
        turn = SessionTurn(f"turn-{next(self._turn_numbers)}", text.strip())
        self.turns, self.notice = [*self.turns, turn][-MAX_TURNS:], ""
        threading.Thread(target=self._run_turn, args=(turn, unfinished_turns), daemon=True).start()
        self.notify_listeners()
        return turn

    def find_turn(self, turn_id: str) -> SessionTurn | None:
        """Return the turn that has `turn_id`, or None."""
        return next((turn for turn in self.turns if turn.id == turn_id), None)

    def correct_turn(self, turn: SessionTurn, call: Calling | None) -> None:
        """Add `call`, or no call for None, as the example and the test for the message of the finished `turn`."""
        assert turn.view_model.reply
        prompt, case = self._transcript.correct_turn(turn.view_model.reply, call, self._configure_agent())
        turn.correction = ", ".join(map(str, case.calls or [])) or "no tool"
        self.set_prompt(prompt)

    def build_cases(self) -> list[Case]:
        """Return the cases of the conversation and of the corrections."""
        is_model_ready = self.resources.start_loading(self.model).is_ready
        return self._transcript.build_cases(self._configure_agent()) if is_model_ready else []

    def answer_approval(self, is_allowed: bool) -> None:
        """Allow or refuse the call that waits for approval."""
        for turn in self.turns:
            if approval_request := turn.approval_request:
                approval_request.set_decision(is_allowed)

    def cancel_turns(self) -> None:
        """Cancel every unfinished turn."""
        for turn in self.turns:
            if not turn.done.is_set():
                turn.cancel.set()

    def clear_conversation(self) -> None:
        """Cancel unfinished turns and discard the conversation. The devices and automations do not change."""
        self.cancel_turns()
        self.turns, self.notice, self._agent = [], "", None
        self._transcript.clear_replies()
        self.invalidate_context()

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Result:
        """Run a tool on this session's bench, without a model. An emergency stop cancels it, even while it waits."""
        tools = self.resources.tools.copy(bench=self.bench).copy_for_turn()
        with self._bench_lock.hold_lock(threading.Event(), lambda position: None):
            return tools.call(name, arguments)

    def get_context(self) -> Context | None:
        """Return the cached token counts, computing them if needed. Return None until the model has loaded."""
        load = self.resources.start_loading(self.model)
        if not self._context and load.is_ready and self._agent_lock.acquire(blocking=False):
            try:
                with suppress(LabError):  # A prompt that does not fit is reported by the turn that tries it.
                    self._context = self._prepare_agent().measure_context()
            finally:
                self._agent_lock.release()
        return self._context

    def close(self) -> None:
        """Clear the conversation, cancel the automations and wait for their end calls, and unsubscribe."""
        self.clear_conversation()
        self.automations.close()
        for unsubscribe in self._unsubscribers:
            unsubscribe()

    def _handle_emergency_stop(self) -> None:
        self.cancel_turns()  # The bench cancels only the turns that have started.
        self.notice = STOP_MESSAGE
        self.notify_listeners()

    def _prepare_agent(self) -> Agent:
        self._agent = self._configure_agent(self._agent)
        return self._agent

    def _configure_agent(self, agent: Agent | None = None) -> Agent:
        """Apply the session's selections to `agent`, or to a new conversation."""
        agent = agent or self.resources.create_agent(self.model, self.bench)
        agent.model = self.resources.start_loading(self.model).agent.result().model
        agent.tools = self.resources.tools.copy(bench=self.bench)
        agent.prompt, agent.disabled, agent.automations = self.prompt, self.disabled_tools, self.automations
        return agent

    def _run_turn(self, turn: SessionTurn, unfinished_turns: list[SessionTurn]) -> None:
        splitter = voice.SentenceSplitter()

        def handle_event(event: Event) -> None:
            turn.view_model.add_event(event)
            if isinstance(event, Reply) and turn in self.turns:
                self._transcript.add_reply(event)
            if isinstance(event, Text | Reply) and not turn.cancel.is_set():
                self.speech_queue += (
                    splitter.add_text(event.text) if isinstance(event, Text) else splitter.flush_buffer()
                )
            self.notify_listeners()

        def show_approval_request(approval_request: ApprovalRequest | None) -> None:
            turn.approval_request = approval_request
            self.notify_listeners()

        def request_approval(name: str, arguments: dict[str, Any]) -> bool:
            return ApprovalRequest(Calling(name, arguments)).wait_for_decision(
                show_approval_request, turn.cancel, APPROVAL_TIMEOUT
            )

        try:
            for other in unfinished_turns:
                other.done.wait()
            load = self.resources.start_loading(self.model, retry=True)
            while not load.agent.done() and not turn.cancel.wait(0.05):
                pass
            with (
                self._bench_lock.hold_lock(turn.cancel, lambda position: handle_event(Waiting(position))),
                self._agent_lock,
            ):
                if turn.cancel.is_set():
                    turn.error = "Stopped before it began."
                    return
                agent = self._prepare_agent()
                agent.approve = request_approval
                for event in agent.stream(turn.request, turn.cancel):
                    handle_event(event)
                self._context = agent.measure_context() if agent is self._agent else None
        except LabError as error:
            turn.error = str(error)
        except Exception:  # No caller joins this thread, so the error must be stored in the turn.
            log.exception("A turn failed")
            turn.error = "Internal server error. See the server's log."
        finally:
            turn.done.set()
            self.notify_listeners()
