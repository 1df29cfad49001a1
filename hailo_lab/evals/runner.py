"""Runs cases through the agent loop in a sandbox."""

import hashlib
import inspect
import json
import re
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm

from hailo_lab.agent import Agent
from hailo_lab.automations import VirtualClock
from hailo_lab.errors import InputError, ModelError
from hailo_lab.evals.case_files import CaseSource, load_cases
from hailo_lab.evals.cases import Case
from hailo_lab.evals.checkpoint import Checkpoint
from hailo_lab.evals.report import Report
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.evals.scoring import CaseResult, find_failed_stage
from hailo_lab.events import Call, Reply
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry, Tool
from hailo_lab.registry.definition import TOOL_OPTION_NAMES
from hailo_lab.registry.masking import mask_secrets

_START_TIME = datetime(2027, 1, 4, 12)
"""The virtual clock of each case starts at noon on a Monday, in local time."""
_SETTINGS_WITHOUT_EFFECT = {
    *("models", "api_key", "model_timeout", "threads", "cache_dir", "cache_limit_mb", "hardware"),
    *("host", "port", "password", "whisper_model", "voice", "language", "log_level", "log_format"),
}
"""A run resumes after a change to one of these settings. A change to any other starts a new run."""


def evaluate(
    agent: Agent,
    cases: CaseSource = None,
    *,
    progress: bool | str = True,
    on_result: Callable[[CaseResult, int, int], object] | None = None,
    cancel: threading.Event | None = None,
    save: str | Path | None = None,
    live: bool = False,
    loose: bool = False,
) -> Report:
    """Run each case in a new conversation on a new simulated bench. `agent` and its bench are not modified.

    Ctrl-C, `cancel` or a model error ends the run early. The report then has partial results and `stopped`.

    Args:
        cases: A file or a list. None selects the cases of the built-in suite whose tools are enabled.
        progress: Whether to show a progress bar, or the label of the bar.
        on_result: Called after each case with its result, the finished count and the total count.
        save: The path to which progress is saved. An incomplete JSON report there with the same setup is resumed.
            Any other report there is replaced only when this run is complete.
        live: Also run the tools that have side effects or use the network, instead of recording their calls.
        loose: Match every case as if it had `loose: true`.
    """
    sandbox = Sandbox(agent.tools, agent.settings, live)
    loaded = sandbox.validate_cases(select_cases(agent, cases, loose))
    setup = compute_setup_digest(agent, live, [agent.model.name, agent.model.capacity])
    report = Report(model=agent.model.name, setup=setup, total=len(loaded))
    agent = _fork_agent(agent, agent.bench, sandbox.tools)
    checkpoint = Checkpoint(report, Path(save).expanduser()) if save else None
    remaining = checkpoint.restore_results(loaded) if checkpoint else loaded
    passed_count = report.passed
    label = progress if isinstance(progress, str) else None
    bar = tqdm(
        desc=label,
        total=report.total,
        initial=len(report.results),
        unit="case",
        leave=False,
        disable=not progress,
        file=sys.stdout if "ipykernel" in sys.modules else None,  # JupyterLab draws stderr as a red box.
    )
    # Live calls have real side effects, so they never run concurrently.
    results = _run_cases(agent, sandbox, remaining, cancel, 1 if live else agent.model.parallel)
    try:
        with bar, closing(results):
            for result in results:
                if result is None:
                    report.stopped = "cancelled"
                    break
                report.results.append(result)
                passed_count += result.passed
                if checkpoint:
                    checkpoint.save_if_due()
                bar.set_postfix_str(f"{passed_count / len(report.results):.0%} right", refresh=False)
                bar.update()
                if on_result:
                    on_result(result, len(report.results), report.total)
    except KeyboardInterrupt:
        report.stopped = "interrupted"
    except ModelError as error:
        if not report.results:
            raise
        report.stopped = str(error)
    finally:
        if checkpoint:
            checkpoint.save()
    return report


def select_cases(agent: Agent, cases: CaseSource, loose: bool) -> list[Case]:
    """Load `cases`, or if None the cases of the built-in suite whose tools are enabled in `agent`."""
    loaded = [case.model_copy(update={"loose": True}) if loose else case for case in load_cases(cases, agent.tools)]
    if cases is None:
        return [case for case in loaded if set(case.expected_tool_names) <= set(agent.tools.names) - agent.disabled]
    return loaded


def _run_cases(
    agent: Agent, sandbox: Sandbox, cases: list[Case], cancel: threading.Event | None, parallel: int
) -> Generator[CaseResult | None]:
    """Yield the results in order, running up to `parallel` cases at once. Closing the generator cancels them."""
    if any(case.tools is None for case in cases):
        agent.warm()  # The first case's latency must not include processing the prompt prefix.
    if parallel == 1:
        yield from (_run_case(agent, sandbox, cancel, case) for case in cases)
        return
    pool, stop = ThreadPoolExecutor(parallel), threading.Event()
    try:
        for future in [pool.submit(_run_case, agent, sandbox, stop, case) for case in cases]:
            while not (cancel and cancel.is_set()) and not future.done():
                wait([future], timeout=0.05)
            yield None if cancel and cancel.is_set() else future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _run_case(agent: Agent, sandbox: Sandbox, cancel: threading.Event | None, case: Case) -> CaseResult | None:
    """Return the result of `case`, or None if `cancel` was set."""
    bench, tools = sandbox.create_environment(case)
    clock, replies = VirtualClock(_START_TIME), list[Reply]()
    agent = _fork_agent(agent, bench, tools, clock)
    with closing(agent.automations):
        for text in case.say:
            try:
                replies += [event for event in agent.stream(text, cancel) if isinstance(event, Reply)]
            except InputError as error:  # The request and its tools exceed the context size.
                return CaseResult(case=case, passed=False, stage="context", why=str(error))
            if cancel and cancel.is_set():
                return None
        turns = [list(reply.calls) for reply in replies]
        turns[-1] += _play_events(case, agent, clock)
        result = sandbox.score_case(case, bench, turns)
    trace = replies[-1].trace
    result.text, result.output, result.trace = replies[-1].text, trace.output, trace
    result.seconds = fmean(reply.seconds for reply in replies)
    result.tokens = fmean(reply.generated_tokens for reply in replies)
    if not result.passed:
        for route in trace.routes if case.expected_tool_names else ():
            if route.outcome != "run":
                result.why += f". Routed to {route.outcome} ({route.reason})"
        if trace.ending == "asked":
            result.why += f". It asked: {result.text}"
        if unavailable := _find_unavailable_tools(case, agent):
            result.stage = "disabled"
            result.why += f". The case needs a tool that is switched off or not loaded: {', '.join(unavailable)}"
        result.stage = result.stage or find_failed_stage(case, [reply.trace for reply in replies])
    return result


def _play_events(case: Case, agent: Agent, clock: VirtualClock) -> list[Call]:
    """Apply `case.then`, and return the calls that automations made."""
    for event in case.then or ():
        for name, value in event.items() if isinstance(event, dict) else ():
            agent.bench.simulate_input(name, value)
        clock.advance(0 if isinstance(event, dict) else event)
    return [call for firing in agent.automations.take_unreported_firings() for call in firing.calls]


def _find_unavailable_tools(case: Case, agent: Agent) -> list[str]:
    """Return the tools that `case` expects and `agent` cannot call. Any enabled tool may control a device."""
    devices = {device for tool in agent.tools if tool.name not in agent.disabled for device in tool.device_names}
    has_substitute = case.expected_devices and case.expected_devices <= devices
    return [
        name
        for name in case.expected_tool_names
        if name in agent.disabled or not (name in agent.tools or has_substitute)
    ]


def _fork_agent(agent: Agent, bench: Bench, tools: Registry, clock: VirtualClock | None = None) -> Agent:
    forked = agent.fork_conversation(bench=bench, tools=tools, clock=clock)
    forked.approve = agent.approve
    return forked


def compute_setup_digest(agent: Agent, live: bool, identity: list[Any]) -> str:
    """Return a digest of the prompt, tools and settings of `agent`, and of `identity`, which identifies the model."""
    settings = agent.settings.model_dump(mode="json", exclude=_SETTINGS_WITHOUT_EFFECT)
    tools = [_describe_tool(tool) for tool in agent.tools]
    parts = [version("hailo-lab"), identity, settings, agent.prompt.to_yaml(), tools, sorted(agent.disabled), live]
    # A memory address in a repr differs in each process.
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", json.dumps(parts, default=repr))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_tool(tool: Tool) -> list[Any]:
    try:
        source = inspect.getsource(tool.function or tool.run)
    except (OSError, TypeError):
        source = ""
    hidden = mask_secrets(
        tool.compiled_schema.hidden, tool.list_secrets()
    )  # A short secret could be guessed from the digest.
    return [
        tool.name,
        tool.description,
        tool.schema,
        hidden,
        source,
        *(getattr(tool, option) for option in TOOL_OPTION_NAMES),
    ]
