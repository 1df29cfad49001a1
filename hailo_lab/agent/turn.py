"""What every turn does: build the reply's text, and run calls with approval."""

import threading
from dataclasses import dataclass, field

from hailo_lab.agent.automations import AgentAutomations
from hailo_lab.agent.generation import Events, GenerationRunner, TextHandler
from hailo_lab.agent.state import ConversationState
from hailo_lab.events import Call, Calling, Ending, Rejection, Text, Trace
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Registry, ValidatedCall
from hailo_lab.registry.approval import Approver, request_approval
from hailo_lab.settings import Settings


@dataclass
class Turn:
    """One request in progress. `text` is what the user has been told so far."""

    tools: Registry
    prompt: Prompt
    settings: Settings
    approve: Approver | None
    state: ConversationState
    cancel: threading.Event
    trace: Trace
    runner: GenerationRunner
    automations: AgentAutomations
    text: str = field(default="", init=False)
    _approved_calls: list[ValidatedCall] = field(default_factory=list, init=False)

    def add_text(self, text: str, is_continuation: bool = False) -> Events[None]:
        """Add to the reply. Unless `is_continuation`, `text` starts a new sentence."""
        if text and self.text[-1:].strip() and not is_continuation:
            is_block = "\n" in text or "\n" in self.text
            text = ("\n" if is_block else " " if self.text[-1] in ".!?)" else ". ") + text
        if text:
            self.text += text
            yield Text(text)

    def create_text_handler(self) -> TextHandler:
        """Return a handler that adds the pieces of one generated answer to the reply."""
        start_length = len(self.text)

        def handle_text(piece: str) -> Events[bool]:
            yield from self.add_text(piece, is_continuation=len(self.text) > start_length)
            return True

        return handle_text

    def record_ending(self, ending: Ending, text: str = "") -> Events[bool]:
        """Record why the turn stops, and add `text`. Return False, which callers pass on as "do not continue"."""
        self.trace.ending = "cancelled" if self.cancel.is_set() else ending
        yield from self.add_text(text)
        return False

    def request_approval(self, call: ValidatedCall) -> bool:
        """Return whether `call` may run. The approver is asked once for each call object."""
        if not self.tools[call.name].approval or any(call is other for other in self._approved_calls):
            return True
        if not self.cancel.is_set() and request_approval(self.approve, call.name, call.arguments):
            self._approved_calls.append(call)
            return True
        return False

    def report_refusal(self, call: ValidatedCall) -> Events[bool]:
        """End the turn, because `call` was not approved."""
        reason = f"{call.name} needs approval, which was not given, so it did not run."
        self.trace.rejections.append(Rejection(call.name, call.arguments, "approval", reason))
        self.state.add_note(reason)
        return (yield from self.record_ending("rejected", reason))

    def execute_call(self, validated_call: ValidatedCall) -> Events[Call | None]:
        """Run a call, or return None if approval was refused or the turn was cancelled."""
        tool = self.tools[validated_call.name]
        self.trace.repairs += validated_call.repairs
        if not self.cancel.is_set() and not self.request_approval(validated_call):
            yield from self.report_refusal(validated_call)
            return None
        if not self.cancel.is_set():
            yield Calling(tool.name, validated_call.arguments)
        if self.cancel.is_set():
            yield from self.record_ending("cancelled")
            return None
        call = Call(tool.name, validated_call.arguments, self.tools.run_call(validated_call, self.cancel))
        self.trace.calls.append(call)
        self.state.add_call(call)
        self.runner.record_stage_time("tools")
        yield call
        return call
