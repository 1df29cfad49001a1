"""Improves a prompt from cases: adds examples, searches prompt variants, and tests the best on held-out cases."""

import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hailo_lab.agent import Agent
from hailo_lab.display.summary import Summary
from hailo_lab.errors import InputError, ModelError
from hailo_lab.evals.case_files import CaseSource, load_cases
from hailo_lab.evals.cases import Case
from hailo_lab.evals.report import Comparison, Report
from hailo_lab.evals.runner import evaluate
from hailo_lab.evals.sandbox import Sandbox
from hailo_lab.evals.scoring import CaseResult
from hailo_lab.prompting.prompt import Prompt
from hailo_lab.registry import Example

MIN_CASES = 15


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`.

    Attributes:
        original: The prompt before the search.
        candidate: The best prompt that the search found.
        held_out: The comparison of the two on the held-out cases, or None if the search stopped before it.
        trials: Each variant's name and its report on the validation cases.
        stopped: Why part of the search was skipped, or "".
    """

    original: Prompt
    candidate: Prompt
    held_out: Comparison | None
    trials: dict[str, Report]
    seconds: float
    stopped: str = ""

    @property
    def improved(self) -> bool:
        """Whether `candidate` is significantly better on the held-out cases."""
        return self.held_out is not None and self.held_out.verdict == "better"

    @property
    def prompt(self) -> Prompt:
        """`candidate` if `improved`, else `original`."""
        return self.candidate if self.improved else self.original

    def _build_summary(self) -> Summary:
        notes = [f"Keeping the {'new' if self.improved else 'old'} prompt, after {self.seconds:.0f} s."]
        if self.stopped:
            notes.append(f"The search was cut short, since {self.stopped}: it skipped some prompts or cases.")
        if self.trials:
            scores = "; ".join(f"{name} ({report.passed} of {report.total})" for name, report in self.trials.items())
            notes.append(f"Tried: {scores}.")
        if self.held_out is None:
            notes.append("The search stopped before it could test a new prompt. Increase `seconds`.")
        else:
            if not self.improved and self.held_out.fixed and not self.held_out.broken:
                notes.append("So few fixed cases could be chance. About 60 cases are needed to show a gain.")
            notes.append("On the held-out cases:")
        summary = self.held_out.build_summary() if self.held_out else Summary([])
        return replace(summary, notes=[(note, "plain") for note in notes] + summary.notes)

    def __repr__(self) -> str:
        return self._build_summary().to_text()

    def _repr_html_(self) -> str:
        return self._build_summary().to_html()


def teach(prompt: Prompt, case: Case, result: CaseResult | None = None) -> bool:
    """Insert `case` into `prompt` as its tool's first example, or as the first `no_tool` sentence.

    Return False if the case has several turns, several calls or its own tools.

    Args:
        result: A passing result supplies the arguments that a case scored by outcome lacks.
            Only the reranker uses an example without arguments.
    """
    if len(case.say) > 1 or case.tools is not None or len(case.calls or case.expected_tool_names) > 1:
        return False
    (say,) = case.say
    if not case.expected_tool_names:
        prompt.no_tool = [say, *(text for text in prompt.no_tool if text != say)]
        return True
    (name,) = case.expected_tool_names
    arguments = case.calls[0].arguments if case.calls else None
    if arguments is None and result and result.passed and [call.name for call in result.calls] == [name]:
        arguments = result.calls[0].arguments
    others = [example for example in prompt.examples.get(name, []) if example.say != say]
    prompt.examples = {**prompt.examples, name: [Example(say=say, arguments=arguments), *others]}
    return True


def _sort_by_novelty(cases: Sequence[Case]) -> list[Case]:
    """Put first the cases with a new set of parameters or a new boolean value, since few examples fit in a prompt."""
    counts = Counter[str]()
    ranks = {}
    for case in cases:
        features = []
        for call in case.calls or ():
            features.append(f"{call.name} {sorted(call.arguments or {})}")
            features += [f"{call.name} {item}" for item in (call.arguments or {}).items() if isinstance(item[1], bool)]
        ranks[case.key] = min((counts[feature] for feature in features), default=0)
        counts.update(features)
    return sorted(cases, key=lambda case: ranks[case.key])


def split_cases(cases: Sequence[Case], seed: int) -> tuple[list[Case], list[Case], list[Case]]:
    """Return training, validation and held-out cases in the ratio 2:1:2, stratified by tool.

    Duplicate sentences are removed, so that none is in two parts.
    """
    unique = list({" ".join(case.say).casefold(): case for case in cases}.values())
    if len(unique) < MIN_CASES:
        raise InputError(f"Tuning needs at least {MIN_CASES} distinct cases; got {len(unique)}. Add more cases.")
    generator = random.Random(seed)
    generator.shuffle(unique)
    unique.sort(key=lambda case: case.expected_tool_names)
    parts = unique[0::5] + unique[3::5], unique[2::5], unique[1::5] + unique[4::5]
    for part in parts:
        generator.shuffle(part)  # A run that stops early must still be a random sample.
    return parts


@dataclass
class _PromptSearch:
    agent: Agent
    progress: bool
    cancel: threading.Event
    trials: dict[str, Report] = field(default_factory=dict)
    is_truncated: bool = False

    def evaluate_prompt(self, prompt: Prompt, cases: Sequence[Case], deadline: float) -> Report:
        """Run `cases` with `prompt`. The report is incomplete if `deadline` passes or `cancel` is set."""
        stop, report = threading.Event(), Report(total=len(cases))

        def check_deadline(*_: object) -> None:
            if time.monotonic() >= deadline or self.cancel.is_set():
                stop.set()

        check_deadline()
        if cases and not stop.is_set():
            agent = self.agent.fork_conversation(prompt=prompt)
            report = evaluate(agent, cases, progress=self.progress, on_result=check_deadline, cancel=stop)
        if report.stopped == "interrupted":
            raise KeyboardInterrupt
        if report.stopped not in ("", "cancelled"):
            raise ModelError(report.stopped)
        self.is_truncated |= not report.complete
        return report

    def find_candidate(self, training: list[Case], validation: list[Case], tokens: int, deadline: float) -> Prompt:
        """Score variants built from `training` on `validation`, and rebuild the best one from both."""
        # A case scored by outcome has no arguments, but a run that passes it does.
        outcome_cases = [case for case in training + validation if case.expected_tool_names and not case.calls]
        baseline = self.evaluate_prompt(self.agent.prompt, outcome_cases, (time.monotonic() + deadline) / 2)
        results = {result.case.key: result for result in baseline.results}

        def build_prompt(cases: list[Case], call_format: str, example_tokens: int) -> Prompt:
            prompt = self.agent.prompt.model_copy(
                update={"format": call_format, "example_tokens": example_tokens}, deep=True
            )
            for case in reversed(_sort_by_novelty(cases)):
                teach(prompt, case, results.get(case.key))
            return prompt

        variants = {
            "examples": (training, "auto", tokens),
            "other examples first": (training[::-1], "auto", tokens),
            "examples, JSON calls": (training, "json", tokens),
            "half the example tokens": (training, "auto", tokens // 2),
        }
        for name, variant in variants.items():
            report = self.evaluate_prompt(build_prompt(*variant), validation, deadline)
            if not report.complete:
                break
            self.trials[name] = report
            # The variants differ only in what the language model reads. A context overflow has no trace.
            if all(failure.trace and not failure.trace.steps for failure in report.failures):
                break
        # The first variant wins a tie, and a false move counts as two failures.
        best = max(self.trials, key=lambda n: self.trials[n].passed - self.trials[n].false_moves, default="examples")
        examples, call_format, example_tokens = variants[best]
        failed = [result.case for result in self.trials.get(best, Report()).failures]
        others = [case for case in examples + validation if case not in failed]
        return build_prompt(failed + others, call_format, example_tokens)


def tune(
    agent: Agent,
    cases: CaseSource,
    *,
    seconds: float = 600,
    tokens: int | None = None,
    seed: int = 0,
    progress: bool = True,
    cancel: threading.Event | None = None,
) -> Tuning:
    """Search for the best examples and call format. `agent` is not modified, and tools run in the sandbox.

    Args:
        cases: A file or a list, with at least 15 distinct cases.
        seconds: The time budget. The case in progress always finishes.
        tokens: The token budget for examples. None keeps the prompt's `example_tokens`.
        seed: Selects the held-out cases.
    """
    start_time = time.monotonic()
    loaded, original = load_cases(cases, agent.tools), agent.prompt.model_copy(deep=True)
    if not seconds > 0 or (tokens is not None and tokens < 0):
        raise InputError(f"seconds must be > 0 and tokens must be None or >= 0; got {seconds=}, {tokens=}.")
    training, validation, held_out = split_cases(Sandbox(agent.tools, agent.settings).validate_cases(loaded), seed)
    search = _PromptSearch(agent, progress, cancel or threading.Event())
    # The original runs first, since its duration gives the time to reserve for the candidate.
    before = search.evaluate_prompt(original, held_out, start_time + seconds / 3)
    reserved_seconds = 1.5 * (time.monotonic() - start_time)
    tokens = original.example_tokens if tokens is None else tokens
    candidate = search.find_candidate(training, validation, tokens, start_time + seconds - reserved_seconds)
    after = search.evaluate_prompt(candidate, [result.case for result in before.results], start_time + seconds)
    comparison = before.compare(after) if after.results else None
    cause = "it was cancelled" if search.cancel.is_set() else f"its time budget of {seconds:g} s was too small"
    stopped = cause if search.is_truncated else ""
    return Tuning(original, candidate, comparison, search.trials, time.monotonic() - start_time, stopped)
