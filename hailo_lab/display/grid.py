"""Shows a comparison of several runs as text or HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hailo_lab.display import STYLE
from hailo_lab.display.plot import Point, render_plot_svg
from hailo_lab.display.render import render_template


class Difference(NamedTuple):
    """A case on which runs differ. `outcomes` maps each outcome to the numbers of the runs that had it."""

    case_id: str
    say: str
    outcomes: dict[str, list[int]]


@dataclass(frozen=True)
class GridView:
    """The content of a grid, from top to bottom. Each of `notes` is (text, style), as in `Summary`."""

    header: Sequence[str]
    rows: list[list[str]]
    notes: list[tuple[str, str]]
    points: list[Point]
    differences: list[Difference]

    def format_table(self) -> str:
        """Return a Markdown table whose columns are aligned, so that it is also readable in a terminal."""
        header, *rows = [
            [" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (self.header, *self.rows)
        ]
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        rule = ["-" * width for width in widths]
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows))

    def to_text(self, limit: int | None) -> str:
        """Return plain text with up to `limit` differences."""
        lines = [f"Cases on which the runs differ ({len(self.differences)}):"] if self.differences else []
        for case_id, say, outcomes in self.differences[:limit]:
            lines.append(f"  {case_id}  {say}")
            lines += [f"      [{', '.join(map(str, numbers))}] {outcome}" for outcome, numbers in outcomes.items()]
        if limit is not None and len(self.differences) > limit:
            lines.append(f"  and {len(self.differences) - limit} more")
        return "\n\n".join(
            filter(None, [self.format_table(), "\n".join(text for text, _ in self.notes), "\n".join(lines)])
        )

    def to_html(self, limit: int | None) -> str:
        """Return an HTML fragment with the plot and up to `limit` differences."""
        plot = render_plot_svg(self.points) if self.points else ""
        return render_template("grid.html", style=STYLE, view=self, plot=plot, limit=limit)

    def to_page(self) -> str:
        """Return a self-contained HTML page with every difference."""
        return render_template("page.html", body=self.to_html(limit=None))
