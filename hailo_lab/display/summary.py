"""Shows a scored run, or a comparison of runs, as text or HTML."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hailo_lab.display import STYLE
from hailo_lab.display.render import render_template

MAX_FAILURES = 30


class Figure(NamedTuple):
    """A formatted statistic, such as `Figure("75%", "right", "15 of 20")`."""

    value: str
    label: str
    detail: str = ""


@dataclass(frozen=True)
class Summary:
    """The content of a report, from top to bottom.

    Attributes:
        notes: Each is (text, style). The styles are plain, muted, and the bold good, bad and neutral.
        failures: Section title to rows with the keys id, kind, say, stage, false_move, why, output and text.
        scores: Label to (passed count, run count).
    """

    notes: list[tuple[str, str]]
    figures: list[Figure] = field(default_factory=list)
    failures: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    scores: dict[str, tuple[int, int]] = field(default_factory=dict)

    def to_text(self, limit: int | None = MAX_FAILURES) -> str:
        """Return plain text with up to `limit` failures per section."""
        lines = [text for text, _ in self.notes]
        lines += [f"{value} {label}" + (f" ({detail})" if detail else "") for value, label, detail in self.figures]
        for title, rows in self.failures.items():
            lines += ["", f"{title} ({len(rows)}):"] if rows else []
            for row in rows[:limit]:
                tags = (row["stage"] or "failed") + (", false move" if row["false_move"] else "")
                lines += [f"  {row['id']}  {row['say']}", f"      [{tags}] {row['why']}"]
                if row["output"]:
                    lines.append(f"      model: {row['output'][:160]!r}")
            if limit is not None and len(rows) > limit:
                lines.append(f"  and {len(rows) - limit} more")
        width = max(map(len, self.scores), default=0)
        scores = [f"  {key:{width}} {passed / run:4.0%}  {passed}/{run}" for key, (passed, run) in self.scores.items()]
        return "\n".join([*lines, "", *scores]).rstrip()

    def to_html(self, limit: int | None = MAX_FAILURES) -> str:
        """Return an HTML fragment with up to `limit` failures per section."""
        return render_template("summary.html", style=STYLE, summary=self, limit=limit)

    def to_page(self) -> str:
        """Return a self-contained HTML page with every failure."""
        return render_template("page.html", body=self.to_html(limit=None))
