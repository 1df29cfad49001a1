"""The results of a run, their statistics, and the comparison of two runs."""

import json
import math
from abc import abstractmethod
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from hailo_lab.display.summary import Figure, Summary
from hailo_lab.errors import InputError
from hailo_lab.evals.csv_format import format_csv
from hailo_lab.evals.scoring import CaseResult
from hailo_lab.prompting.results import format_call
from hailo_lab.runtime import files

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
SIGNIFICANCE_LEVEL = 0.05

_CSV_COLUMNS = ("id", "kind", "say", "passed", "false_move", "stage", "why")
_CSV_DETAIL_COLUMNS = ("calls", "recorded", "text", "output", "seconds", "tokens")
_PAGE_TITLE = "<title>hailo_lab report</title>"


class ResultFile(BaseModel):
    """Results that are saved as HTML, CSV or JSON. The JSON holds the fields under `file_kind`."""

    file_kind: ClassVar[str]
    csv_columns: ClassVar[tuple[str, ...]]
    """The leading CSV columns, which identify an exported file."""

    @abstractmethod
    def to_csv(self) -> str: ...

    @abstractmethod
    def to_html(self) -> str: ...

    @abstractmethod
    def to_json(self) -> str: ...

    def _format_json(self, summary: object) -> str:
        data = {"version": FORMAT_VERSION, "summary": summary, self.file_kind: self.model_dump(exclude_defaults=True)}
        return files.replace_surrogates(json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=str))

    def save(self, path: str | Path) -> None:
        """Write HTML or CSV if `path` has that suffix, else JSON. An existing file must be of the same kind."""
        path = Path(path).expanduser()
        self.check_destination(path)
        write_report(self, path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the JSON file at `path`. There is no size limit."""
        text = files.read_text(Path(path).expanduser(), max_bytes=None)
        data = files.parse_json(text, path) if text.lstrip().startswith("{") else None
        if not isinstance(data, dict) or not {"version", cls.file_kind} <= data.keys():
            raise InputError(f"{path} is not a saved {cls.file_kind} in JSON. Choose another path.")
        files.check_version(data["version"], FORMAT_VERSION, path)
        return files.validate_model(cls, data[cls.file_kind], path)

    @classmethod
    def check_destination(cls, path: Path) -> None:
        """Raise an `InputError` unless `path` is absent, empty, or a writable file of this kind."""
        files.check_replaceable(path)
        if not path.exists() or not path.stat().st_size:
            return
        signature = ",".join(cls.csv_columns) if path.suffix.lower() == ".csv" else _PAGE_TITLE
        if is_json_path(path):
            cls.load(path)
        elif signature not in files.read_text(path, max_bytes=None)[:500].replace('"', ""):
            raise InputError(f"{path} is not a saved {cls.file_kind}, so it is not overwritten. Choose another path.")


class Report(ResultFile):
    """The results of an eval run.

    Attributes:
        setup: A digest of the model, prompt, tools and settings.
        total: The number of cases, including those that did not run.
        stopped: Why the run ended early, or "".
        memory_mb: The resident memory of the model, if a comparison of models measured it.
    """

    file_kind = "report"
    csv_columns = _CSV_COLUMNS

    model: str = ""
    setup: str = ""
    total: int = 0
    stopped: str = ""
    memory_mb: int | None = None
    results: list[CaseResult] = []

    @property
    def complete(self) -> bool:
        """Whether every case ran."""
        return len(self.results) >= self.total

    @property
    def failures(self) -> list[CaseResult]:
        """The results that did not pass, with false moves first."""
        return sorted((result for result in self.results if not result.passed), key=lambda r: not r.false_move)

    @property
    def passed(self) -> int:
        """The number of cases that passed."""
        return sum(result.passed for result in self.results)

    @property
    def score(self) -> float:
        """The fraction of `results` that passed, from 0 to 1."""
        return self.passed / max(len(self.results), 1)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson confidence interval of `score`."""
        count, z = len(self.results), NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2)
        center = (self.passed + z * z / 2) / (count + z * z)
        margin = z * math.sqrt(count * self.score * (1 - self.score) + z * z / 4) / (count + z * z)
        return max(center - margin, 0.0), min(center + margin, 1.0)

    @property
    def false_moves(self) -> int:
        """The number of cases with a side effect that the case does not expect."""
        return sum(result.false_move for result in self.results)

    @property
    def by_kind(self) -> dict[str, tuple[int, int]]:
        """Each kind's (passed count, run count), with the lowest score first."""
        kinds = defaultdict(list)
        for result in self.results:
            kinds[result.case.group].append(result.passed)
        return {kind: (sum(kinds[kind]), len(kinds[kind])) for kind in sorted(kinds, key=lambda k: fmean(kinds[k]))}

    @property
    def latency(self) -> dict[int, float]:
        """The 50th, 90th and 99th percentile of seconds per turn, over the cases that expect a tool, or else all."""
        seconds = [result.seconds for result in self._list_commands() or self.results] or [0.0]
        return {rank: float(np.percentile(seconds, rank)) for rank in (50, 90, 99)}

    @property
    def tokens(self) -> float:
        """The mean number of generated tokens per turn, over the same cases as `latency`."""
        return fmean([result.tokens for result in self._list_commands() or self.results] or [0.0])

    def compare(self, after: "Report | str | Path") -> "Comparison":
        """Compare this run with `after`, a later report or its JSON file, on the cases that both ran."""
        after = after if isinstance(after, Report) else Report.load(after)
        earlier = {result.case.key: result for result in self.results}
        shared = {result.case.key: result for result in after.results if result.case.key in earlier}
        if not shared:
            raise InputError("The two reports have no case in common. Run both on the same cases.")
        return Comparison(
            Report(model=self.model, total=len(shared), results=[earlier[key] for key in shared]),
            Report(model=after.model, total=len(shared), results=list(shared.values())),
        )

    def to_frame(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row per case."""
        import pandas

        return pandas.DataFrame(map(_make_row, self.results))

    def to_csv(self) -> str:
        """Return CSV with one row per case. Text is escaped so that a spreadsheet does not read it as a formula."""
        rows = (
            _make_row(result)
            | {"calls": "; ".join(map(format_call, result.calls)), "recorded": " ".join(result.recorded)}
            for result in self.results
        )
        return format_csv(_CSV_COLUMNS + _CSV_DETAIL_COLUMNS, rows)

    def to_json(self) -> str:
        """Return JSON with the format version, the statistics and every result."""
        statistics = ("score", "interval", "false_moves", "by_kind", "latency", "tokens", "complete")
        return self._format_json({name: getattr(self, name) for name in statistics})

    def to_html(self) -> str:
        """Return a self-contained HTML page that lists every failure."""
        return self._build_summary().to_page()

    def to_text(self) -> str:
        """Return plain text that lists every failure. `print(report)` lists the first 30."""
        return self._build_summary().to_text(limit=None)

    def _list_commands(self) -> list[CaseResult]:
        return [result for result in self.results if result.case.expected_tool_names]

    def _list_figures(self) -> list[Figure]:
        (low, high), latency = self.interval, self.latency
        score_detail = f"{self.passed} of {len(self.results)}; 95% interval {low:.0%}-{high:.0%}"
        false_move_label = _pluralize("false move", self.false_moves)
        return [
            Figure(f"{self.score:.0%}", "right", score_detail),
            Figure(str(self.false_moves), false_move_label, "cases with an unintended action"),
            Figure(f"{latency[50]:.2f} s", "median", f"90% within {latency[90]:.2f} s, 99% within {latency[99]:.2f} s"),
            Figure(f"{self.tokens:.1f}", "tokens", f"generated for a {'command' if self._list_commands() else 'turn'}"),
        ]

    def _build_summary(self) -> Summary:
        notes = [(self.model, "muted")] if self.model else []
        if not self.complete:
            reason = self.stopped or "unfinished"
            notes.append((f"Stopped after {len(self.results)} of {self.total} cases: {reason}", "bad"))
        if counts := Counter(name for result in self.results for name in result.recorded):
            tools = ", ".join(f"{name} ({count} {_pluralize('case', count)})" for name, count in counts.most_common())
            hint = "A local tool runs if it declares acts=False or simulated=True"
            notes.append((f"Recorded and not run: {tools}. {hint}.", "muted"))
        return Summary(notes, self._list_figures(), {"Failures": list(map(_make_row, self.failures))}, self.by_kind)

    def __repr__(self) -> str:
        return self._build_summary().to_text()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self._build_summary().to_html()


def _pluralize(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def _make_row(result: CaseResult) -> dict[str, Any]:
    case = result.case
    return {"id": case.id, "kind": case.group, "say": " / ".join(case.say), **result.model_dump(exclude={"case"})}


def is_json_path(path: Path) -> bool:
    """Return whether a report at `path` is saved as JSON, the only format that loads and resumes."""
    return path.suffix.lower() not in (".html", ".htm", ".csv")


def write_report(report: ResultFile, path: Path) -> None:
    """Write `report` atomically in the format that the suffix of `path` selects, without `check_destination`."""
    exporters = {".csv": report.to_csv, ".html": report.to_html, ".htm": report.to_html}
    files.write_text(path, exporters.get(path.suffix.lower(), report.to_json)(), max_bytes=None)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two runs of the same cases in the same order, as `Report.compare` returns them."""

    before: Report
    after: Report

    @property
    def fixed(self) -> list[CaseResult]:
        """The failures in `before` whose cases pass in `after`."""
        return [a for a, b in zip(self.before.results, self.after.results, strict=True) if b.passed > a.passed]

    @property
    def broken(self) -> list[CaseResult]:
        """The failures in `after` whose cases pass in `before`."""
        return Comparison(self.after, self.before).fixed

    @property
    def p_value(self) -> float:
        """The two-sided mid-p value of McNemar's test on the counts of `fixed` and `broken`."""
        smaller, larger = sorted((len(self.fixed), len(self.broken)))
        tail = [math.comb(smaller + larger, count) for count in range(smaller + 1)]
        return float(min((2 * sum(tail) - tail[-1]) / 2 ** (smaller + larger), 1.0))

    @property
    def verdict(self) -> str:
        """`better` or `worse` for `after` if `p_value` is below 0.05, else `no clear difference`."""
        if self.p_value >= SIGNIFICANCE_LEVEL:
            return "no clear difference"
        return "better" if self.after.passed > self.before.passed else "worse"

    def build_summary(self) -> Summary:
        """Return the displayed content: the verdict, the figures of both runs, and the cases that changed."""
        before, after, fixed, broken = self.before, self.after, self.fixed, self.broken
        headline = (
            f"{self.verdict.capitalize()}: {before.passed} -> {after.passed} of {after.total} right "
            f"({len(fixed)} fixed, {len(broken)} broken; p = {self.p_value:.2g})"
        )
        models = dict.fromkeys(report.model or "unknown" for report in (before, after))
        notes = [
            (headline, {"better": "good", "worse": "bad"}.get(self.verdict, "neutral")),
            (f"{_pluralize('Model', len(models))}: {' -> '.join(models)}", "muted"),
        ]
        pairs = zip(before._list_figures(), after._list_figures(), strict=True)
        failures = {"Broken": list(map(_make_row, broken)), "Fixed, as they failed before": list(map(_make_row, fixed))}
        return Summary(notes, [Figure(f"{old.value} -> {new.value}", new.label) for old, new in pairs], failures)

    def __repr__(self) -> str:
        return self.build_summary().to_text()

    def _repr_html_(self) -> str:
        return self.build_summary().to_html()
