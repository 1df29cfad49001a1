"""The grid of several models on plain functions, assisted and model-only, as a Markdown table.

    python benchmarks/models.py [CASES.jsonl ...] --model embedded --model embedded:ibm-granite/granite-4.0-350m

The sets, samples and scoring are those of plain.py, and each row pools all sets. A case with several turns counts the
mean time of its turns, where plain.py counts the last.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from plain import DEFAULT_SETS, CaseSet

from hailo_lab import Lab
from hailo_lab.evals import Grid, Run, compare_models
from hailo_lab.events import Call
from hailo_lab.testing import ScriptedModel


def run_case_set(case_set: CaseSet, models: list[str], mode: str, save_directory: Path | None) -> Grid:
    """Compare `models` on `case_set`, and score the calls with `CaseSet.score_calls`."""
    cases = [
        {"id": str(index), "say": case["say"], "calls": case["calls"]} for index, case in enumerate(case_set.cases)
    ]
    save = save_directory and save_directory / f"{case_set.name}-{mode}.json"
    # The Lab only holds the tools. `live` runs the functions, as plain.py does, so that conditions get their readings.
    with Lab(ScriptedModel(), case_set.tools, hardware="simulator") as lab:
        lab.prompt.max_tokens = 24  # Answers in words are not scored.
        grid = compare_models(
            lab.agent, cases, models=models, modes=mode, save=save, live=True, progress=sys.stderr.isatty()
        )
    for run in grid.runs:
        for result in run.report.results:
            calls = [Call(call.name, call.arguments, {"ok": True}) for call in result.calls]
            result.passed, result.false_move = case_set.score_calls(case_set.cases[int(result.case.id)], calls)
    return grid


def merge_runs(runs: Sequence[Run]) -> Run:
    """Return one run with the results of `runs`, and the largest of their memory figures."""
    merged = runs[0].model_copy(deep=True)
    reports = [run.report for run in runs]
    merged.report.results = [result for report in reports for result in report.results]
    merged.report.total = sum(report.total for report in reports)
    merged.report.memory_mb = max(
        (report.memory_mb for report in reports if report.memory_mb is not None), default=None
    )
    return merged


def main(
    models: Annotated[list[str], typer.Option("--model", help="A model name. Repeatable.")],
    paths: Annotated[list[Path] | None, typer.Argument()] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="The sample size of each set, assisted. 0 skips it.")] = None,
    model_only_limit: Annotated[int, typer.Option(min=0, help="The same for model-only mode.")] = 10,
    save: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Save the runs there, and resume them.")
    ] = None,
) -> None:
    """Print a row for each model and mode. Exit with 1 if a run is incomplete."""
    runs: dict[tuple[str, str], list[Run]] = {}
    limits = {"assisted": limit, "model-only": model_only_limit}
    for mode in (mode for mode, size in limits.items() if size != 0):
        for path in paths or DEFAULT_SETS:
            grid = run_case_set(CaseSet.load(path, limits[mode]), models, mode, save)
            if grid.stopped:
                raise typer.Exit(130)
            for run in grid.runs:
                runs.setdefault((run.model, mode), []).append(run)
                if not run.report.complete:
                    print(f"{run.model}, {mode}, {path.stem}: {run.report.stopped}", file=sys.stderr)
    grid = Grid(runs=[merge_runs(group) for group in runs.values()])
    print(grid.to_markdown())
    raise typer.Exit(0 if grid.complete else 1)


if __name__ == "__main__":
    typer.run(main)
