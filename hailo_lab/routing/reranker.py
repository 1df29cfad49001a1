"""Run the cross-encoder that ships with the package, and read its heads as probabilities."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hailo_lab.routing.embedding import open_session, tokenize_text
from hailo_lab.routing.encoding import Encoder, Encoding, Query, Word
from hailo_lab.routing.labels import HEADS, POINTER_SIZE, Timing

WEIGHTS_PATH = Path(__file__).with_name("reranker.onnx")
_MAX_THREADS = 4

type Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Prediction:
    """The model's output for one input: a row of logits for each token."""

    encoding: Encoding
    logits: Floats

    def get_probability(self, head: str, token_index: int = 0) -> float:
        """Return the probability from a head with one logit."""
        return float(1 / (1 + np.exp(-self.logits[token_index, HEADS[head].start])))

    def get_distribution(self, head: str, token_index: int = 0) -> Floats:
        """Return the probability of each class of a head."""
        return _compute_softmax(self.logits[token_index, HEADS[head]])

    def get_class(self, head: str, token_index: int = 0) -> int:
        """Return the likeliest class of a head."""
        return int(self.logits[token_index, HEADS[head]].argmax())

    def find_time_spans(self) -> list[tuple[Timing, int, int]]:
        """Return the kind and the character range of each run of the request's words that is a time phrase."""
        words = self.encoding.request_words
        runs = groupby(words, lambda word: Timing(self.get_class("timing", word.token_index)))
        return [(timing, (run := list(group))[0].start, run[-1].end) for timing, group in runs if timing != Timing.NONE]

    def get_timing_distributions(self) -> tuple[list[Word], Floats]:
        """Return the request's words, and for each a row with the probability of each `Timing`."""
        words = self.encoding.request_words
        return words, np.array([self.get_distribution("timing", word.token_index) for word in words])

    def remove_time_phrases(self, query: Query) -> str:
        """Return the step's text with spaces in place of its time phrases."""
        text = query.text
        for _, start, end in self.find_time_spans():
            text = text[:start] + " " * (end - start) + text[end:]
        return replace(query, text=text).focus_text

    def get_pointer(self, side: str, parameter_index: int) -> Floats:
        """Return, for each word, the probability that it is the `side` ("start" or "end") of a parameter's value.

        The last element is the probability that the request gives no value.
        """
        query = self.logits[self.encoding.parameter_indexes[parameter_index], HEADS[f"{side}_query"]]
        keys = self.logits[[*(word.token_index for word in self.encoding.words), 0], HEADS[f"{side}_key"]]
        return _compute_softmax(keys @ query / POINTER_SIZE**0.5)


class Reranker:
    """Scores inputs that `encoder` builds."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path, "Install hailo_lab again.")
        self._executor = ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREADS), "reranker")
        self.encoder = Encoder(lambda word: tokenize_text(word)[1:-1])

    def predict(self, encoding: Encoding) -> Prediction:
        """Run one input."""
        inputs = {"ids": np.array([encoding.ids], np.int64), "types": np.array([encoding.types], np.int64)}
        return Prediction(encoding, self._session.run(None, inputs)[0][0])

    def predict_all(self, encodings: Sequence[Encoding]) -> list[Prediction]:
        """Run inputs in parallel. Unlike a padded int8 batch, this makes each score independent of the others."""
        return list(self._executor.map(self.predict, encodings))


@cache
def load_reranker() -> Reranker:
    """Return the process's one reranker."""
    return Reranker(WEIGHTS_PATH)


def _compute_softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max())
    return weights / weights.sum()
