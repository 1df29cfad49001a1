"""Compares actual calls and values with expected ones."""

import math
import re
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from hailo_lab.evals.schema import OMITTED, ExpectedCall
from hailo_lab.events import Call, Calling
from hailo_lab.registry import Registry
from hailo_lab.runtime import files

_PLAIN_WORDS = re.compile(r"(?:[^\W\d_]|[ ,'])*")
_DATE = re.compile(r"\b(19|20)\d\d([-/.]\d\d){2}(?!\d)|\b(\d\d?[-/.]){2}(19|20)\d\d\b")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SPACED_OPERATOR = re.compile(r"\s*([-/*^])\s+")
# Punctuation after a letter, as in COVID-19 or Apr.5, is not a sign or a decimal point.
_DIGITS = re.compile(r"(?:(?<![^\W\d])[-/*^.]+)?\d+")


def is_same_number(actual: object, expected: float, loose: bool) -> bool:
    """Return whether `actual` equals `expected` within floating-point error, or within a relative 1e-4 if `loose`."""
    if isinstance(actual, str):  # A tool returns text for a number with a unit, or with more digits than a float has.
        with suppress(ValueError):
            actual = float(actual.partition(" ")[0])
    if not isinstance(actual, int | float) or max(abs(actual), abs(expected)) > sys.float_info.max:
        return actual == expected
    if not loose and isinstance(actual, int) and isinstance(expected, int):
        return actual == expected
    return math.isclose(actual, expected, rel_tol=1e-4 if loose else 1e-15, abs_tol=min(abs(expected), 1) * 1e-10)


def _is_same_value(actual: Any, expected: Any, loose: bool) -> bool:
    if isinstance(actual, str) and isinstance(expected, str):
        return _normalize_text(actual) == _normalize_text(expected) or (loose and _is_similar_text(actual, expected))
    if isinstance(actual, list) and isinstance(expected, list):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if isinstance(actual, dict) and isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(_is_same_value(actual[k], expected[k], loose) for k in actual)
    return isinstance(actual, bool) == isinstance(expected, bool) and bool(
        actual == files.parse_numeric_string(expected)
    )


def _normalize_text(text: str) -> str:
    """Fold the letter case of plain words only, since it may matter in a path, a code or an address."""
    text = unicodedata.normalize("NFC", text).strip()
    return text.casefold() if _PLAIN_WORDS.fullmatch(text) else text


def _is_similar_text(actual: str, expected: str) -> bool:
    """Ignore punctuation that is not part of a number. Two operators at the same index must be equal."""
    (content, operators), (expected_content, expected_operators) = _split_operators(actual), _split_operators(expected)
    shared_indexes = operators.keys() & expected_operators.keys()
    return content == expected_content and all(operators[i] == expected_operators[i] for i in shared_indexes)


def _split_operators(text: str) -> tuple[list[str], dict[int, str]]:
    """Return the unpunctuated text followed by each run of digits with its sign, and the operators by index."""
    text = _DATE.sub(lambda date: re.sub(r"\D", " ", date[0]), text.casefold().replace("**", "^"))
    text = _SPACED_OPERATOR.sub(r"\1", _THOUSANDS_SEPARATOR.sub("", text))
    parts = re.split(r"([-/*^]+)", re.sub(r"[\s,._]", "", text))
    indexes = accumulate(map(len, parts[::2]))
    return ["".join(parts[::2]), *_DIGITS.findall(text)], dict(zip(indexes, parts[1::2], strict=False))


def is_matching_call(expected: ExpectedCall, call: Call | Calling, tools: Registry, loose: bool = False) -> bool:
    """Return whether `expected` accepts `call`. Passing a parameter's default is equivalent to omitting it."""
    if expected.name != call.name or expected.accept is None:
        return expected.name == call.name
    properties = tools[call.name].schema["properties"] if call.name in tools else {}
    for key in {*expected.accept, *call.arguments}:
        schema = properties.get(key, {})
        accepted = expected.accept.get(key, [OMITTED] if "default" in schema else [])
        if OMITTED in accepted and "default" in schema:
            accepted = [*accepted, schema["default"]]
        if not any(_is_same_value(call.arguments.get(key, OMITTED), value, loose) for value in accepted):
            return False
    return True


def has_perfect_matching(expected: Sequence[ExpectedCall], calls: Sequence[Call], tools: Registry, loose: bool) -> bool:
    """Return whether `expected` and `calls` match one to one, in any order. This is Kuhn's bipartite matching."""
    assignments: dict[int, ExpectedCall] = {}

    def assign_call(expected_call: ExpectedCall, visited: set[int]) -> bool:
        for index, call in enumerate(calls):
            if index not in visited and is_matching_call(expected_call, call, tools, loose):
                visited.add(index)
                if index not in assignments or assign_call(assignments[index], visited):
                    assignments[index] = expected_call
                    return True
        return False

    return len(expected) == len(calls) and all(assign_call(expected_call, set()) for expected_call in expected)
