"""Divide the words that the reranker marked as time phrases into phrases that can be computed.

The reranker is better at finding a time than at marking its exact ends and its kind. So its marks are adjusted to the
nearest division that the parser accepts. Marks that fit no division are kept, and the parser then names the problem.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product

import numpy as np

from hailo_lab.automations.phrases import parse_duration, parse_schedule
from hailo_lab.errors import InputError
from hailo_lab.routing.labels import Timing
from hailo_lab.routing.router import RequestStep

_KINDS = (Timing.DELAY, Timing.CLOCK, Timing.INTERVAL, Timing.DURATION)
_MAX_EXTENSION = 4
"""The most unmarked words that may join a phrase at each end."""
_MAX_WORDS = 24
_REFERENCE_TIME = datetime(2027, 1, 4, tzinfo=UTC)

type Segment = tuple[Timing, int, int]
"""A phrase's kind, and the range of its word indexes."""


def find_time_phrases(step: RequestStep) -> dict[Timing, str]:
    """Return the delay, clock time, interval and duration that govern `step`, where it has them."""
    if not step.is_timed:
        return {}
    words, probabilities = step.prediction.get_timing_distributions()

    def get_text(first: int, last: int) -> str:
        return step.query.text[words[first].start : words[last - 1].end]

    def divide_words(first: int, last: int, run: range, depth: int = 2) -> Iterator[list[Segment]]:
        """Yield each division of the words from `first` to `last` in which every phrase has a word of `run`."""
        for end in range(last, max(first, run.start), -1) if first < run.stop else ():
            kinds = [kind for kind in _KINDS if _is_phrase(kind, get_text(first, end))]
            if kinds:
                segment = (max(kinds, key=lambda kind: probabilities[first:end, kind].sum()), first, end)
                rests = [[]] if end == last else divide_words(end, last, run, depth - 1) if depth else []
                yield from ([segment, *rest] for rest in rests)

    segments: list[Segment] = []
    for run in _find_runs(np.isin(probabilities.argmax(1), _KINDS)):
        covered = segments[-1][2] if segments else 0
        if not (run := range(max(run.start, covered), run.stop)):
            continue
        firsts = range(max(run.start - _MAX_EXTENSION, covered), run.start + 1)
        lasts = range(min(run.stop + _MAX_EXTENSION, len(words)), run.stop - 1, -1)
        extents = sorted(product(firsts, lasts), key=lambda extent: extent[0] - extent[1])
        divisions = (each for extent in extents if len(run) <= _MAX_WORDS for each in divide_words(*extent, run))
        likeliest = max(_KINDS, key=lambda kind: probabilities[run, kind].sum())
        segments += next(divisions, [(likeliest, run.start, run.stop)])
    phrases: dict[Timing, str] = {}
    for kind, first, last in segments:
        phrases[kind] = f"{phrases.get(kind, '')} {get_text(first, last)}".strip()
    return phrases


def _find_runs(is_marked: np.ndarray) -> list[range]:
    edges = np.flatnonzero(np.diff(is_marked, prepend=False, append=False)).tolist()
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


@lru_cache(maxsize=4096)
def _is_phrase(kind: Timing, text: str) -> bool:
    """Return whether `text` is a phrase of `kind`. Days, such as "on Fridays", may have their hour elsewhere."""
    if kind == Timing.DURATION and "for" not in text.lower().split():
        return False  # A bare length of time may be a delay, so it keeps the reranker's mark.
    options = {
        Timing.DELAY: [{"delay": text}],
        Timing.CLOCK: [{"clock": text}, {"clock": f"{text} at 7:01 pm"}],
        Timing.INTERVAL: [{"interval": text}, {"interval": text, "clock": "at 7:01 pm"}],
    }
    for phrases in options.get(kind, [{}]):
        with suppress(InputError):
            return bool(parse_schedule(_REFERENCE_TIME, **phrases) if phrases else parse_duration(text))
    return False
