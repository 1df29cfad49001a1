"""The results of the same cases on several models, prompts and modes."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import BaseModel

from hailo_lab.backends import split_model_name
from hailo_lab.display.grid import Difference, GridView
from hailo_lab.display.plot import Point
from hailo_lab.display.summary import MAX_FAILURES
from hailo_lab.evals.cases import Case
from hailo_lab.evals.csv_format import format_csv
from hailo_lab.evals.report import Report, ResultFile
from hailo_lab.evals.scoring import CaseResult

if TYPE_CHECKING:
    import pandas

Mode = Literal["assisted", "model-only"]

_STATISTICS = ("accuracy", "accuracy_low", "accuracy_high", "false_moves", "median_seconds", "p90_seconds")
_HEADER = (
    "#",
    "Model",
    "Prompt",
    "Mode",
    "Cases",
    "Accuracy",
    "95% interval",
    "Unintended actions",
    "Median s",
    "p90 s",
    "Memory",
)
_MEMORY_LOCATIONS = {"hailo": "on the Hailo"} | dict.fromkeys(("ollama", "hailo-ollama", "openai"), "in the server")


class Run(BaseModel):
    """One row of a grid.

    Attributes:
        prompt: The label of the prompt.
        is_reused: The report was already complete in the `save` directory, so no case ran again.
    """

    model: str
    prompt: str
    mode: Mode
    report: Report
    is_reused: bool = False

    def to_row(self) -> dict[str, Any]:
        """Return the labels and statistics. A statistic that was not measured is None."""
        report = self.report
        values = (report.score, *report.interval, report.false_moves, report.latency[50], report.latency[90])
        return {
            **self.model_dump(include={"model", "prompt", "mode"}),
            "cases": len(report.results),
            **{name: value if report.results else None for name, value in zip(_STATISTICS, values, strict=True)},
            "memory_mb": report.memory_mb,
            "stopped": "" if report.complete else report.stopped or "unfinished",
        }


class CaseDifference(NamedTuple):
    """A case, and its result in each run that finished it, by index in `Grid.runs`."""

    case: Case
    results: dict[int, CaseResult]


class Grid(ResultFile):
    """One run for each combination of model, prompt and mode.

    Attributes:
        stopped: `interrupted` or `cancelled` if the comparison ended early, else "".
    """

    file_kind = "grid"
    csv_columns = ("model", "prompt", "mode", "cases", *_STATISTICS, "memory_mb", "stopped")

    runs: list[Run]
    stopped: str = ""

    @property
    def complete(self) -> bool:
        """Whether every run finished every case."""
        return all(run.report.complete for run in self.runs)

    @property
    def differences(self) -> list[CaseDifference]:
        """The cases on which the runs differ in passing, or in having an unintended action."""
        by_case: dict[tuple[str, str], CaseDifference] = {}
        for index, run in enumerate(self.runs):
            for result in run.report.results:
                case = result.case
                by_case.setdefault((case.id, case.key), CaseDifference(case, {})).results[index] = result
        return [
            entry for entry in by_case.values() if len({(r.passed, r.false_move) for r in entry.results.values()}) > 1
        ]

    def to_frame(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row per run."""
        import pandas

        return pandas.DataFrame(run.to_row() for run in self.runs)

    def to_csv(self) -> str:
        """Return CSV with one row per run."""
        rows = ({key: "" if value is None else value for key, value in run.to_row().items()} for run in self.runs)
        return format_csv(self.csv_columns, rows)

    def to_json(self) -> str:
        """Return JSON with the format version, each run's statistics, the differing cases and every result."""
        differences = [
            {
                "id": case.id,
                "say": case.say,
                "passed": [results[i].passed if i in results else None for i in range(len(self.runs))],
            }
            for case, results in self.differences
        ]
        rows = [run.to_row() for run in self.runs]
        return self._format_json({"complete": self.complete, "runs": rows, "differences": differences})

    def to_html(self) -> str:
        """Return a self-contained HTML page with the grid, the plot and every differing case."""
        return self._build_view().to_page()

    def to_text(self) -> str:
        """Return the grid as a Markdown table, and every differing case. `print(grid)` lists the first 30."""
        return self._build_view().to_text(limit=None)

    def to_markdown(self) -> str:
        """Return only the grid, as a Markdown table."""
        return self._build_view().format_table()

    def _build_view(self) -> GridView:
        rows, points, notes = [], [], []
        for number, run in enumerate(self.runs, 1):
            report = run.report
            rows.append([str(number), run.model, run.prompt, run.mode, *_format_statistics(run)])
            if report.results:
                points.append(Point(str(number), report.latency[50], report.score, report.interval, run.mode))
            if not report.complete:
                reason = report.stopped or self.stopped or "unfinished"
                notes.append(
                    (f"Run {number} stopped after {len(report.results)} of {report.total} cases: {reason}", "bad")
                )
        if reused := ", ".join(str(number) for number, run in enumerate(self.runs, 1) if run.is_reused):
            notes.append(
                (f"Reused from an earlier comparison: {reused}. Delete the .runs directory to run again.", "muted")
            )
        if recorded := sorted({name for run in self.runs for result in run.report.results for name in result.recorded}):
            notes.append((f"Recorded and not run: {', '.join(recorded)}.", "muted"))
        return GridView(_HEADER, rows, notes, points, list(map(_describe_difference, self.differences)))

    def __repr__(self) -> str:
        return self._build_view().to_text(MAX_FAILURES)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self._build_view().to_html(MAX_FAILURES)


def _format_statistics(run: Run) -> list[str]:
    report = run.report
    case_count = str(report.total) if report.complete else f"{len(report.results)} of {report.total}"
    if not report.results:
        return [case_count, *"-" * 6]
    location = _MEMORY_LOCATIONS.get(split_model_name(run.model)[0], "not measured")
    return [
        case_count,
        f"{report.score:.1%}",
        "{:.0%}-{:.0%}".format(*report.interval),
        str(report.false_moves),
        f"{report.latency[50]:.3f}",
        f"{report.latency[90]:.3f}",
        location if report.memory_mb is None else f"{report.memory_mb:,} MB",
    ]


def _describe_difference(difference: CaseDifference) -> Difference:
    """Group the numbers of the runs by their outcome."""
    outcomes: dict[str, list[int]] = {}
    for index, result in difference.results.items():
        failure = f"{'unintended action' if result.false_move else 'failed'}: {result.why}"
        outcomes.setdefault("passed" if result.passed else failure, []).append(index + 1)
    return Difference(difference.case.id, " / ".join(difference.case.say), outcomes)
