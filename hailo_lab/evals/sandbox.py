"""Isolates a case: a simulated bench, and tools that have no effect outside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.evals.case_files import collect_cases, load_cases
from hailo_lab.evals.cases import Case
from hailo_lab.evals.matching import is_matching_call
from hailo_lab.evals.outcomes import Expect, Range, find_bench_mismatches
from hailo_lab.evals.schema import ExpectedCall
from hailo_lab.evals.scoring import CaseResult, score_turns
from hailo_lab.events import Call, Calling
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry, Tool
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.settings import Settings


def _record_call(arguments: dict[str, Any]) -> str:
    return "The request was recorded."


def _sandbox_tool(tool: Tool) -> Tool:
    """Return `tool` without approval if it declares that it is safe to run, else a copy that only records calls."""
    # Only a declaration counts: a wrong prediction that a tool is read-only would let it send a real message.
    if not tool.remote and (tool.simulated or (tool.acts is False and not tool.approval)):
        return replace(tool, approval=False) if tool.approval else tool
    return replace(tool, run=_record_call, answer=None, approval=False)


@cache
def _load_suite_keys() -> frozenset[str]:
    return frozenset(case.key for case in load_cases())


def _coerce_call(call: ExpectedCall, case: Case, tools: Registry) -> ExpectedCall:
    """Convert exact arguments to their parameters' types, as for a model's call. YAML reads `on: off` as text."""
    name = tools[call.name].name
    if case.tools is None and call.accept is not None and all(len(values) == 1 for values in call.accept.values()):
        arguments = tools.validate_call(name, call.arguments).arguments
        if not is_matching_call(call, Calling(name, arguments), tools):
            return ExpectedCall.model_validate({"name": name, "arguments": arguments})
    return call


class Sandbox:
    """Runs the local tools that declare `simulated` or `acts=False`. Calls to others are recorded, unless `live`."""

    def __init__(self, tools: Registry, settings: Settings, live: bool = False) -> None:
        self.settings = settings
        self.tools = tools.copy()
        if not live:
            for tool in tools:
                self.tools.add(_sandbox_tool(tool))

    def validate_cases(self, cases: Sequence[Case]) -> list[Case]:
        """Return `cases` with coerced arguments, or raise one `InputError` that lists those that no model can pass."""
        return collect_cases(partial(self._validate_case, case) for case in cases)

    def _validate_case(self, case: Case) -> Case:
        try:
            bench, tools = self.create_environment(case)
            list(
                find_bench_mismatches(case.expect or Expect(), bench.state(), bench.state())
            )  # Raises for an unknown color.
            for name, expected in case.expected_device_values.items():
                device = bench.get_gpio_device(name)
                if not isinstance(expected, Range):
                    device.validate_value(expected)
            for event in case.then or ():
                for name, value in event.items() if isinstance(event, dict) else ():
                    bench.simulate_input(name, value)
            calls = case.calls and [_coerce_call(call, case, tools) for call in case.calls]
        except InputError as error:
            raise InputError(f"Case {case.id} ({case.say[-1][:40]!r}): {error}") from None
        # `model_copy` would keep the cached `key` of the old calls.
        return Case.model_validate({name: getattr(case, name) for name in Case.model_fields} | {"calls": calls})

    def create_environment(self, case: Case) -> tuple[Bench, Registry]:
        """Return a new bench in the case's start state, and the case's tools bound to it."""
        # The built-in suite assumes the default device limits.
        settings = Settings.model_construct() if case.key in _load_suite_keys() else self.settings
        bench = (self.tools.bench or Bench.simulated()).create_simulated_copy(settings)
        bench.restore_state(case.start.model_dump(exclude_none=True))
        tools = self.tools.copy(bench) if case.tools is None else Registry(bench, self.settings)
        for tool in case.tools or ():
            tools.add(Tool(tool.name, tool.description, tool.parameters, _record_call))
        return bench, tools

    def score_case(self, case: Case, bench: Bench, turns: Sequence[Sequence[Call]]) -> CaseResult:
        """Score `case` by the final state of `bench` and the calls of each of its turns."""
        start_bench, tools = self.create_environment(case)
        simulated = {tool.name for tool in tools if tool.device_names and tool.run is not _record_call}
        result = score_turns(case, start_bench.state(), bench.state(), turns, tools, simulated)
        called = dict.fromkeys(call.name for turn in turns for call in turn if case.tools is None)
        result.recorded = [name for name in called if name in tools and tools[name].run is _record_call]
        for name in () if result.passed else result.recorded:
            if case.expected_devices & tools.resolve_device_names(name):
                result.stage = "tool"
                result.why += (
                    f". The case needs the effect of {name}, which was recorded and not run: "
                    "declare simulated=True if it touches only the bench, or expect its call under `calls`"
                )
            elif not has_side_effects(tools[name]):
                result.why += f". {name} was recorded and not run, so the agent did not get its result"
        return result
