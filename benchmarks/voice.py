"""Compares the accuracy and latency of spoken commands, in two voices, with the same commands typed.

Run: python benchmarks/voice.py [--model NAME]

Latency is measured from the end of the recording, as with push to talk, to the turn's last call.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from hailo_lab import Lab, voice
from hailo_lab.evals import Case, load_cases
from hailo_lab.evals.outcomes import find_bench_mismatches
from hailo_lab.events import Call
from hailo_lab.hardware import Bench

CASES_PATH = Path(__file__).parent / "cases" / "spoken.yaml"
VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")
MIN_ACCURACY, MAX_SLOWDOWN = 0.85, 3


@dataclass(frozen=True)
class Outcome:
    """The result of one case. `seconds` is None if no tool was called."""

    text: str
    mismatches: list[str]
    seconds: float | None


def run_case(lab: Lab, case: Case, voice_name: str | None) -> Outcome:
    """Run `case` in a new conversation on a new simulated bench: spoken in `voice_name`, or typed if it is None."""
    bench = Bench.simulated()
    bench.restore_state(case.start.model_dump(exclude_none=True))
    agent, initial_state, text, seconds = lab.agent.fork_conversation(bench=bench), bench.state(), case.say[0], None
    audio = voice.synthesize_speech(text, lab.settings.model_copy(update={"voice": voice_name})) if voice_name else None
    start = time.perf_counter()
    if audio:
        text = lab.listen(audio)
    for event in agent.stream(text) if text else ():
        if isinstance(event, Call):
            seconds = time.perf_counter() - start
    assert case.expect
    return Outcome(text, list(find_bench_mismatches(case.expect, initial_state, bench.state())), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    cases, accuracies, medians = load_cases(CASES_PATH), [], []
    for voice_name in (None, *VOICES):
        # The model is reloaded, so that a spoken command never hits the cache entry of its typed version.
        with Lab(parser.parse_args().model) as lab:
            lab.agent.warm()
            run_case(lab, cases[-1], voice_name)
            outcomes = [run_case(lab, case, voice_name) for case in cases]
        correct_count = sum(not outcome.mismatches for outcome in outcomes)
        accuracies.append(correct_count / len(cases))
        medians.append(statistics.median(outcome.seconds for outcome in outcomes if outcome.seconds))
        print(f"{voice_name or 'typed'}: {correct_count} of {len(cases)} correct, median latency {medians[-1]:.2f} s")
        for case, outcome in zip(cases, outcomes, strict=True):
            if outcome.mismatches:
                print(f"  {case.say[0]!r} as {outcome.text!r}: {'; '.join(outcome.mismatches)}")
    accuracy, slowdown = statistics.mean(accuracies[1:]), max(medians[1:]) / medians[0]
    print(f"Spoken accuracy: {accuracy:.0%} (target {MIN_ACCURACY:.0%})")
    print(f"Spoken latency: {slowdown:.1f}x typed (target {MAX_SLOWDOWN}x)")
    sys.exit(accuracy < MIN_ACCURACY or slowdown > MAX_SLOWDOWN)


if __name__ == "__main__":
    main()
