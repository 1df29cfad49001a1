"""Select the tools and examples that are close to a request, so that reranking does not grow with their number."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Example, Tool
from hailo_lab.routing.embedding import load_embedder
from hailo_lab.routing.encoding import get_stems, split_identifier

_WORD_MATCH_WEIGHT = 0.15


class Retriever:
    """Compares a request with each tool's text and examples, and with the prompt's `no_tool` sentences."""

    def __init__(self, tools: Sequence[Tool], prompt: Prompt, cache_dir: Path) -> None:
        self._tools, self._prompt, self._cache_dir = tools, prompt, cache_dir
        self._examples: list[tuple[Tool | None, Example]] = [
            (None, Example(say=s)) for s in prompt.no_tool if s.strip()
        ]
        self._examples += [(tool, example) for tool in tools for example in prompt.get_examples(tool)]

    def rank_tools(self, text: str) -> list[Tool]:
        """Return the tools by their embedding's similarity to `text`, plus a bonus for rare words that they share."""
        documents = tuple(_write_document(tool, self._prompt.get_description(tool)) for tool in self._tools)
        scores = self._measure_similarity(text, documents)
        index = _build_word_index(documents)
        for stem in get_stems(text) & index.keys():
            weight, rows = index[stem]
            scores[rows] += _WORD_MATCH_WEIGHT * weight
        return [self._tools[row] for row in np.argsort(-scores, kind="stable")]

    def find_exact_example(self, text: str) -> tuple[Tool | None, Example] | None:
        """Return the example that has the words of `text`. Its tool is None for a `no_tool` sentence."""
        words = _split_words(text)
        return next((item for item in self._examples if _split_words(item[1].say) == words), None)

    def rank_examples(self, text: str) -> list[tuple[float, Tool | None, Example]]:
        """Return the nearest example of each tool, and the nearest `no_tool` sentence, by descending similarity."""
        if not self._examples:
            return []
        scores = self._measure_similarity(text, tuple(example.say for _, example in self._examples))
        nearest: dict[Tool | None, tuple[float, Tool | None, Example]] = {}
        for row in np.argsort(-scores, kind="stable"):
            tool, example = self._examples[int(row)]
            nearest.setdefault(tool, (float(scores[row]), tool, example))
        return list(nearest.values())

    def _measure_similarity(self, text: str, documents: tuple[str, ...]) -> np.ndarray:
        embedder = load_embedder(self._cache_dir)
        # einsum starts no BLAS threads, which would spin while the reranker runs.
        return np.array(np.einsum("ij,j->i", embedder.embed_persistent(documents), embedder.embed(text)))


@lru_cache(maxsize=8192)
def _split_words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"-?\d+(?:[.,]\d+)*|\w+|[-+*/^%]", text.lower().replace("'", "").replace("’", "")))


def _write_document(tool: Tool, description: str) -> str:
    words = []
    for name, part in tool.schema["properties"].items():
        synonyms = part.get("synonyms") or {}
        words += [name, *part.get("enum", ())[:40], *(phrase for phrases in synonyms.values() for phrase in phrases)]
    return _join_document(tool.name, description, " ".join(map(str, words)))


@lru_cache(maxsize=8192)
def _join_document(name: str, description: str, parameters: str) -> str:
    return f"{split_identifier(name)}: {description[:400]} {split_identifier(parameters)}"


@lru_cache(maxsize=8)
def _build_word_index(documents: tuple[str, ...]) -> dict[str, tuple[float, list[int]]]:
    """Return each stem's inverse document frequency, from 0 to 1, and the documents that hold it."""
    rows: dict[str, list[int]] = {}
    for row, document in enumerate(documents):
        for stem in get_stems(document):
            rows.setdefault(stem, []).append(row)
    scale = math.log(len(documents) + 1)
    return {
        stem: (math.log(len(documents) / len(found)) / scale, found) for stem, found in rows.items() if len(stem) > 2
    }
