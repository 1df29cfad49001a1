"""Estimate the time of a plain-function command on a Hailo-10H, without a device.

    python benchmarks/hailo_estimate.py [CASES.jsonl] [--limit 100]

The `hailo` backend runs on the tests' fake device, which generates with the CPU model and counts prefill passes and
decode steps. The counts are multiplied by Hailo's published timings for Qwen2.5-1.5B-Instruct. The reranker's time is
measured on this CPU and multiplied by `--cpu-factor`. Loading a saved prefix has no published time, and counts as 0.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Annotated, Any

import pytest
import typer
from plain import DEFAULT_SETS, CaseSet

from hailo_lab import Lab
from hailo_lab.backends.convert import fetch_default_gguf
from hailo_lab.settings import load_settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fake_hailo_platform import PASS_SECONDS, STEP_SECONDS, install_fake_platform
from fake_models import CpuTokenModel


def measure_commands(lab: Lab, board: Any, case_set: CaseSet) -> list[tuple[float, float, bool]]:
    """Return the CPU seconds, the estimated device seconds and the correctness of each command's last turn."""
    lab.agent.warm()
    measurements = []
    for case in (case for case in case_set.cases if case["calls"]):
        lab.reset()
        for text in case["say"]:
            pass_count, step_count = board.pass_count, board.step_count
            reply = lab.ask(text)
        seconds = (board.pass_count - pass_count) * PASS_SECONDS + (board.step_count - step_count) * STEP_SECONDS
        measurements.append((reply.trace.seconds["route"], seconds, case_set.score_calls(case, reply.calls)[0]))
    return measurements


def main(
    path: Annotated[Path, typer.Argument()] = DEFAULT_SETS[1],
    limit: Annotated[int | None, typer.Option(min=4, help="The size of a seeded sample.")] = None,
    cpu_factor: Annotated[float, typer.Option(help="How many times slower the Pi's CPU is assumed to be.")] = 3,
    version: Annotated[str, typer.Option(help="The HailoRT version to simulate.")] = "5.1.1",
) -> None:
    """Print the estimate for the commands of one set."""
    case_set = CaseSet.load(path, limit)
    with (
        tempfile.TemporaryDirectory() as directory,
        pytest.MonkeyPatch.context() as monkeypatch,
        closing(CpuTokenModel(fetch_default_gguf(load_settings()))) as cpu_model,
    ):
        board = install_fake_platform(monkeypatch, Path(directory), version, model=cpu_model)
        with Lab("hailo", case_set.tools, hardware="simulator", config={"cache_dir": directory}) as lab:
            measurements = measure_commands(lab, board, case_set)
    totals = [cpu_seconds * cpu_factor + device_seconds for cpu_seconds, device_seconds, _ in measurements]
    device_times = [device_seconds for _, device_seconds, _ in measurements if device_seconds]
    print(f"{len(totals)} commands, {fmean(is_correct for *_, is_correct in measurements):.1%} correct")
    print(f"Median {median(totals):.2f} s, mean {fmean(totals):.2f} s, p90 {quantiles(totals, n=10)[-1]:.2f} s")
    print(f"{len(device_times)} used the Hailo, for a median of {median(device_times or [0]):.2f} s")


if __name__ == "__main__":
    typer.run(main)
