"""Verify a drafted call, and decide whether to run it, confirm it, ask for a value or decline."""

from dataclasses import dataclass, field, replace

from hailo_lab.calls.quantities import find_quantities
from hailo_lab.errors import InputError
from hailo_lab.events import Outcome, Route
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Registry, ValidatedCall
from hailo_lab.routing.arguments import MIN_DRAFT_CONFIDENCE, Draft
from hailo_lab.routing.candidates import format_value
from hailo_lab.routing.effects import has_side_effects, is_query
from hailo_lab.routing.encoding import Query, get_stems, split_identifier
from hailo_lab.routing.labels import Intent, Timing
from hailo_lab.routing.reranker import load_reranker
from hailo_lab.routing.router import RequestStep

MAX_CALLS = 50
"""The most calls that "all" or "three times" may expand to."""
_MIN_READING_VERIFICATION = 0.05


@dataclass(frozen=True)
class Decision:
    """The outcome of one step.

    Attributes:
        reason: The explanation in the trace.
        message: What the user is told, unless the calls run.
        doubt: Why the call needs confirmation, whatever its scores.
        needs_model: The language model should write the call, which is then decided again.
    """

    outcome: Outcome
    reason: str
    message: str = ""
    calls: list[ValidatedCall] = field(default_factory=list)
    verification: float | None = None
    needs_model: bool = False
    doubt: str = ""

    def to_route(self, step: RequestStep) -> Route:
        """Return the decision as the trace reports it."""
        has_tool = step.match and self.outcome not in ("decline", "chat")
        tools = (step.match.candidate.tool.name,) if step.match and has_tool else ()
        return Route(step.text, tools, self.outcome == "run", step.scores, self.reason, self.outcome, self.verification)


def decide_without_tool(step: RequestStep) -> Decision:
    """Return the outcome of a step that no tool fits. Only conversation goes to the language model."""
    subject = f'"{step.text}"' if step.query.focus else "that"
    match step.intent:
        case Intent.COMMAND:
            return Decision("decline", "it is a command that no tool fits", f"I have no tool for {subject}.")
        case Intent.QUESTION:
            message = f"I have no tool that can answer {subject}, so I cannot know."
            return Decision("decline", "it asks for a reading that no tool gives", message)
        case Intent.PROHIBITION:
            message = "" if step.query.focus else "OK, I did nothing."
            return Decision("decline", "it is a prohibition or a withdrawn command", message)
        case _:
            return Decision("chat", "it is a no_tool sentence" if step.is_example else "it needs no tool")


def decide_call(step: RequestStep, draft: Draft, tools: Registry, prompt: Prompt) -> Decision:
    """Validate and verify `draft`, and compare its scores with the prompt's thresholds."""
    assert step.match
    tool, relevance = step.match.candidate.tool, 1 if step.is_example else step.match.relevance
    is_acting = has_side_effects(tool) and not is_query(tool, draft.values)
    is_command = step.intent == Intent.COMMAND
    is_probable = relevance >= (prompt.run_threshold if is_acting else prompt.confirm_threshold)
    if step.intent == Intent.PROHIBITION or not (is_probable or (is_acting and is_command)):
        return decide_without_tool(step)
    is_doubtful = not draft.is_generated and draft.confidence < MIN_DRAFT_CONFIDENCE
    if draft.generated:
        return Decision("run", "the language model writes some values", needs_model=True)
    if draft.missing or draft.error_message:
        if not is_probable or (is_acting and not is_command):
            return decide_without_tool(step)
        may_be_implied = not is_acting and not draft.is_generated and len(tool.schema["required"]) > 1
        message = draft.error_message or _write_value_question(step, draft.missing)
        return Decision("ask", "a value is missing or unusable", message, needs_model=is_doubtful or may_be_implied)
    try:
        calls = [tools.validate_call(tool.name, arguments) for arguments in draft.expand_calls()]
        calls *= _count_repetitions(step) if is_acting else 1
    except InputError as error:
        return Decision("ask", "the arguments are invalid", f"{error} That call did not run.", needs_model=is_doubtful)
    if len(calls) > MAX_CALLS:
        return Decision("decline", "it has too many calls", f"That is more than {MAX_CALLS} calls, so I did nothing.")
    if step.is_example:
        return Decision("run", "it is one of the examples", calls=calls)
    reranker = load_reranker()
    query = Query(step.text) if draft.is_isolated else step.query
    encoding = reranker.encoder.encode_call(query, step.match.candidate.text, draft.descriptions)
    verification = round(reranker.predict(encoding).get_probability("verified"), 4)
    example = step.match.candidate.example
    if step.is_hint and example and example.arguments == draft.values and not find_quantities(step.text):
        verification = max(verification, round(relevance, 4))  # The user gave this call for a similar sentence.
    needs_model = bool(tool.schema["properties"]) and not draft.is_generated and is_probable
    needs_model &= is_doubtful or verification < prompt.run_threshold
    score, scores = min(relevance, verification), f"relevance {relevance:.2f}, verification {verification:.2f}"
    doubt = _find_doubt(step, draft, encoding.is_truncated)
    outcome: Outcome = "confirm"
    if not is_acting and verification >= _MIN_READING_VERIFICATION:
        outcome, reason = "run", f"it only reads; {scores}"
    elif not is_acting or verification < _MIN_READING_VERIFICATION:
        message = f"I am not sure what you want from {tool.name}, so I did not run it. Try other words."
        return Decision("decline", f"the call was not verified; {scores}", message, [], verification, needs_model)
    elif score < prompt.run_threshold:
        reason = f"{scores}, below run_threshold {prompt.run_threshold:g}"
    elif doubt:
        reason = f"{doubt}; {scores}"
    else:
        outcome, reason = "run", scores
    return Decision(outcome, reason, "", calls, verification, needs_model, doubt)


def combine_opinions(first: Decision, second: Decision, step: RequestStep, prompt: Prompt) -> Decision:
    """Choose between the decisions on the reranker's doubtful draft and on the language model's call."""
    assert step.match
    is_same = first.calls and [call.arguments for call in first.calls] == [call.arguments for call in second.calls]
    if is_same and (first.verification or 0) >= prompt.confirm_threshold and not first.doubt:
        return replace(first, outcome="run", reason=f"the language model wrote the same call; {first.reason}")
    return second if (second.verification or 0) > (first.verification or 0) else first


def _find_doubt(step: RequestStep, draft: Draft, is_truncated: bool) -> str:
    """Return why a call with side effects needs confirmation whatever its scores, or an empty string."""
    if step.intent != Intent.COMMAND:
        return "the tool has side effects, and this is no command"
    if step.is_contested:
        return "the request names another tool"
    if is_truncated or draft.is_uncertain or _has_unused_quantity(step, draft):
        return "the call could not be checked against the whole request"
    return ""


def _has_unused_quantity(step: RequestStep, draft: Draft) -> bool:
    """Return whether the call ignores the step's last quantity, which may be a time, a condition or a correction."""
    assert step.match
    request = step.prediction.remove_time_phrases(step.query)
    quantities = [q for q in find_quantities(request) if q.unit != "times" and (q.value > 1 or (q.value and q.unit))]
    if not quantities or "*" in draft.descriptions.values():
        return False
    text = step.match.candidate.text
    used_words = f"{' '.join(draft.descriptions.values())} {split_identifier(text.name)} {text.description}"
    words = request[quantities[-1].start : quantities[-1].end]
    number_stems = get_stems(f"{words.split()[0]} {quantities[-1].value:g}")
    return not number_stems & get_stems(split_identifier(used_words))


def _count_repetitions(step: RequestStep) -> int:
    if not (phrase := step.find_marked_words(Timing.COUNT)):
        return 1
    counts = [quantity.value for quantity in find_quantities(phrase) if quantity.unit == "times"]
    if len(counts) != 1 or counts[0] < 1 or counts[0] % 1:
        raise InputError("I could not tell how many times to do that.")
    return int(min(counts[0], MAX_CALLS + 1))


def _write_value_question(step: RequestStep, names: list[str]) -> str:
    assert step.match
    parameters = [parameter for parameter in step.match.candidate.parameters if parameter.text.name in names]
    if len(parameters) == 1 and parameters[0].text.type == "flag":
        return f"Should {split_identifier(names[0])} be true or false?"
    has_choices = len(names) == len(parameters) == 1 and 0 < len(parameters[0].choices) <= 8
    choices = f" The choices are: {format_value(list(parameters[0].choices))}." if has_choices else ""
    return f"Which {' and '.join(map(split_identifier, names))} do you mean?{choices}"
