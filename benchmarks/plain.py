"""Accuracy and time on plain functions with no options or examples, optionally beside Ollama's documented loop.

    python benchmarks/plain.py [CASES.jsonl ...] [--peer] [--tool-count 200] [--examples 2] [--limit 40]

The functions of NAME.jsonl are in NAME_tools.py beside it. A confirmation question counts as not correct.
"""

import inspect
import json
import math
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Annotated, Any

import typer
from peers import BENCHMARK_DIRECTORY, MODEL, serve_peer_model
from peers_driver import exchange_message, run_peer_turn

from hailo_lab import Lab, Tool
from hailo_lab.events import Call
from hailo_lab.registry.registry import BUILTIN_TOOL_NAMES
from hailo_lab.runtime.files import read_data

DEFAULT_SETS = [
    BENCHMARK_DIRECTORY / "cases" / "plain" / f"{name}.jsonl" for name in ("aquarium", "brewery", "theatre", "boat")
]
MIXED_SETS = ("boat",)
"""These sets are loaded beside the built-in tools."""
HEADER = "| Set | Cases | Correct | Unintended actions | Median s | p90 s | Used the model |\n" + "|---" * 7 + "|"
_READ_ONLY = ("get_thermostat", "doors_locked", "shopping_list", "math", "weather")

type Case = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """One case's result. `seconds` is for its last turn."""

    case: Case
    is_correct: bool
    is_unintended: bool
    seconds: float
    used_model: bool
    details: str = ""


@dataclass(frozen=True)
class CaseSet:
    """Cases, their functions, and the names of the functions that only read."""

    name: str
    cases: list[Case]
    tools: list[Any]
    read_only: tuple[str, ...]

    @classmethod
    def load(cls, path: Path, limit: int | None = None) -> "CaseSet":
        """Read `path` and its functions. With a `limit`, take a seeded sample."""
        namespace = runpy.run_path(str(path.with_name(f"{path.stem}_tools.py")))
        tools = [
            value for value in namespace.values() if inspect.isfunction(value) and value.__module__ == "<run_path>"
        ]
        cases = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        builtin = list(BUILTIN_TOOL_NAMES) if path.stem in MIXED_SETS else []
        sample = Random(0).sample(cases, len(cases))[:limit]
        return cls(path.stem, sample, [*builtin, *tools], (*namespace.get("READ_ONLY", ()), *_READ_ONLY))

    def score_calls(self, case: Case, calls: Sequence[Call]) -> tuple[bool, bool]:
        """Return whether `calls` are correct for `case`, and whether one of them is an unintended action."""
        expected = case["calls"]
        unexpected = [call for call in calls if not any(_matches_call(call, other) for other in expected)]
        counted = [call for call in calls if call not in unexpected or call.name not in self.read_only]
        is_correct = len(counted) == len(expected) and any(
            all(map(_matches_call, counted, order)) for order in permutations(expected)
        )
        actions = [call for call in unexpected if call.arguments.get("action", call.arguments.get("mode")) != "status"]
        return is_correct, any(call.name not in self.read_only for call in actions)


def _matches_call(call: Call, expected: Case) -> bool:
    arguments = {name: value for name, value in call.arguments.items() if value is not None}
    return (call.name == expected["name"] and arguments.keys() <= expected["accept"].keys()) and all(
        any(_matches_value(arguments.get(name, ""), value) for value in values)
        for name, values in expected["accept"].items()
    )


def _matches_value(actual: Any, expected: Any) -> bool:
    if type(actual) in (int, float) and type(expected) in (int, float):
        return math.isclose(actual, expected, rel_tol=0.005)
    return re.sub(r"[\s,./_*^-]", "", str(actual).lower()) == re.sub(r"[\s,./_*^-]", "", str(expected).lower())


def run_lab(case_set: CaseSet, configure_lab: Callable[[Lab], object] = lambda lab: None) -> list[Outcome]:
    """Run each case in a new conversation on the embedded model."""
    outcomes = []
    with Lab("embedded", case_set.tools, hardware="simulator") as lab:
        lab.prompt.max_tokens = 24  # Answers in words are not scored.
        configure_lab(lab)
        lab.agent.warm()
        for case in case_set.cases:
            lab.reset()
            reply = [lab.ask(text) for text in case["say"]][-1]
            routes = [(route.text, route.reason, max(route.scores.values(), default=0)) for route in reply.trace.routes]
            details = f"{reply.text!r} {[(call.name, call.arguments) for call in reply.calls]} {routes}"
            scores = case_set.score_calls(case, reply.calls)
            outcomes.append(Outcome(case, *scores, reply.seconds, bool(reply.trace.steps), details))
    return outcomes


def run_ollama_loop(case_set: CaseSet) -> list[Outcome]:
    """Run each case through Ollama's documented loop, after one case that warms its prefix."""
    outcomes = []
    with Lab("embedded", case_set.tools, hardware="simulator") as lab:
        tools, settings = lab.tools.copy(), lab.settings
    schemas = [{"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in tools]
    with serve_peer_model(settings) as url:
        command = [sys.executable, str(BENCHMARK_DIRECTORY / "peers_worker.py"), "ollama", url, MODEL]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
            for case in [{"say": ["Hello"], "calls": []}, *case_set.cases]:
                exchange_message(worker, {"tools": schemas})
                for text in case["say"]:
                    start_time = time.perf_counter()
                    calls, _ = run_peer_turn(worker, tools, text)
                distinct = [call for index, call in enumerate(calls) if call not in calls[:index]]
                outcomes.append(
                    Outcome(case, *case_set.score_calls(case, distinct), time.perf_counter() - start_time, True)
                )
    return outcomes[1:]


def get_command_seconds(outcomes: Iterable[Outcome]) -> list[float]:
    """Return the times of the cases that expect a call."""
    return [outcome.seconds for outcome in outcomes if outcome.case["calls"]]


def format_row(name: str, outcomes: list[Outcome]) -> str:
    """Return one row under HEADER. Times and model use are for the cases that expect a call."""
    seconds = get_command_seconds(outcomes)
    correct_share = sum(outcome.is_correct for outcome in outcomes) / len(outcomes)
    model_share = sum(outcome.used_model for outcome in outcomes if outcome.case["calls"]) / len(seconds)
    cells = [name, len(outcomes), f"{correct_share:.1%}", sum(outcome.is_unintended for outcome in outcomes)]
    cells += [f"{median(seconds):.3f}", f"{quantiles(seconds, n=10)[-1]:.3f}", f"{model_share:.0%}"]
    return f"| {' | '.join(map(str, cells))} |"


def add_distractors(lab: Lab, tool_count: int) -> None:
    """Add tools from other fields until the lab has `tool_count`."""
    descriptions = list(read_data(BENCHMARK_DIRECTORY / "cases" / "many_tools.yaml").items())
    for index in range(tool_count - len(lab.tools)):
        copy, (name, (description, types)) = index // len(descriptions), descriptions[index % len(descriptions)]
        schema = {"type": "object", "properties": {k: {"type": t} for k, t in types.items()}, "required": list(types)}
        name, description = (f"{name}_{copy}", f"{description} In building {copy}.") if copy else (name, description)
        lab.tools.add(Tool(name, description, schema, lambda _: "The request was recorded."))


def split_examples(case_set: CaseSet, count: int) -> tuple[CaseSet, list[Case]]:
    """Return every other case for scoring, and up to `count` of the remaining cases for each tool as examples."""
    examples: list[Case] = []
    for case in case_set.cases[1::2]:
        if len(case["say"]) == len(case["calls"]) == 1:
            is_needed = sum(other["calls"][0]["name"] == case["calls"][0]["name"] for other in examples) < count
            examples += [case] if is_needed else []
    return CaseSet(case_set.name, case_set.cases[::2], case_set.tools, case_set.read_only), examples


def main(
    paths: Annotated[list[Path] | None, typer.Argument()] = None,
    peer: Annotated[bool, typer.Option(help="Also run Ollama's documented loop.")] = False,
    tool_count: Annotated[int, typer.Option(help="Add other tools up to this number.")] = 0,
    examples: Annotated[int | None, typer.Option(help="Score half of the cases, with examples from the rest.")] = None,
    limit: Annotated[int | None, typer.Option(min=4, help="The size of a seeded sample of each set.")] = None,
    failures: Annotated[bool, typer.Option(help="Print each failure. A set is not held out after that.")] = False,
) -> None:
    """Print a row for each set."""
    print(HEADER)
    for path in paths or DEFAULT_SETS:
        case_set, example_cases = CaseSet.load(path, limit), list[Case]()
        if examples is not None:
            case_set, example_cases = split_examples(case_set, examples)

        def configure_lab(lab: Lab, example_cases: list[Case] = example_cases) -> None:
            add_distractors(lab, tool_count)
            for case in example_cases:
                (call,) = case["calls"]
                arguments = {name: values[0] for name, values in call["accept"].items() if values[0] != ""}
                lab.prompt.add_example(call["name"], case["say"][0], arguments)

        outcomes = run_lab(case_set, configure_lab)
        print(format_row(case_set.name, outcomes), flush=True)
        for outcome in outcomes if failures else ():
            if not outcome.is_correct:
                print(outcome.case["say"], outcome.details)
        if peer:
            peer_outcomes = run_ollama_loop(case_set)
            speed = median(get_command_seconds(peer_outcomes)) / median(get_command_seconds(outcomes))
            print(format_row(f"{case_set.name}, Ollama's loop ({speed:.0f}x the time)", peer_outcomes), flush=True)


if __name__ == "__main__":
    typer.run(main)
