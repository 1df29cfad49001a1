"""Split a request into steps, and rank the tools for each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, pairwise
from pathlib import Path

from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Example, Tool
from hailo_lab.routing.arguments import MIN_DRAFT_CONFIDENCE, Draft, DraftBuilder, PreviousTurn
from hailo_lab.routing.candidates import Candidate, build_candidate, format_value
from hailo_lab.routing.effects import has_side_effects
from hailo_lab.routing.encoding import Query, ToolText, get_stems, split_identifier
from hailo_lab.routing.labels import Intent, Timing, TriggerKind
from hailo_lab.routing.reranker import Prediction, load_reranker
from hailo_lab.routing.retriever import Retriever

_BATCH_SIZE = 8
"""The tools that are reranked first. If none fits, so are as many again."""
_STEP_TOOL_COUNT = 3
_MIN_EXAMPLE_SIMILARITY = 0.3
_MIN_NO_TOOL_SIMILARITY = 0.8
CERTAIN_RELEVANCE = 0.97
_CONDITION_INTENTS = (Intent.LEADING_CONDITION, Intent.TRAILING_CONDITION)
_NO_TOOL = ToolText("none", "")


@dataclass(frozen=True)
class Match:
    """A candidate, and the reranker's prediction for it."""

    candidate: Candidate
    prediction: Prediction

    @property
    def relevance(self) -> float:
        """The probability that the step asks for the tool."""
        return self.prediction.get_probability("relevance")


@dataclass(frozen=True)
class RequestStep:
    """One step of a request.

    Attributes:
        match: The best tool, or None if no tool fits.
        prediction: The best candidate's prediction, even if it does not fit.
        draft: The reranker's arguments for the best tool.
        scores: Each candidate's relevance.
        is_contested: The step has a word of another tool's name, and no word of the best tool.
        foreign_ranges: The character ranges of the request's steps for other tools.
        is_hint: The tool fits only because the step resembles one of the user's examples.
        is_example: The step is one of the user's examples or `no_tool` sentences, which overrides the scores.
    """

    query: Query
    match: Match | None
    prediction: Prediction
    scores: dict[str, float] = field(default_factory=dict)
    draft: Draft = field(default_factory=Draft)
    is_example: bool = False
    is_hint: bool = False
    is_contested: bool = False
    foreign_ranges: Sequence[range] = ()

    @property
    def text(self) -> str:
        """The words of this step."""
        return self.query.focus_text.strip(" ,;") or self.query.text

    @property
    def relevance(self) -> float:
        """The best tool's relevance, or 0 if no tool fits."""
        return self.match.relevance if self.match else 0

    @property
    def intent(self) -> Intent:
        """What the step is."""
        if self.is_example:
            return Intent.COMMAND if self.match else Intent.CHAT
        return Intent(self.prediction.get_class("intent"))

    @property
    def trigger_kind(self) -> TriggerKind:
        """When the step is checked, if it is a condition."""
        return (
            TriggerKind(self.prediction.get_class("trigger")) if self.intent in _CONDITION_INTENTS else TriggerKind.NONE
        )

    @property
    def is_timed(self) -> bool:
        """Whether the step has a time that its tool does not take. For an action, either of two heads suffices."""
        if not self.match or self.is_example or self.intent == Intent.PROHIBITION:
            return False
        timings = {timing for timing, _, _ in self.prediction.find_time_spans()}
        has_phrase = bool(timings - {Timing.COUNT, Timing.SEQUEL})
        is_flagged = self.prediction.get_probability("timed") > 0.5
        if not has_side_effects(self.match.candidate.tool):
            return has_phrase and is_flagged
        return has_phrase or (is_flagged and not timings)

    def rebuild_draft(self, previous: PreviousTurn) -> Draft:
        """Return the draft for a later moment, when earlier steps have results that it may use."""
        if not self.match or self.is_example:
            return self.draft
        return DraftBuilder(
            self.match.candidate, self.prediction, self.query, previous, self.foreign_ranges
        ).build_draft()

    def find_marked_words(self, timing: Timing) -> str:
        """Return the words of the request that the reranker marked with `timing` for this step."""
        spans = self.prediction.find_time_spans() if self.match and not self.is_example else []
        return " ".join(self.query.text[start:end] for kind, start, end in spans if kind == timing)


class Router:
    """Ranks `tools` for the requests of one turn."""

    def __init__(self, tools: Sequence[Tool], prompt: Prompt, cache_dir: Path, previous: PreviousTurn) -> None:
        self._tools, self._prompt, self._previous = tools, prompt, previous
        self._retriever = Retriever(tools, prompt, cache_dir)
        self._reranker = load_reranker()

    def route(self, text: str) -> list[RequestStep]:
        """Return the steps of `text`, in order."""
        query = Query(text, None, self._previous.format_context()[0])
        if step := self._match_exact_example(query):
            return [step]
        matches = self._rank_tools(query)
        offsets = _find_boundaries(matches[0].prediction) if matches else []
        if not offsets or matches[0].prediction.encoding.is_truncated:
            return [self._choose_tool(query, matches)]
        steps, shortlist = [], [match.candidate.tool for match in matches[:4] if match.relevance > 0.1]
        for focus in pairwise([0, *offsets, len(text)]):
            step_query = replace(query, focus=focus)
            nearest = self._retriever.rank_tools(step_query.focus_text)[:_STEP_TOOL_COUNT]
            step_matches = self._score_tools(step_query, list(dict.fromkeys([*shortlist, *nearest])))
            if step_matches[0].relevance < self._prompt.run_threshold:
                step_matches = self._rank_tools(step_query)
            steps.append(self._match_exact_example(step_query) or self._choose_tool(step_query, step_matches))
        steps = [replace(step, foreign_ranges=_find_foreign_ranges(step, steps)) for step in steps]
        requests = [step for step in steps if step.intent not in _CONDITION_INTENTS]
        is_conversation = bool(requests) and all(not step.match and step.intent == Intent.CHAT for step in requests)
        return [replace(requests[0], query=query)] if is_conversation else steps

    def _rank_tools(self, query: Query) -> list[Match]:
        tools = list(self._tools)
        if len(tools) > _BATCH_SIZE:
            tools = self._retriever.rank_tools(query.focus_text)
            tools.sort(key=lambda tool: tool.name != self._previous.tool_name)
        matches: list[Match] = []
        for batch in batched(tools[: 2 * _BATCH_SIZE], _BATCH_SIZE, strict=False):
            matches = sorted([*matches, *self._score_tools(query, batch)], key=lambda match: -match.relevance)
            if matches[0].relevance >= self._prompt.run_threshold:
                break
        return matches

    def _score_tools(self, query: Query, tools: Sequence[Tool], nearest: Sequence[Example] = ()) -> list[Match]:
        """Score `tools`. With `nearest`, which holds one example for each tool, their examples count as evidence."""
        candidates = []
        for index, tool in enumerate(tools):
            examples = [nearest[index], *self._prompt.get_examples(tool)] if nearest else []
            candidates.append(build_candidate(tool, self._prompt.get_description(tool), query, examples))
        predictions = self._reranker.predict_all(
            [self._reranker.encoder.encode_tool(query, c.text) for c in candidates]
        )
        return sorted(map(Match, candidates, predictions), key=lambda match: -match.relevance)

    def _match_exact_example(self, query: Query) -> RequestStep | None:
        tool, example = self._retriever.find_exact_example(query.focus_text) or (None, None)
        if tool and example:
            (match,) = self._score_tools(query, [tool], [example])
            draft = self._build_draft(query, match) if example.arguments is None else Draft(dict(example.arguments))
            return RequestStep(query, match, match.prediction, {tool.name: 1.0}, draft, is_example=True)
        return RequestStep(query, None, self._predict_without_tool(query), is_example=True) if example else None

    def _build_draft(self, query: Query, match: Match) -> Draft:
        return DraftBuilder(match.candidate, match.prediction, query, self._previous).build_draft()

    def _predict_without_tool(self, query: Query) -> Prediction:
        return self._reranker.predict(self._reranker.encoder.encode_tool(query, _NO_TOOL))

    def _choose_tool(self, query: Query, matches: list[Match]) -> RequestStep:
        """Choose among `matches`. The user's examples count only where the reranker is not certain without them."""
        if not matches:
            return RequestStep(query, None, self._predict_without_tool(query))
        contenders = [match for match in matches if match.relevance >= max(matches[0].relevance - 0.1, 0.7)]
        best = max(contenders, key=lambda match: self._measure_fit(query, match)) if contenders[1:] else matches[0]
        scores, is_probable = _get_scores(matches), best.relevance >= self._prompt.run_threshold
        draft = self._build_draft(query, best)
        is_settled = is_probable and not draft.missing and draft.confidence >= MIN_DRAFT_CONFIDENCE
        nearest = (
            []
            if is_settled and best.relevance >= CERTAIN_RELEVANCE
            else self._retriever.rank_examples(query.focus_text)
        )
        if nearest and nearest[0][1] is None and nearest[0][0] >= _MIN_NO_TOOL_SIMILARITY:
            return RequestStep(query, None, best.prediction, scores, is_example=True)
        close = {tool: example for score, tool, example in nearest[:2] if tool and score >= _MIN_EXAMPLE_SIMILARITY}
        close = {tool: example for tool, example in close.items() if not is_probable or tool is best.candidate.tool}
        is_hint = False
        for rescored in [] if is_settled else self._score_tools(query, list(close), list(close.values()))[:1]:
            if rescored.relevance >= self._prompt.run_threshold:
                best, scores, is_hint = rescored, scores | _get_scores([rescored]), not is_probable
                draft = self._build_draft(query, best)
        fits = best.relevance >= self._prompt.confirm_threshold
        is_contested = not is_hint and _names_only_other_tool(query, best, matches)
        match = best if fits else None
        return RequestStep(query, match, best.prediction, scores, draft, is_hint=is_hint, is_contested=is_contested)

    def _measure_fit(self, query: Query, match: Match) -> float:
        """Rank tools that all fit: prefer one whose name and options the request uses, then a complete call."""
        draft = self._build_draft(query, match)
        choices = [draft.values.get(p.text.name, "") for p in match.candidate.parameters if p.text.type == "choice"]
        stems = get_stems(split_identifier(f"{match.candidate.tool.name} {format_value(choices)}"))
        shared_count = sum(len(stem) > 3 for stem in stems & get_stems(query.focus_text))
        return match.relevance + 0.15 * shared_count - 0.1 * bool(draft.missing)


def _names_only_other_tool(query: Query, best: Match, matches: Sequence[Match]) -> bool:
    """Return whether the step has the last word of another candidate's name, and the conversation none of `best`."""
    text = best.candidate.text
    words = [text.name, text.description, *(word for part in text.parameters for word in (part.name, *part.options))]
    own_stems = get_stems(split_identifier(" ".join(words))) & get_stems(f"{query.text} {query.context}")
    nouns = " ".join(split_identifier(match.candidate.tool.name).strip().rpartition(" ")[2] for match in matches)
    other_stems = get_stems(nouns) & get_stems(query.focus_text)
    return all(len(stem) <= 3 for stem in own_stems) and any(len(stem) > 3 for stem in other_stems)


def _find_foreign_ranges(step: RequestStep, steps: Sequence[RequestStep]) -> list[range]:
    tool = step.match and step.match.candidate.tool
    others = [other for other in steps if other.match and other.match.candidate.tool is not tool]
    return [range(*other.query.focus) for other in others if other.query.focus]


def _get_scores(matches: Sequence[Match]) -> dict[str, float]:
    return {match.candidate.tool.name: round(match.relevance, 4) for match in matches}


def _find_boundaries(prediction: Prediction) -> list[int]:
    """Return the character offset of each step after the first. Of adjacent words, only the first starts a step."""
    words = prediction.encoding.request_words
    starts = [False, *(prediction.get_probability("boundary", word.token_index) > 0.4 for word in words[1:])]
    return [words[index].start for index in range(1, len(words)) if starts[index] and not starts[index - 1]]
