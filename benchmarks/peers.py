"""Compares hailo_lab with Ollama's own loop, pydantic-ai and smolagents on one GGUF, seeded sample and scorer.

    python benchmarks/peers.py [CASES] [--limit 100] [--minutes 3] [--only embedded --only ollama]

All decode greedily, get the same schemas and tools, and are warmed up before timing. Weather uses a fake server.
The peers share one Ollama server, and their calls get the registry's coercion and error messages.
"""

import random
import sys
import threading
import time
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from ollama_server import run_ollama_server
from peers_driver import build_ollama_template, install_peers, run_peer
from tqdm import tqdm

from hailo_lab import Lab, LabError
from hailo_lab.backends.convert import DEFAULT_REPO, fetch_default_gguf
from hailo_lab.evals import Case, Report, load_cases
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.registry import open_registry
from hailo_lab.settings import Settings, load_settings

BENCHMARK_DIRECTORY = Path(__file__).parent
DEFAULT_CASES_PATH = BENCHMARK_DIRECTORY / "cases" / "second.jsonl"
MODEL = "smollm2"
LAB_MODELS = {"embedded": "embedded", "on-ollama": f"ollama:{MODEL}"}
FRAMEWORKS = [*LAB_MODELS, "ollama", "pydantic-ai", "smolagents"]
WARM_UP_CASE = Case.model_validate({"say": "Put the servo at 12 degrees", "expect": {"servo": 12}})
HEADER = "| Framework | Cases | Right | 95% interval | False moves | Median s | p90 s | Tokens |\n" + "|---" * 8 + "|"


def shuffle_stratified(cases: list[Case], seed: int) -> list[Case]:
    """Return `cases` in a seeded order in which every prefix has each `Case.group` in proportion."""
    generator, cases_by_group = random.Random(seed), defaultdict(list)
    for case in generator.sample(cases, len(cases)):
        cases_by_group[case.group].append(case)
    ranked_cases = [
        ((index + generator.random()) / len(group), case)
        for group in cases_by_group.values()
        for index, case in enumerate(group)
    ]
    return [case for _, case in sorted(ranked_cases, key=lambda pair: pair[0])]


def serve_peer_model(settings: Settings) -> AbstractContextManager[str]:
    """Start Ollama with the default model, greedy decoding and native tools, and yield its URL."""
    parameters = {"temperature": 0, "repeat_penalty": 1, "num_predict": 256, "stop": ["<|im_end|>"]}
    return run_ollama_server(
        fetch_default_gguf(settings), MODEL, template=build_ollama_template(DEFAULT_REPO), parameters=parameters
    )


def evaluate_lab(model: str, settings: Settings, cases: list[Case], timeout: float) -> Report:
    with Lab(model, hardware="simulator", config=settings) as lab:
        lab.evaluate([WARM_UP_CASE], live=True, progress=False)
        cancel, deadline = threading.Event(), time.monotonic() + timeout
        return lab.evaluate(
            cases, live=True, cancel=cancel, on_result=lambda *_: cancel.set() if time.monotonic() > deadline else None
        )


def evaluate_peer(peer: str, python: Path, settings: Settings, cases: list[Case], timeout: float) -> Report:
    sandbox = Sandbox(open_registry(None, None, settings), settings, live=True)
    command = [str(python), str(BENCHMARK_DIRECTORY / "peers_worker.py"), peer, str(settings.base_url), MODEL]
    # If each case defines its own tools, only the instructions that precede them can be cached.
    results = run_peer(command, sandbox, [WARM_UP_CASE.model_copy(update={"tools": cases[-1].tools}), *cases])
    next(results)
    report, deadline = Report(model=peer, total=len(cases)), time.monotonic() + timeout
    for result in tqdm(results, peer, len(cases), leave=False, disable=None):
        report.results.append(result)
        if time.monotonic() > deadline:
            break
    return report


def format_row(name: str, report: Report) -> str:
    low, high = report.interval
    cells = [
        f"hailo_lab {name}" if name in LAB_MODELS else name,
        len(report.results),
        f"{report.score:.0%}",
        f"{low:.0%}-{high:.0%}",
        report.false_moves,
        *(f"{report.latency[percentile]:.2f}" for percentile in (50, 90)),
        f"{report.tokens:.1f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main(
    cases: Annotated[Path, typer.Argument(help="Cases in either format.")] = DEFAULT_CASES_PATH,
    limit: Annotated[int | None, typer.Option(min=1, help="The size of the sample.")] = None,
    minutes: Annotated[float, typer.Option(help="The time limit for each framework. Later cases are skipped.")] = 10,
    only: Annotated[list[str] | None, typer.Option(help=f"One of {', '.join(FRAMEWORKS)}. Repeatable.")] = None,
    seed: int = 0,
    venv: Annotated[Path, typer.Option(help="The peers' virtual environment.")] = BENCHMARK_DIRECTORY / ".venv",
    out: Annotated[Path, typer.Option(help="The output directory for the reports.")] = BENCHMARK_DIRECTORY / "results",
) -> None:
    """Print a row for each framework. Then compare each with the first, on the cases that both ran."""
    names = only or FRAMEWORKS
    if not set(names) <= set(FRAMEWORKS):
        raise typer.BadParameter(f"Invalid --only {names}: expected names from {', '.join(FRAMEWORKS)}.")
    sampled_cases = shuffle_stratified(load_cases(cases), seed)[:limit]
    python = install_peers(venv) if set(names) - set(LAB_MODELS) else venv
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
    reports: dict[str, Report] = {}
    print(HEADER)
    with ExitStack() as stack:
        settings = load_settings(
            stack.enter_context(import_module("fake_open_meteo").run_server(matches_any_location=True)).config
        )
        if set(names) != {"embedded"}:
            settings = load_settings(settings, base_url=stack.enter_context(serve_peer_model(settings)))
        for name in names:
            if name in LAB_MODELS:
                reports[name] = evaluate_lab(LAB_MODELS[name], settings, sampled_cases, minutes * 60)
            else:
                reports[name] = evaluate_peer(name, python, settings, sampled_cases, minutes * 60)
            reports[name].save(out / f"{cases.stem}-{name}.json")
            print(format_row(name, reports[name]), flush=True)
    for name in names[1:]:
        comparison = reports[name].compare(reports[names[0]])
        speedup = comparison.before.latency[50] / comparison.after.latency[50]
        verdict = f"{comparison.verdict} (p = {comparison.p_value:.2g})"
        print(f"\n{names[0]} against {name}: {verdict}, {speedup:.1f}x the speed\n")
        print(HEADER, format_row(names[0], comparison.after), format_row(name, comparison.before), sep="\n")


if __name__ == "__main__":
    try:
        typer.run(main)
    except LabError as error:
        sys.exit(str(error))
