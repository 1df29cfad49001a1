"""Saves a run in progress, so that it can resume, without replacing an earlier report before the run is complete."""

import time
from collections.abc import Sequence
from pathlib import Path

from hailo_lab.evals.cases import Case
from hailo_lab.evals.report import Report, is_json_path, write_report
from hailo_lab.evals.scoring import CaseResult

_INTERVAL_FACTOR = 20
"""The time from one save to the next, as a multiple of a save's duration."""


class Checkpoint:
    """Saves `report` to `path`. While `path` holds another run, progress goes to `<name>.partial.json` beside it."""

    def __init__(self, report: Report, path: Path) -> None:
        self._report, self._path = report, path
        self._partial_path = path.with_name(f"{path.name.removesuffix('.json')}.partial.json")
        self._progress_path = self._partial_path if path.exists() else path
        self._earlier_results: list[CaseResult] = []
        self._next_save_time, self._has_placeholder = 0.0, False
        for candidate in (path, self._partial_path):
            Report.check_destination(candidate)
            if is_json_path(candidate) and candidate.exists() and candidate.stat().st_size:
                earlier = Report.load(candidate)
                if not earlier.complete and earlier.setup == report.setup:
                    self._progress_path, self._earlier_results = candidate, earlier.results

    def restore_results(self, cases: Sequence[Case]) -> list[Case]:
        """Add the saved results of `cases` to the report, and return the cases that have none."""
        saved = {(result.case.key, result.case.loose): result for result in self._earlier_results}
        remaining = []
        for case in cases:
            if result := saved.get((case.key, case.loose)):
                self._report.results.append(result.model_copy(update={"case": case}))
            else:
                remaining.append(case)
        if not self._progress_path.exists():
            write_report(self._report, self._progress_path)  # An unwritable directory fails before any case runs.
            self._has_placeholder = True
        return remaining

    def save_if_due(self) -> None:
        """Save, unless saving would then take more than 5% of the run time."""
        if (start_time := time.monotonic()) >= self._next_save_time:
            self.save()
            self._next_save_time = start_time + _INTERVAL_FACTOR * (time.monotonic() - start_time)

    def save(self) -> None:
        """Save the results so far. A complete report replaces `path`."""
        if self._report.complete:
            write_report(self._report, self._path)
            self._partial_path.unlink(missing_ok=True)
        elif self._report.results:
            write_report(self._report, self._progress_path)
        elif self._has_placeholder:
            self._progress_path.unlink(missing_ok=True)
