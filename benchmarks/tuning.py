"""Tunes the prompt on three tools with minimal descriptions and 60 cases: `python benchmarks/tuning.py`."""

from pathlib import Path

import typer

from hailo_lab import Lab

BENCHMARK_DIRECTORY = Path(__file__).parent


def main(model: str | None = None, seconds: int = 600, seed: int = 0) -> None:
    """Tune the prompt, and print the errors on the held-out cases before and after."""
    with Lab(model, tools=[BENCHMARK_DIRECTORY / "tuning_tools.py"], hardware="simulator") as lab:
        tuning = lab.tune(BENCHMARK_DIRECTORY / "cases" / "greenhouse.yaml", seconds=seconds, seed=seed)
    print(tuning)
    if tuning.held_out:
        before, after = tuning.held_out.before, tuning.held_out.after
        print(f"\nHeld-out errors: {len(before.failures)} -> {len(after.failures)} of {after.total}")


if __name__ == "__main__":
    typer.run(main)
