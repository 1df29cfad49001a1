"""Check the values that the language model wrote against the request, so that it cannot invent one."""

from dataclasses import replace
from typing import Any

from hailo_lab.calls.quantities import find_quantities
from hailo_lab.errors import InputError
from hailo_lab.routing.arguments import Draft, get_number_specification
from hailo_lab.routing.candidates import Candidate, Parameter, format_value
from hailo_lab.routing.encoding import Query, get_stems


def ground_call(candidate: Candidate, query: Query, draft: Draft, written: dict[str, Any]) -> Draft:
    """Return the model's call as a draft. A value with no basis in `query` is left out, or reported as missing.

    If `draft` left some values to the model, only those are taken from `written`.
    """
    grounded = Draft(is_generated=True)
    if draft.generated:
        grounded = replace(draft, values=dict(draft.values), descriptions=dict(draft.descriptions), generated=[])
        grounded.is_generated = True
    parameters = {parameter.text.name: parameter for parameter in candidate.parameters}
    for name, value in written.items():
        if value is None or (draft.generated and name not in (*draft.generated, *draft.missing)):
            continue
        if name in draft.generated:
            if _shares_numbers(query, value):
                grounded.values[name] = value
                grounded.is_uncertain |= not get_stems(format_value(value)) & get_stems(_join_sources(query, candidate))
        elif name in draft.values and draft.values[name] == value:
            grounded.values[name], grounded.descriptions[name] = value, draft.descriptions.get(name, "")
        elif name in parameters and (found := _find_value(candidate, parameters[name], query, value)):
            grounded.values[name], grounded.descriptions[name] = found
    known = {*grounded.values, *grounded.expansions}
    grounded.missing = [name for name in [*candidate.tool.schema["required"], *draft.generated] if name not in known]
    grounded.missing = list(dict.fromkeys(grounded.missing))
    return grounded


def _join_sources(query: Query, candidate: Candidate) -> str:
    return " ".join([query.text, query.context, candidate.text.description])


def _shares_numbers(query: Query, value: Any) -> bool:
    """Return False for a value, such as an expression, that has numbers but none of those in the request."""
    requested, written = (
        {
            abs(quantity.value)
            for quantity in find_quantities(text)
            if any(map(str.isdigit, text[quantity.start : quantity.end]))
        }
        for text in (query.focus_text, format_value(value))
    )
    written |= {number * 100 for number in written}  # 5% may be written as 0.05.
    return not isinstance(value, str) or not requested or not written or bool(requested & written)


def _find_value(candidate: Candidate, parameter: Parameter, query: Query, value: Any) -> tuple[Any, str] | None:
    """Return the value in the parameter's unit, and the request's words for it. None if the request lacks it."""
    if value == parameter.schema.get("default", ...):
        return None
    if parameter.text.type == "number":
        specification = get_number_specification(candidate, parameter)
        for text in (query.focus_text, query.text, query.context):
            for quantity in find_quantities(text):
                try:
                    converted = specification.convert_quantity(quantity)
                except InputError:
                    continue
                if format_value(value) in (format_value(converted), format_value(float(quantity.value))):
                    return converted, text[quantity.start : quantity.end]
        return None
    is_quoted = get_stems(format_value(value)) <= get_stems(f"{query.text} {query.context}")
    is_listed = parameter.text.type in ("choice", "choices", "flag")
    return (value, format_value(value)) if is_listed or (is_quoted and format_value(value)) else None
