"""Plots accuracy against latency, with one point per run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hailo_lab.display.render import render_template

_LEFT, _WIDTH, _BOTTOM, _HEIGHT = 44, 300, 190, 170
_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 11
_MIN_SECONDS = 0.001
_MAX_LINEAR_RATIO = 10


class Point(NamedTuple):
    """A run's median latency, its score from 0 to 1, and the confidence interval of the score.

    Points of one `series` share a marker and a legend entry. The default marker is by the first letter of `label`.
    """

    label: str
    seconds: float
    score: float
    interval: tuple[float, float]
    series: str = ""


def render_plot_svg(points: Sequence[Point]) -> str:
    """Return an SVG scatter plot of `points` with error bars. Widely different times get a logarithmic axis."""
    seconds = [max(point.seconds, _MIN_SECONDS) for point in points]
    is_logarithmic = max(seconds) > _MAX_LINEAR_RATIO * min(seconds)
    if is_logarithmic:
        low, high = math.floor(math.log10(min(seconds))), math.ceil(math.log10(max(seconds) * 1.5))
        ticks = [10.0**power for power in range(low, high + 1)]
        fractions = [(math.log10(value) - low) / (high - low) for value in seconds]
    else:
        steps = (digit * 10.0**power for power in range(-2, 4) for digit in (1, 2, 5))
        step = next((step for step in steps if step * 4 >= max(seconds) * 1.2), 1e4)
        ticks = [step * index for index in range(5)]
        fractions = [value / ticks[-1] for value in seconds]
    centers = [
        (_LEFT + _WIDTH * x, _BOTTOM - _HEIGHT * point.score) for x, point in zip(fractions, points, strict=True)
    ]
    return render_template(
        "plot.svg",
        markers=list(zip(points, centers, _position_labels(points, centers), strict=True)),
        series=sorted({point.series or point.label[:1] for point in points}),
        has_legend=all(point.series for point in points),
        ticks=ticks,
        is_logarithmic=is_logarithmic,
    )


def _position_labels(points: Sequence[Point], centers: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the left end of each label: beside its marker, and moved down or up past other markers and labels."""
    boxes = [(x - 5, x + 5, y) for x, y in centers]
    for point, (x, y) in zip(points, centers, strict=True):
        left, right = x + 8, x + 8 + _CHARACTER_WIDTH * len(point.label)
        offset = _LINE_HEIGHT if point.score > 0.5 else -_LINE_HEIGHT
        while any(left < end and start < right and abs(y - other) < _LINE_HEIGHT - 1 for start, end, other in boxes):
            y += offset
        boxes.append((left, right, y))
    return [(left, y) for left, _, y in boxes[len(centers) :]]
