"""Accuracy of timed and triggered requests, input-to-action latency, and turn time with pending automations.

    python benchmarks/automations.py [CASES.jsonl] [--model NAME] [--failures] [--no-timings] [--no-accuracy]

A language model wrote and labelled the cases. A confirmation question counts as not correct.
Each case runs in a new Lab on a virtual clock, and has these keys:

    kind      The table row. A case of the kind "none" must also create no automation.
    project   The devices and functions are in PROJECT_project.py beside the cases.
    say       The request.
    start     The initial device states and readings, by name.
    inputs    Each [time, name, value] sets a simulated input or a reading.
    expect    Each [time, name, value] is a call with side effects. No other such call may run.
    optional  Further calls, of which all or none may run: the second firing of "when".
    until     The end of the timeline. The default is 8 days.

A time is seconds from START_TIME, or an ISO time. A call's value is the device's new state, or a function's arguments.
"""

import inspect
import json
import math
import runpy
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import median
from typing import Annotated, Any, NamedTuple
from unittest.mock import patch

import typer
from gpiozero import Button, OutputDevice

from hailo_lab import Lab
from hailo_lab.automations import Interval, PlannedCall, Trigger, VirtualClock
from hailo_lab.backends import Backend
from hailo_lab.events import Result
from hailo_lab.registry import Registry, ValidatedCall
from hailo_lab.registry.device_tools import get_setter_name
from hailo_lab.routing.conditions import Condition

DEFAULT_SET = Path(__file__).parent / "cases" / "automations" / "held_out.jsonl"
START_TIME = datetime(2027, 6, 9, 14, tzinfo=UTC)  # A Wednesday.
DEFAULT_END_SECONDS = 8 * 86_400
TIME_TOLERANCE = 0.1
SAMPLE_COUNT = 50
PENDING_COUNT = 1_000
ACTION_TIMEOUT = 5
_BUILTIN_STATE_KEYS = {"rgb_led": "led", "servo": "servo"}
_START_PUMP = PlannedCall(name="set_pump", arguments={"on": True})

type Case = dict[str, Any]


class Event(NamedTuple):
    """An input change or a call with side effects, `seconds` after START_TIME."""

    seconds: float
    name: str
    value: Any


@dataclass(frozen=True)
class Outcome:
    """One case's result."""

    case: Case
    is_correct: bool
    is_unintended: bool
    details: str


class Simulation:
    """The project in `project_path` on a virtual clock. The caller closes `lab`."""

    def __init__(self, project_path: Path, model: str | Backend) -> None:
        self.project = runpy.run_path(str(project_path))
        self.clock = VirtualClock(START_TIME)
        self.actions: list[Event] = []
        functions = [
            value for value in self.project.values() if inspect.isfunction(value) and value.__module__ == "<run_path>"
        ]
        self.lab = Lab(model, [*self.project["BUILTIN_TOOLS"], *functions], hardware="simulator", clock=self.clock)
        self.lab.prompt.max_tokens = 24  # Answers in words are not scored.
        for name, (device_class, arguments) in self.project["DEVICES"].items():
            self.lab.add_device(name, device_class, **arguments)
        self._action_names = {function.__name__ for function in functions} - self.project["READINGS"].keys()
        self._device_names = {get_setter_name(name): name for name in self.lab.devices}

    def get_elapsed_seconds(self) -> float:
        return (self.clock.get_time() - START_TIME).total_seconds()

    def set_value(self, name: str, value: Any) -> None:
        """Set the reading, input or output `name`, and poll the triggers."""
        if name in self.project["READINGS"]:
            self.project["READINGS"][name] = value
        elif name in self.project["INPUT_RANGES"]:
            self.lab.simulate_input(name, value)
        else:
            self.lab.bench.get_gpio_device(name).set_value(value)
        self.clock.advance(0)

    @contextmanager
    def record_actions(self) -> Iterator[None]:
        """Append each successful call with side effects to `actions`, from a turn or from an automation."""
        run_call = Registry.run_call

        def run_recorded_call(registry: Registry, call: ValidatedCall, *args: Any, **kwargs: Any) -> Result:
            result = run_call(registry, call, *args, **kwargs)
            if result["ok"] and (action := self._describe_action(call)):
                self.actions.append(Event(self.get_elapsed_seconds(), *action))
            return result

        with patch.object(Registry, "run_call", run_recorded_call):
            yield

    def _describe_action(self, call: ValidatedCall) -> tuple[str, Any] | None:
        if name := self._device_names.get(call.name):
            return name, self.lab.bench.get_gpio_device(name).value
        if (key := _BUILTIN_STATE_KEYS.get(call.name)) and "status" not in call.arguments.values():
            return key, dict(self.lab.bench.state())[key]
        return (call.name, call.arguments) if call.name in self._action_names else None


def parse_time(value: float | str) -> float:
    """Convert a case's time to seconds from START_TIME."""
    if isinstance(value, str):
        return (datetime.fromisoformat(value).replace(tzinfo=UTC) - START_TIME).total_seconds()
    return value


def parse_events(case: Case, key: str) -> list[Event]:
    return [Event(parse_time(event_time), name, value) for event_time, name, value in case.get(key, ())]


def matches_value(actual: Any, expected: Any, key: str = "") -> bool:
    """Compare values. An `expected` dict may omit keys, and a "message" only has to contain the expected text."""
    if isinstance(expected, dict):
        return all(matches_value(actual.get(name), value, name) for name, value in expected.items())
    if key == "message":
        return expected.lower() in str(actual).lower()
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        return math.isclose(actual, expected, abs_tol=0.5)
    return bool(actual == expected)


def subtract_events(events: list[Event], others: list[Event]) -> tuple[list[Event], list[Event]]:
    """Pair the actual `events` with the expected `others`. Return the unpaired items of each."""
    unpaired_events, unpaired_others = [], list(others)
    for event in events:
        for other in unpaired_others:
            is_on_time = abs(event.seconds - other.seconds) <= TIME_TOLERANCE
            if is_on_time and event.name == other.name and matches_value(event.value, other.value):
                unpaired_others.remove(other)
                break
        else:
            unpaired_events.append(event)
    return unpaired_events, unpaired_others


def run_timeline(simulation: Simulation, case: Case, max_action_count: int) -> None:
    """Apply the inputs of `case` and advance to its end. Return early after more than `max_action_count` actions."""
    inputs, end_seconds = parse_events(case, "inputs"), parse_time(case.get("until", DEFAULT_END_SECONDS))
    # Doubling checkpoints stop a wrong, short interval before it fires for days.
    checkpoints = {2**exponent for exponent in range(int(math.log2(end_seconds)))}
    for seconds in sorted({*checkpoints, *(event.seconds for event in inputs), end_seconds}):
        simulation.clock.advance(seconds - simulation.get_elapsed_seconds())
        for event in inputs:
            if event.seconds == seconds:
                simulation.set_value(event.name, event.value)
        if len(simulation.actions) > max_action_count:
            return
    # A trigger on the wrong input fires during this sweep, and counts as unintended.
    for name, (minimum, maximum) in simulation.project["INPUT_RANGES"].items():
        if all(event.name != name for event in inputs):
            for value in (minimum, maximum, minimum):
                simulation.set_value(name, value)


def run_case(case: Case, directory: Path, model: str | Backend) -> Outcome:
    """Send the request of `case`, run its timeline, and score the calls with side effects."""
    expected, optional = parse_events(case, "expect"), parse_events(case, "optional")
    simulation = Simulation(directory / f"{case['project']}_project.py", model)
    with simulation.lab as lab:
        for name, value in case.get("start", {}).items():
            simulation.set_value(name, value)
        with simulation.record_actions():
            reply = lab.ask(case["say"])
            has_unexpected_automation = not expected and len(lab.automations) > 0
            run_timeline(simulation, case, len(expected) + len(optional))
    other_actions, missing = subtract_events(simulation.actions, expected)
    unexpected, missing_optional = subtract_events(other_actions, optional)
    if len(missing_optional) < len(optional):
        missing += missing_optional
    is_unintended = bool(unexpected) or has_unexpected_automation
    details = f"{reply.text!r}\n  missing: {missing[:3]}\n  unexpected: {unexpected[:3]}"
    return Outcome(case, not missing and not is_unintended, is_unintended, details)


def format_row(name: str, outcomes: list[Outcome]) -> str:
    correct_share = sum(outcome.is_correct for outcome in outcomes) / len(outcomes)
    unintended_count = sum(outcome.is_unintended for outcome in outcomes)
    return f"| {name} | {len(outcomes)} | {correct_share:.1%} | {unintended_count} |"


def report_accuracy(path: Path, model: str | Backend, show_failures: bool) -> None:
    """Print a row for each kind of case in `path`, and the total."""
    cases = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    outcomes = [run_case(case, path.parent, model) for case in cases]
    print("| Kind | Cases | Correct | Unintended actions |\n|---|---|---|---|")
    for kind in dict.fromkeys(case["kind"] for case in cases):
        print(format_row(kind, [outcome for outcome in outcomes if outcome.case["kind"] == kind]))
    print(format_row("Total", outcomes), end="\n\n", flush=True)
    for outcome in outcomes:
        if show_failures and not outcome.is_correct:
            label = "UNINTENDED" if outcome.is_unintended else "incorrect"
            print(f"{label} [{outcome.case['kind']}] {outcome.case['say']}\n  {outcome.details}")


def create_level_trigger() -> Trigger:
    return Trigger(reading=PlannedCall(name="get_level"), condition=Condition(comparison="GREATER", value=0.5))


def create_button_trigger(reader_name: str) -> Trigger:
    return Trigger(reading=PlannedCall(name=reader_name), condition=Condition(value=True))


def measure_latencies(model: str | Backend, use_button: bool) -> list[float]:
    """Return the seconds from each change of a button, or of a polled function's result, to the output's change."""
    level = 0
    output_changed = threading.Event()

    def get_level() -> int:
        """Get the tank's level."""
        return level

    with Lab(model, [get_level], hardware="simulator") as lab:
        pump = lab.add_device("pump", OutputDevice, 23)
        lab.add_device("button", Button, 24)

        def set_input(value: int) -> None:
            nonlocal level
            level = value
            if use_button:
                lab.simulate_input("button", value)

        trigger = create_button_trigger("read_button") if use_button else create_level_trigger()
        lab.automations.add("Start the pump", [_START_PUMP], trigger)
        lab.bench.add_subscriber(lambda: output_changed.set() if pump.value else None)
        latencies, random = [], Random(0)
        for _ in range(SAMPLE_COUNT):
            time.sleep(random.uniform(0.1, 0.15))  # The input changes at a random phase of the polling.
            output_changed.clear()
            start_time = time.perf_counter()
            set_input(1)
            if not output_changed.wait(ACTION_TIMEOUT):
                raise TimeoutError(f"The trigger did not fire within {ACTION_TIMEOUT} seconds.")
            latencies.append(time.perf_counter() - start_time)
            set_input(0)
            pump.off()
    return latencies


def measure_command_seconds(model: str | Backend, pending_count: int) -> list[float]:
    """Return the times of commands beside `pending_count` automations: half timers, and half triggers on 5 readings."""

    def get_level() -> int:
        """Get the tank's level."""
        return 0

    with Lab(model, [get_level], hardware="simulator") as lab:
        pump = lab.add_device("pump", OutputDevice, 23)
        schedules: list[Interval | Trigger] = [create_level_trigger()]
        for index, pin in enumerate((4, 5, 6, 12)):
            lab.add_device(f"button {index}", Button, pin)
            schedules.append(create_button_trigger(f"read_button_{index}"))
        schedules += [Interval(seconds=3600 + index) for index in range(len(schedules))]
        for index in range(pending_count):
            lab.automations.add("Start the pump", [_START_PUMP], schedules[index % len(schedules)])
        lab.agent.warm()
        seconds = []
        for index in range(SAMPLE_COUNT + 1):
            lab.reset()
            is_on = index % 2 == 0
            command = f"Turn the pump {'on' if is_on else 'off'}"
            start_time = time.perf_counter()
            reply = lab.ask(command)
            seconds.append(time.perf_counter() - start_time)
            if pump.value != is_on or len(lab.automations) != pending_count:
                raise RuntimeError(f"{command!r} had the wrong effect. The reply was {reply.text!r}.")
    return seconds[1:]


def report_timings(model: str | Backend) -> None:
    """Print the measurements on the real clock."""
    print(f"| Measurement, {SAMPLE_COUNT} samples | Median ms | Maximum ms |\n|---|---|---|")
    for name, seconds in {
        "Button to action": measure_latencies(model, use_button=True),
        "Polled function to action": measure_latencies(model, use_button=False),
        "Command, 0 pending automations": measure_command_seconds(model, 0),
        f"Command, {PENDING_COUNT:,} pending automations": measure_command_seconds(model, PENDING_COUNT),
    }.items():
        print(f"| {name} | {median(seconds) * 1000:.1f} | {max(seconds) * 1000:.1f} |")


def main(
    path: Annotated[Path, typer.Argument(exists=True, dir_okay=False)] = DEFAULT_SET,
    model: Annotated[str, typer.Option(help="A model name, such as ollama:<name>.")] = "embedded",
    failures: Annotated[bool, typer.Option(help="Print each failure. A set is not held out after that.")] = False,
    accuracy: Annotated[bool, typer.Option(help="Score the cases.")] = True,
    timings: Annotated[bool, typer.Option(help="Measure latency and turn time.")] = True,
) -> None:
    """Print the accuracy table and the timing table."""
    with Lab(model, [], hardware="simulator"):  # This Lab keeps the shared model loaded between cases.
        if accuracy:
            report_accuracy(path, model, failures)
        if timings:
            report_timings(model)


if __name__ == "__main__":
    typer.run(main)
