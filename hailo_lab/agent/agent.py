"""`Agent` holds one conversation and starts each of its turns."""

import threading
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import Any

from hailo_lab.agent.assisted import answer_request
from hailo_lab.agent.automations import AgentAutomations
from hailo_lab.agent.generation import Events, GenerationRunner
from hailo_lab.agent.model_only import answer_with_model
from hailo_lab.agent.state import ConversationState
from hailo_lab.agent.turn import Turn
from hailo_lab.automations import Clock
from hailo_lab.backends import Model, Request
from hailo_lab.errors import InputError, LabError
from hailo_lab.events import Calling, Event, Message, Reply, Route, Trace
from hailo_lab.hardware import Bench
from hailo_lab.prompting import results
from hailo_lab.prompting.composer import Composer, Context
from hailo_lab.prompting.formats import ShortFormat
from hailo_lab.prompting.history import Exchange
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Registry
from hailo_lab.registry.approval import Approver
from hailo_lab.routing.decision import Decision, decide_call, decide_without_tool
from hailo_lab.routing.router import RequestStep, Router
from hailo_lab.settings import Settings

MAX_MESSAGE_LENGTH = 4_000
_RESTORED_TURNS = 6


def validate_message(text: str) -> None:
    """Raise InputError if `text` is empty or longer than MAX_MESSAGE_LENGTH characters."""
    if not isinstance(text, str) or not text.strip():
        raise InputError("The message is empty. Type a request, such as: make the light orange.")
    if len(text) > MAX_MESSAGE_LENGTH:
        raise InputError(
            f"The message has {len(text):,} characters, and the limit is {MAX_MESSAGE_LENGTH:,}. Shorten it."
        )


class Agent:
    """One conversation. Many can share a model. Every attribute may be replaced between turns.

    Attributes:
        approve: Asked before each call to a tool that needs approval. Without it such calls are refused.
        automations: The timed and triggered calls of this conversation.
        disabled: Names of tools that are switched off.
    """

    def __init__(
        self,
        model: Model,
        tools: Registry,
        bench: Bench,
        prompt: Prompt,
        settings: Settings,
        approve: Approver | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.model, self.tools, self.bench, self.prompt, self.settings = model, tools, bench, prompt, settings
        self.approve = approve
        self.disabled: set[str] = set()
        self.automations = AgentAutomations(self, clock)
        self._state = ConversationState()

    def stream(self, text: str, cancel: threading.Event | None = None) -> Generator[Event]:
        """Return the events of one turn, ending with its `Reply`. Setting `cancel`, or closing the stream, stops it."""
        validate_message(text)
        return self._run_turn(
            self.tools.mask_secrets(text.strip().encode(errors="replace").decode()), cancel or threading.Event()
        )

    def ask(self, text: str) -> Reply:
        """Run one turn and return its `Reply`."""
        with closing(self.stream(text)) as events:
            return next(event for event in events if isinstance(event, Reply))

    def reset_conversation(self) -> None:
        """Clear the conversation. Devices keep their state."""
        self._state = ConversationState()

    def restore_conversation(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """Load a chat of `role` and `content` messages, and return the last one, which must be the user's.

        A leading system message replaces the system prompt. The last assistant message may hold `pending_calls`.
        """
        chat = [(m.get("role"), m.get("content") or "") for m in messages if isinstance(m, Mapping)]
        if len(chat) < len(messages) or not chat or chat[-1][0] != "user" or any(type(c) is not str for _, c in chat):
            raise InputError('Give a list of {"role": ..., "content": "text"} messages that ends with the user\'s.')
        if any(role == "system" for role, _ in chat[1:]):
            raise InputError("Only the first message may be a system message. Join the others to it.")
        if chat[0][0] == "system":
            self.prompt.system = chat[0][1]
        turns, unanswered = list[tuple[str, str]](), list[str]()
        for role, content in chat[:-1]:
            if role == "user":
                unanswered.append(self.tools.mask_secrets(content))
            elif role == "assistant" and content:
                turns.append(("\n".join(unanswered), self.tools.mask_secrets(content)))
                unanswered = []
        self._state.history.exchanges += [Exchange(user_text, text=answer) for user_text, answer in turns]
        self._state.notes += unanswered
        if not self.prompt.model_only:
            self._restore_topic(turns)
        if unanswered:
            self._state.pending_calls = []
        elif pending_calls := messages[-2].get("pending_calls") if turns else None:
            if not isinstance(pending_calls, list) or not all(isinstance(call, Mapping) for call in pending_calls):
                raise InputError('pending_calls must be a list of {"name": ..., "arguments": {...}}.')
            tools = self._get_enabled_tools()
            self._state.pending_calls = [
                tools.validate_call(str(c.get("name")), c.get("arguments")) for c in pending_calls
            ]
        return chat[-1][1]

    @property
    def history(self) -> list[Message]:
        """The conversation as the model sees it."""
        return self._state.history.to_messages(ShortFormat())

    def route(self, text: str) -> list[Route]:
        """Return the decision on each step of `text`, without running the language model or any tool."""
        return [decision.to_route(step) for step, decision in self._plan_steps(text)]

    def measure_context(self) -> Context:
        """Return the tokens that each part of the prompt uses."""
        composer = Composer(list(self._get_enabled_tools()), self.prompt, self.model)
        return composer.measure_context(self._state.history, composer.build_default_prefix())

    def warm(self) -> None:
        """Load the reranker and read the prefix now, so that the first request does not wait for them."""
        self.route("Hi")
        prefix = Composer(list(self._get_enabled_tools()), self.prompt, self.model).build_default_prefix().messages
        request = Request((*prefix, Message("user", "Hi")), len(prefix), max_tokens=1)
        for _ in self.model.stream(request, threading.Event()):
            pass

    def fork_conversation(
        self,
        bench: Bench | None = None,
        prompt: Prompt | None = None,
        tools: Registry | None = None,
        clock: Clock | None = None,
    ) -> "Agent":
        """Return a new conversation on the same model, with its own automations and copies of the tools and prompt."""
        bench = bench or self.bench
        registry = (self.tools if tools is None else tools).copy(bench)
        agent = Agent(
            self.model, registry, bench, (prompt or self.prompt).model_copy(deep=True), self.settings, clock=clock
        )
        agent.disabled = set(self.disabled)
        return agent

    def _get_enabled_tools(self) -> Registry:
        return self.tools.copy(only=[name for name in self.tools.names if name not in self.disabled])

    def _run_turn(self, text: str, cancel: threading.Event) -> Events[None]:
        state, tools = self._state, self._get_enabled_tools().copy_for_turn()
        if not state.lock.acquire(timeout=1):
            raise InputError("The last request is still being answered. Wait for it, stop it, or reset the chat.")
        start_time, trace = time.perf_counter(), Trace(text, self.model.name, before=self.bench.state())
        remove_stop_handler = self.bench.add_stop_handler(cancel.set)
        trace.run_threshold, trace.confirm_threshold = self.prompt.run_threshold, self.prompt.confirm_threshold
        try:
            runner = GenerationRunner(self.model, tools, self.prompt, trace, cancel)
            tools = tools if self.prompt.model_only else tools.extend_copy(self.automations.tools)
            turn = Turn(tools, self.prompt, self.settings, self.approve, state, cancel, trace, runner, self.automations)
            for line in self.automations.take_unreported_lines():
                yield from turn.add_text(f"{line}\n")
            for call in tools.take_late_results():
                yield from turn.add_text(
                    f"{results.format_call(call)} finished late: {results.format_result(call.result)}"
                )
            yield from (answer_with_model if self.prompt.model_only else answer_request)(turn, text)
            prefix = runner.prefix or runner.composer.build_default_prefix()
            trace.dropped_turns = runner.composer.trim_history(state.history, prefix)
            context = runner.composer.measure_context(state.history, prefix)
        except LabError as error:
            if not trace.calls:
                raise
            done = " ".join(results.write_for_user(tools[call.name], call) for call in trace.calls)
            raise type(error)(f"{error} Before that: {done}") from error
        finally:
            remove_stop_handler()
            state.lock.release()
        trace.after, trace.context_used, trace.context_capacity = self.bench.state(), context.used, context.capacity
        succeeded = [tools[call.name] for call in trace.calls if call.result["ok"]]
        credits = {label: link for tool in succeeded for label, link in tool.credit.items()}
        pending_calls = tuple(Calling(call.name, call.arguments) for call in state.pending_calls)
        yield Reply(turn.text, time.perf_counter() - start_time, trace, credits, pending_calls)

    def _plan_steps(self, text: str) -> list[tuple[RequestStep, Decision]]:
        tools, plans = self._get_enabled_tools(), []
        for step in Router(list(tools), self.prompt, self.settings.cache_dir, self._state.previous).route(text):
            decision = decide_call(step, step.draft, tools, self.prompt) if step.match else decide_without_tool(step)
            plans.append((step, decision))
        return plans

    def _restore_topic(self, turns: Sequence[tuple[str, str]]) -> None:
        """Route the last requests of a resumed chat again, because its messages do not hold their calls."""
        distinct = [
            list(repeats)[-1] for user_text, repeats in groupby(turns, key=lambda turn: turn[0]) if user_text.strip()
        ]
        for user_text, answer in distinct[-_RESTORED_TURNS:]:
            self._state.pending_calls = []
            for step, decision in self._plan_steps(user_text[:MAX_MESSAGE_LENGTH]):
                if decision.outcome in ("run", "confirm", "ask") and step.match:
                    self._state.set_topic(step.text, step.match.candidate.tool.name, step.draft.values)
                    self._state.repeatable_request = user_text if decision.outcome == "run" else ""
                elif decision.outcome == "decline":
                    self._state.set_topic(step.text)
                    self._state.repeatable_request = ""
                if step.is_timed or step.trigger_kind:
                    self._state.previous = replace(self._state.previous, is_timed=True)
                if decision.outcome == "confirm" and answer.endswith(results.write_confirmation(decision.calls)):
                    self._state.pending_calls = decision.calls
