"""Turns a conversation into cases and examples. The page and the chat panel share it."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

from hailo_lab.agent import Agent
from hailo_lab.errors import InputError
from hailo_lab.evals.case_files import case_from_turns
from hailo_lab.evals.cases import Case
from hailo_lab.evals.outcomes import TOOL_BY_DEVICE
from hailo_lab.evals.runner import evaluate
from hailo_lab.evals.tuning import teach
from hailo_lab.events import Calling, Reply, State, Trace
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.routing.retriever import Retriever
from hailo_lab.runtime import files

MAX_TURNS = 100


class Transcript:
    """The finished turns of one conversation, and the user's corrections to them."""

    def __init__(self) -> None:
        self._replies: list[Reply] = []
        self._corrections: dict[str, list[Calling]] = {}
        self._corrected_cases: dict[str, Case] = {}

    def add_reply(self, reply: Reply) -> None:
        """Append a turn, unless it was cancelled. Only the last MAX_TURNS are kept."""
        if reply.trace.ending != "cancelled":
            self._replies = [*self._replies, reply][-MAX_TURNS:]

    def clear_replies(self) -> None:
        """Start a new conversation. `build_cases` still returns the cases of earlier corrections."""
        self._replies, self._corrections = [], {}

    def build_case(self, reply: Reply, agent: Agent) -> Case:
        """Return a case with every message up to `reply`, which expects that turn's correction or its result."""
        context = self._get_context(reply)
        if (correction := self._corrections.get(reply.trace.request)) is not None:
            return _build_call_case(context, correction)
        if self._is_state_reproducible(context):
            return case_from_turns(context)
        calls = [Calling(call.name, call.arguments) for call in reply.calls]
        calls += [Calling(call.name, call.arguments) for call in reply.trace.rejections if call.stage == "approval"]
        case = _build_call_case(context, calls)
        if calls and reply.trace.ending in ("rejected", "error"):
            # A refusal or a failure ended the turn. In an eval it continues, so a replay supplies the later calls.
            for result in evaluate(agent.fork_conversation(), [case], progress=False).results:
                if result.calls[: len(calls)] == calls:
                    return _build_call_case(context, result.calls)
        return case

    def build_cases(self, agent: Agent) -> list[Case]:
        """Return a case for each turn that the case format can express, and for each earlier correction."""
        cases = [case for request, case in self._corrected_cases.items() if request not in self._corrections]
        for reply in self._replies:
            with suppress(InputError):
                cases.append(self.build_case(reply, agent))
        return cases

    def correct_turn(self, reply: Reply, call: Calling | None, agent: Agent) -> tuple[Prompt, Case]:
        """Record that `reply` should have made `call`, or no call for None.

        Return a copy of the agent's prompt with that example, and the case that tests it. On InputError, nothing
        is recorded.
        """
        context, request = self._get_context(reply), reply.trace.request
        if context[1:] and _is_confirmation(context[-2], reply):
            raise InputError("This message only confirmed a call. Correct the message before it.")
        validated = call and agent.tools.validate_call(call.name, call.arguments)
        calls = [Calling(validated.name, validated.arguments)] if validated else []
        prompt, case = agent.prompt.model_copy(deep=True), _build_call_case(context, calls)
        _remove_examples(prompt, request, agent)
        teach(prompt, _build_call_case([reply], calls))
        self._corrections[request], self._corrected_cases[request] = calls, case
        return prompt, case

    def _get_context(self, reply: Reply) -> list[Reply]:
        """Return the turns up to `reply`. A corrected turn asks no question, so the answer to it is omitted."""
        context = self._replies[:1] + [
            current
            for previous, current in pairwise(self._replies)
            if not (previous.trace.request in self._corrections and _is_confirmation(previous, current))
        ]
        for index, candidate in enumerate(context):
            if candidate is reply:
                return context[: index + 1]
        raise InputError("This turn is no longer part of the conversation. Send the message again.")

    def _is_state_reproducible(self, context: list[Reply]) -> bool:
        """Return whether the last turn only controlled the bench, and an eval of `context` ends in the same state."""
        traces = [reply.trace for reply in context]
        return (
            bool(traces[-1].calls)
            and _has_only_device_calls(traces[-1])
            and all(trace.before == trace.after or _has_only_device_calls(trace) for trace in traces)
            and all(old.after == new.before for old, new in pairwise(traces))
            and not any(trace.request in self._corrections for trace in traces)
            and not any(trace.ending in ("rejected", "error") for trace in traces)
        )


def _has_only_device_calls(trace: Trace) -> bool:
    return all(call.name in TOOL_BY_DEVICE.values() for call in trace.calls)


def _is_confirmation(previous: Reply, reply: Reply) -> bool:
    """Return whether `reply` accepted the calls that `previous` proposed."""
    return bool(previous.pending_calls) and any(
        route.outcome == "run" and route.reason == "the user confirmed the call" for route in reply.trace.routes
    )


def _build_call_case(context: list[Reply], calls: list[Calling]) -> Case:
    """Return a case that expects `calls`. A manual change to the bench between turns becomes part of its `start`."""
    start = context[0].trace.before
    for old, new in pairwise(context):
        start = _apply_changes(start, old.trace.after, new.trace.before)
    case = {
        "say": [reply.trace.request for reply in context],
        "start": start,
        "calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
    }
    return files.validate_model(Case, case, "The turn")


def _apply_changes(state: State, before: State, after: State) -> dict[str, Any]:
    return state | {device: value for device, value in after.items() if value != before.get(device)}


def _remove_examples(prompt: Prompt, request: str, agent: Agent) -> None:
    """Remove the examples and `no_tool` sentences that have the words of `request`, since they would conflict."""

    def is_conflicting(sentence: str) -> bool:
        retriever = Retriever([], Prompt(no_tool=[sentence]), agent.settings.cache_dir)
        return retriever.find_exact_example(request) is not None

    prompt.no_tool = [sentence for sentence in prompt.no_tool if not is_conflicting(sentence)]
    prompt.examples = {
        tool_name: remaining
        for tool_name, examples in prompt.model_dump()["examples"].items()
        if (remaining := [example for example in examples if not is_conflicting(example["say"])])
    }
