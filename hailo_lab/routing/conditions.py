"""A condition on a tool's result. The reranker reads the clause once, and code then tests each reading."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from hailo_lab.calls.conditions import compare_reading, find_readings
from hailo_lab.calls.quantities import Quantity, find_quantities
from hailo_lab.calls.units import find_description_units
from hailo_lab.errors import InputError
from hailo_lab.routing.candidates import format_value
from hailo_lab.routing.encoding import Query, ToolText, get_stems, split_identifier
from hailo_lab.routing.labels import Comparison
from hailo_lab.routing.reranker import load_reranker
from hailo_lab.routing.router import RequestStep

_MIN_CERTAINTY = 0.8
_MIN_MARGIN = 0.4
"""How much likelier a clause must be for one boolean result than for the other."""
_PHRASES = {"GREATER": "over ", "GREATER_OR_EQUAL": "at least ", "LESS": "under ", "LESS_OR_EQUAL": "at most "}
_PHRASES |= {"EQUAL": "", "NOT_EQUAL": "not "}


class Condition(BaseModel):
    """A test of a tool's return value.

    Attributes:
        comparison: How a number in the result is compared with `value`.
        value: A threshold or a boolean. None is for a result in words, which the reranker compares with `clause`.
        unit: The unit of `value`.
        clause: The user's words. They also select one field of a result that has several numbers.
        tool_name, tool_description: The reader's text, which may give the unit of its result.
        ignored_numbers: The call's own arguments, such as a tank's number, which the result may repeat.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    comparison: Literal["GREATER", "GREATER_OR_EQUAL", "LESS", "LESS_OR_EQUAL", "EQUAL", "NOT_EQUAL"] = "EQUAL"
    value: bool | float | None = None
    unit: str = ""
    is_negated: bool = False
    clause: str = ""
    tool_name: str = ""
    tool_description: str = ""
    ignored_numbers: tuple[float, ...] = ()

    def is_met(self, result: Any) -> bool:
        """Return whether `result` meets the condition. Raise InputError if that cannot be told."""
        if result is None:
            raise InputError("there is no reading")
        if self.value is None:
            tool = ToolText(self.tool_name, self.tool_description)
            probability = _predict_truth(self.clause, tool, format_value(result))
            if 1 - _MIN_CERTAINTY < probability < _MIN_CERTAINTY:
                raise InputError("the reading does not settle it")
            return (probability > 0.5) != self.is_negated
        if isinstance(self.value, bool):
            if result not in (True, False):
                raise InputError("the reading is neither true nor false")
            return (bool(result) == self.value) != (self.is_negated or self.comparison == "NOT_EQUAL")
        labelled, stems = find_readings(result), get_stems(self.clause)
        named = [reading for label, reading in labelled if get_stems(split_identifier(label)) & stems]
        named = named or [reading for _, reading in labelled]
        readings = [reading for reading in named if reading.unit or reading.value not in self.ignored_numbers]
        threshold = Quantity(0, 0, self.value, self.unit)
        tool_text = f"{split_identifier(self.tool_name)}: {self.tool_description}"
        return compare_reading(readings or named, self.comparison, threshold, tool_text) != self.is_negated

    def describe(self) -> str:
        """Return a predicate such as "is over 30"."""
        negation = "not " if self.is_negated else ""
        if self.value is None:
            return f'is {negation}such that "{self.clause}" holds'
        value = str(self.value).lower() if isinstance(self.value, bool) else f"{self.value:g} {self.unit}".strip()
        return f"is {negation}{_PHRASES[self.comparison]}{value}"


def build_condition(step: RequestStep, arguments: Mapping[str, Any], result: Any) -> Condition:
    """Return the condition that `step` states, for a reading like `result`. Raise InputError if it is unclear."""
    assert step.match
    reranker, tool = load_reranker(), step.match.candidate.text
    clause = reranker.predict(reranker.encoder.encode_tool(Query(step.text), ToolText("", "")))
    comparison, is_negated = Comparison(clause.get_class("comparison")), clause.get_probability("negated") > 0.5
    numbers = tuple(value for value in arguments.values() if type(value) in (int, float))
    fields: dict[str, Any] = {"clause": step.text.rstrip(".!?"), "is_negated": is_negated, "ignored_numbers": numbers}
    fields |= {"tool_name": tool.name, "tool_description": tool.description}
    thresholds = [quantity for quantity in find_quantities(step.text) if quantity.unit or quantity.value not in numbers]
    if comparison != Comparison.STATE and thresholds:
        subject = f"{tool.description} {split_identifier(tool.name)} {format_value([dict(arguments), result])}"
        if not thresholds[-1].unit and all(len(stem) <= 3 for stem in get_stems(step.query.text) & get_stems(subject)):
            raise InputError("it does not name the reading")
        value, unit = thresholds[-1].value, thresholds[-1].unit
        is_device_level = step.match.candidate.tool.simulated and "percent" in find_description_units(tool.description)
        if is_device_level and not unit and 0 < value < 1:  # gpiozero gives a level as a fraction.
            value, unit = round(value * 100, 10), "percent"
        return Condition.model_validate(fields | {"comparison": comparison.name, "value": value, "unit": unit})
    if not isinstance(result, int | float):
        return Condition(**fields)
    if result not in (0, 1) or isinstance(result, float):
        raise InputError("it gives no number to compare the reading with")
    if_true, if_false = (_predict_truth(step.text, tool, text) for text in ("true", "false"))
    if abs(if_true - if_false) < _MIN_MARGIN:
        raise InputError("the reading does not settle it")
    return Condition(value=(if_true > if_false) != is_negated)


@lru_cache(maxsize=1024)
def _predict_truth(clause: str, tool: ToolText, result: str) -> float:
    reranker = load_reranker()
    return reranker.predict(reranker.encoder.encode_reading(Query(clause), tool, result)).get_probability("holds")
