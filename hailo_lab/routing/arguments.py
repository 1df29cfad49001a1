"""Draft a call: the reranker says where each value is, and code computes it."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, SupportsFloat

import numpy as np

from hailo_lab.calls.numbers import NumberSpecification, split_duration
from hailo_lab.calls.quantities import Quantity, find_quantities, parse_clock_time
from hailo_lab.calls.units import DIMENSIONS
from hailo_lab.errors import InputError
from hailo_lab.events import Call
from hailo_lab.routing.candidates import Candidate, Parameter, describe_call, format_value
from hailo_lab.routing.encoding import Query, describe_value, get_stems, split_identifier
from hailo_lab.routing.labels import Source
from hailo_lab.routing.reranker import Prediction

_ANY_TYPE = (Source.ABSENT, Source.GENERATED)
_COMPUTED_NUMBERS = (Source.INCREASE, Source.DECREASE, Source.MINIMUM, Source.MAXIMUM, Source.ZERO)
_SOURCES = {
    "choice": (*_ANY_TYPE, Source.OPTION, Source.ALL, Source.ALL_EXCEPT),
    "flag": (Source.ABSENT, Source.TRUE, Source.FALSE),
    "number": (*_ANY_TYPE, *_COMPUTED_NUMBERS, Source.SPAN, Source.RESULT, Source.ALL, Source.ALL_EXCEPT),
    "text": (*_ANY_TYPE, Source.SPAN, Source.RESULT),
}
MIN_DRAFT_CONFIDENCE = 0.8
"""Below this confidence, a draft is doubtful and the language model writes the call too."""
_MAX_RANGE = 100
_DEFAULT_STEP = 0.1
"""The share of its range by which "a bit more" changes a value."""


@dataclass(frozen=True)
class PreviousTurn:
    """The conversation's calls, oldest first, and the previous request with the call that it was about.

    `is_timed` says that the previous request was for an automation.
    """

    calls: Sequence[Call] = ()
    user_text: str = ""
    tool_name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    is_timed: bool = False

    def format_context(self) -> tuple[str, dict[str, tuple[int, int]]]:
        """Return the previous turn as the reranker reads it, and the character range of each argument."""
        return describe_call(self.user_text, self.tool_name, self.arguments)


@dataclass
class Draft:
    """The arguments of a call, as far as they are known.

    Attributes:
        values: Argument values by parameter name.
        expansions: Parameters that take each of several values in turn, as in "all except the hall".
        descriptions: Each argument in words, for verification.
        missing: Required parameters that the request gives no value for.
        generated: Parameters that the language model must write.
        error_message: Why a value of the request cannot be used.
        confidence: The probability of the least certain argument.
        is_generated: The language model has written its part.
        is_isolated: Another step's number was left out, so the call is verified against its own step alone.
        is_uncertain: Two values come from one number, or a generated value shares no word with the request.
    """

    values: dict[str, Any] = field(default_factory=dict)
    expansions: dict[str, list[Any]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    error_message: str = ""
    confidence: float = 1.0
    is_generated: bool = False
    is_uncertain: bool = False
    is_isolated: bool = False

    def expand_calls(self) -> list[dict[str, Any]]:
        """Return the arguments of each call."""
        combinations = itertools.product(*self.expansions.values())
        return [dict(zip(self.expansions, values, strict=True)) | self.values for values in combinations]


def get_number_specification(candidate: Candidate, parameter: Parameter) -> NumberSpecification:
    """Return the unit and range of a numeric parameter. A tool with a parameter for the unit gets no conversion."""
    names = [split_identifier(other.text.name).lower() for other in candidate.parameters]
    if any(name.split()[-1:] in (["unit"], ["units"]) for name in names):
        return NumberSpecification.parse_schema("the value", parameter.schema | {"description": ""}, "", False)
    is_only_number = sum(other.text.type == "number" for other in candidate.parameters) == 1
    tool_text = f"{candidate.text.description} {split_identifier(candidate.tool.name)}"
    return NumberSpecification.parse_schema(
        split_identifier(parameter.text.name), parameter.schema, tool_text, is_only_number
    )


class DraftBuilder:
    """Reads one prediction into a `Draft`. No optional number is taken from `foreign_ranges` of the request."""

    def __init__(
        self,
        candidate: Candidate,
        prediction: Prediction,
        query: Query,
        previous: PreviousTurn,
        foreign_ranges: Sequence[range] = (),
    ) -> None:
        self._foreign_ranges = foreign_ranges
        self._candidate, self._prediction, self._query, self._previous = candidate, prediction, query, previous
        self._draft = Draft()
        self._quantities: dict[str, Quantity] = {}
        self._changes: dict[str, float] = {}

    def build_draft(self) -> Draft:
        """Return the draft."""
        draft, parameters = self._draft, self._candidate.parameters[: len(self._prediction.encoding.parameter_indexes)]
        for index, parameter in enumerate(parameters):
            try:
                self._fill_parameter(index, parameter)
            except InputError as error:
                draft.error_message = str(error)
        self._inherit_units()
        self._distribute_time()
        self._apply_changes()
        self._apply_example()
        self._check_coverage()
        draft.generated = [name for name in draft.generated if name not in draft.values]
        known = {*draft.values, *draft.expansions, *draft.generated}
        missing = [name for name in self._candidate.tool.schema["required"] if name not in known]
        shown = [parameter.text.name for parameter in parameters]
        draft.missing = [name for name in missing if name in shown]
        draft.generated += [name for name in missing if name not in shown]
        order = list(self._candidate.tool.schema["properties"])
        draft.values = {name: draft.values[name] for name in order if name in draft.values}
        return draft

    def _fill_parameter(self, index: int, parameter: Parameter) -> None:
        draft, name, base_type = self._draft, parameter.text.name, parameter.text.type.removesuffix("s")
        distribution = self._prediction.get_distribution("source", self._prediction.encoding.parameter_indexes[index])
        allowed = [*_SOURCES.get(base_type, (*_ANY_TYPE, Source.SPAN)), *([Source.OPTION] if parameter.values else [])]
        if name in (self._candidate.tool.query or ()) or max(self._score_options(index), default=0) > 0.5:
            # In "all lights on", "all" cannot apply to a parameter that selects the operation or whose option is named.
            allowed = [source for source in allowed if source != Source.ALL]
        source, text = max(allowed, key=lambda source: distribution[source]), ""
        self._limit_confidence(distribution[source] / distribution[list(set(allowed))].sum())
        if source in (Source.ALL, Source.ALL_EXCEPT) and base_type == "number":
            text = self._fill_range(index, parameter, source)
        elif source in (Source.OPTION, Source.ALL, Source.ALL_EXCEPT):
            text = self._fill_options(index, parameter, source)
        elif source in (Source.TRUE, Source.FALSE):
            draft.values[name] = source == Source.TRUE
        elif source in (Source.MINIMUM, Source.MAXIMUM, Source.ZERO):
            specification = get_number_specification(self._candidate, parameter)
            bound = {Source.MINIMUM: specification.minimum, Source.MAXIMUM: specification.maximum}.get(source, 0)
            self._set_value(name, None if bound is None else specification.round_value(float(bound)))
        elif source == Source.RESULT:
            result = self._previous.calls[-1].result.get("result") if self._previous.calls else None
            self._set_value(name, result if type(result) in (int, float) else None)
        elif source == Source.GENERATED or (source == Source.SPAN and base_type == "other"):
            source = Source.GENERATED
            draft.generated.append(name)
        elif source != Source.ABSENT and parameter.text.type == "number":
            text = self._fill_number(index, parameter, source)
        elif source != Source.ABSENT:
            text = self._fill_text(index, parameter)
        draft.descriptions[name] = describe_value(source, text)

    def _set_value(self, name: str, value: Any) -> None:
        """Set an argument, or leave it to the language model if `value` is None."""
        if value is None:
            self._draft.generated.append(name)
        else:
            self._draft.values[name] = value

    def _limit_confidence(self, probability: SupportsFloat) -> None:
        self._draft.confidence = min(self._draft.confidence, float(probability))

    def _score_options(self, index: int) -> list[float]:
        token_indexes = self._prediction.encoding.option_indexes[index]
        return [self._prediction.get_probability("option", token_index) for token_index in token_indexes]

    def _fill_options(self, index: int, parameter: Parameter, source: Source) -> str:
        scores = self._score_options(index)
        is_list, name = parameter.text.type == "choices", parameter.text.name
        named = [parameter.values[int(np.argmax(scores))]] if scores and source != Source.ALL else []
        if named and (is_list or source == Source.ALL_EXCEPT):
            named = [value for value, score in zip(parameter.values, scores, strict=False) if score > 0.5] or named
        elif named:
            self._limit_confidence(max(scores) / max(sum(scores), 0.8))
        values = named
        if source != Source.OPTION:
            collective = [value for value in parameter.choices if str(value).lower() in ("all", "both")]
            values = [value for value in parameter.choices if value not in named + collective]
            values = collective[:1] if collective and source == Source.ALL else values
        if is_list or len(values) == 1:
            self._draft.values[name] = values if is_list else values[0]
        elif values:
            self._draft.expansions[name] = values
        return format_value([parameter.text.options[parameter.values.index(value)] for value in named])

    def _fill_range(self, index: int, parameter: Parameter, source: Source) -> str:
        """Expand "all but 2" over a parameter that numbers things. Without a declared range, it stays missing."""
        specification = get_number_specification(self._candidate, parameter)
        _, start, end, _ = self._find_span(index)
        text = self._query.text[start:end] if source == Source.ALL_EXCEPT else ""
        low, high = specification.minimum, specification.maximum
        if specification.is_integer and low is not None and high is not None and high - low < _MAX_RANGE:
            excepted = {quantity.value for quantity in find_quantities(text)}
            if numbers := [number for number in range(int(low), int(high) + 1) if number not in excepted]:
                self._draft.expansions[parameter.text.name] = numbers
        return text

    def _find_span(self, index: int) -> tuple[str, int, int, float]:
        """Return the part, character range and probability of the likeliest value of a parameter."""
        words = self._prediction.encoding.words
        starts, ends = (self._prediction.get_pointer(side, index)[:-1] for side in ("start", "end"))
        parts = np.array([word.part == "request" for word in words])
        joint = np.triu(np.outer(starts, ends)) * (parts[:, None] == parts)
        first, last = np.unravel_index(joint.argmax(), joint.shape)
        return words[first].part, words[first].start, words[last].end, float(joint[first, last])

    def _find_previous_value(self, start: int) -> Any:
        """Return the previous call's argument at offset `start` of the context, or None."""
        spans = self._previous.format_context()[1].items()
        return next((self._previous.arguments[name] for name, span in spans if span[0] <= start < span[1]), None)

    def _fill_text(self, index: int, parameter: Parameter) -> str:
        part, start, end, probability = self._find_span(index)
        source_text = self._query.text if part == "request" else self._query.context
        start, end = _extend_to_whole_words(source_text, start, end)
        text, value = source_text[start:end], self._find_previous_value(start) if part == "context" else None
        self._limit_confidence(probability**0.5)
        if value is None and parameter.text.type == "numbers":
            specification = get_number_specification(self._candidate, parameter)
            value = [specification.convert_quantity(quantity) for quantity in find_quantities(text)] or None
        elif value is None and parameter.text.type == "texts":
            value = [item.strip("'\"") for item in re.split(r",? and |, ?", text) if item]
        elif value is None and "format" not in parameter.schema and "pattern" not in parameter.schema:
            value = text
        self._set_value(parameter.text.name, value)
        return text

    def _fill_number(self, index: int, parameter: Parameter, source: Source) -> str:
        name, specification = parameter.text.name, get_number_specification(self._candidate, parameter)
        part, start, end, _ = self._find_span(index)
        text, starts = (
            self._query.text if part == "request" else self._query.context,
            self._prediction.get_pointer("start", index),
        )
        sign = {Source.INCREASE: 1, Source.DECREASE: -1}.get(source, 0)
        if sign and starts[-1] > 0.5:
            extent = specification.maximum and specification.maximum - (specification.minimum or 0)
            if extent:
                self._changes[name] = sign * max(extent * _DEFAULT_STEP, specification.is_integer)
            return ""
        if part == "request" and not parameter.text.is_required and any(start in each for each in self._foreign_ranges):
            self._draft.is_isolated = True
            return ""
        if part == "context" and type(previous := self._find_previous_value(start)) in (int, float) and not sign:
            self._draft.values[name] = previous
            return text[start:end]
        quantity = next((q for q in find_quantities(text) if q.start < end and q.end > start), None)
        unit = next(iter(specification.name_units), {"h": "hour", "m": "minute"}.get(name))
        is_clock = specification.name.split()[-1:] in (["hour"], ["minute"], ["h"], ["m"])
        is_duration = quantity and DIMENSIONS.get(quantity.unit) == "time"
        clock_time = parse_clock_time(text[start:], is_expected=is_clock and self._has_clock_parameters())
        if clock_time and unit in ("hour", "minute") and not sign and not is_duration:
            self._draft.values[name] = clock_time[unit == "minute"]
            return text[start:end]
        if not quantity and any(text[start:end] in str(value) for value in self._draft.values.values()):
            return ""  # The span is part of another argument, as 12 is part of "#12ab9f".
        if not quantity:
            self._draft.generated.append(name)
            return text[start:end]
        if any(quantity.end <= other.start < end for other in find_quantities(text)):
            end = quantity.end
        words = self._prediction.encoding.words
        span = range(min(start, quantity.start), quantity.end)
        self._limit_confidence(starts[:-1][[word.part == part and word.start in span for word in words]].sum())
        if sign:
            self._changes[name] = sign * abs(specification.convert_quantity(quantity, is_difference=True))
        else:
            self._quantities[name], self._draft.values[name] = quantity, specification.convert_quantity(quantity)
        return text[start:end]

    def _has_clock_parameters(self) -> bool:
        names = {split_identifier(parameter.text.name).lower().split()[-1] for parameter in self._candidate.parameters}
        return bool(names & {"hour", "h"} and names & {"minute", "min", "m"})

    def _inherit_units(self) -> None:
        """Give a bare number the unit of the unused one that it corrects, as in "2 hours, make that 3"."""
        used = self._quantities.values()
        for parameter in self._candidate.parameters:
            if not (quantity := self._quantities.get(parameter.text.name)) or quantity.unit or quantity.is_fraction:
                continue
            specification = get_number_specification(self._candidate, parameter)
            dimensions = {DIMENSIONS[unit] for group in specification.unit_groups[:2] for unit in group}
            starts = range((self._query.focus or [0])[0], quantity.start)
            earlier = [q for q in find_quantities(self._query.text) if q.start in starts and q not in used]
            if (
                quantity in find_quantities(self._query.text)
                and earlier
                and DIMENSIONS.get(earlier[-1].unit) in dimensions
            ):
                corrected = replace(quantity, unit=earlier[-1].unit)
                self._draft.values[parameter.text.name] = specification.convert_quantity(corrected)

    def _distribute_time(self) -> None:
        """Spread one duration over parameters that are named only for their units, such as hours and minutes."""
        units = {}
        for parameter in self._candidate.parameters:
            specification = get_number_specification(self._candidate, parameter)
            if " " not in specification.name and [DIMENSIONS[unit] for unit in specification.name_units] == ["time"]:
                units[specification.name_units[0]] = parameter
        quantities = {self._quantities[p.text.name] for p in units.values() if p.text.name in self._quantities}
        if len(units) > 1 and len(quantities) == 1 and DIMENSIONS.get((quantity := quantities.pop()).unit) == "time":
            parts = split_duration(quantity, list(units))
            for unit, parameter in units.items():
                self._draft.values.pop(parameter.text.name, None)
                if unit in parts or parameter.text.is_required:
                    self._draft.values[parameter.text.name] = parts.get(unit, 0)

    def _check_coverage(self) -> None:
        """Doubt a draft that uses the same words for two values, or leaves both a number and a parameter unused."""
        draft, parameters = self._draft, self._candidate.parameters
        spans = [draft.descriptions.get(p.text.name) for p in parameters if p.text.type in ("text", "number")]
        numbers = [quantity for quantity in self._quantities.values() if DIMENSIONS.get(quantity.unit) != "time"]
        texts = [value for value in draft.values.values() if isinstance(value, str) and spans.count(value) > 1]
        unused = set(re.findall(r"\d+", self._prediction.remove_time_phrases(self._query))) - get_stems(
            " ".join(draft.descriptions.values())
        )
        is_unfilled = any(p.text.type != "flag" and not draft.descriptions.get(p.text.name) for p in parameters)
        draft.is_uncertain = len(set(numbers)) < len(numbers)
        if texts or draft.is_uncertain or (unused and is_unfilled):
            self._limit_confidence(0.5)

    def _apply_example(self) -> None:
        """Take the values that a hint's example implies without saying them, unless the request gives its own."""
        draft, example = self._draft, self._candidate.example
        if not example or not example.arguments:
            return
        for name, value in example.arguments.items():
            is_number = type(value) in (int, float)
            is_said = (
                find_quantities(example.say) if is_number else get_stems(format_value(value)) & get_stems(example.say)
            )
            is_given = name in self._quantities if is_number else name in draft.values or name in draft.expansions
            if not is_said and not is_given:
                is_free = is_number or isinstance(value, str)
                draft.values[name], draft.error_message = value, ""
                draft.descriptions[name] = describe_value(Source.GENERATED) if is_free else format_value(value)

    def _apply_changes(self) -> None:
        """Add each relative change to the value that the latest call for the same target had."""
        draft, tool = self._draft, self._candidate.tool
        target = {name: value for name, value in draft.values.items() if isinstance(value, str)}
        calls = [call for call in self._previous.calls if call.name == tool.name and call.result["ok"]]
        for parameter in self._candidate.parameters:
            if (name := parameter.text.name) not in self._changes:
                continue
            previous = [call.arguments.get(name) for call in calls if target.items() <= call.arguments.items()]
            if not previous or previous[-1] is None or draft.expansions:
                draft.error_message = f"I do not know the current {split_identifier(name)}. What value should it have?"
                continue
            specification = get_number_specification(self._candidate, parameter)
            low, high = specification.minimum, specification.maximum
            value = np.clip(
                previous[-1] + self._changes[name], -np.inf if low is None else low, np.inf if high is None else high
            )
            draft.values[name] = specification.round_value(float(value), is_approximate=True)


def _extend_to_whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a range that begins or ends inside an unspaced token, such as a file name or an address."""
    before = re.search(r"[-\w#@/~.+]*$", text[max(start - 80, 0) : start], re.A)
    after = re.match(r"(?:[-\w./@:+]*\w)?", text[end : end + 80], re.A)
    return start - len(before[0] if before else ""), end + len(after[0] if after else "")
