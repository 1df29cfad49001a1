"""Measures start-up time, memory and latency with many tools and long chats.

python benchmarks/scale.py [start] [chat] [large]

Most commands run on the reranker alone, so each result includes how often the language model ran.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import psutil
from plain import add_distractors

from hailo_lab import Lab
from hailo_lab.settings import load_settings
from hailo_lab.testing import ScriptedModel

COMMANDS = ["make the lamp teal", "swing the arm to {}", "LED to {}%", "nudge the arm left {}", "lamp off please"]
FIRST_ANSWER_CODE = """
from hailo_lab import Lab
reply = Lab("embedded").ask("light on, and work out 6 times 7")
print(f"{len(reply.calls)} of 2 calls, {len(reply.trace.steps)} model passes")
"""


def measure_startup() -> None:
    """Time a new process to its first answer, first with empty context and embedding caches and then with them."""
    with tempfile.TemporaryDirectory() as cache_directory:
        Path(cache_directory, "models").symlink_to(load_settings().cache_dir / "models")
        environment = os.environ | {"HAILO_LAB_CACHE_DIR": cache_directory}
        for label in ("only the models cached", "cached", "cached"):
            start_time = time.perf_counter()
            counts = subprocess.check_output([sys.executable, "-c", FIRST_ANSWER_CODE], env=environment, text=True)
            print(f"Start to first answer, {label}: {time.perf_counter() - start_time:.1f} s ({counts.strip()})")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB")


def measure_long_chat() -> None:
    """Time the same commands as turn 2 of a chat, and as turns 181 to 220."""
    # The numbers vary, so that no sequence of turns repeats and hits the context cache.
    messages = (command.format(10 + index * 7 % 79) for index, command in enumerate(cycle(COMMANDS)))
    with Lab("embedded") as lab:
        early_replies = []
        for index in range(10):
            lab.reset()
            lab.ask(f"{next(messages)}, thanks {index}")
            early_replies.append(lab.ask(next(messages)))
        late_replies = [lab.ask(message) for message in islice(messages, 218)][-40:]
    for label, replies in [("Turn 2", early_replies), ("Turns 181-220", late_replies)]:
        seconds = [reply.seconds for reply in replies]
        model_turn_count = sum(bool(reply.trace.steps) for reply in replies)
        trim_count = sum(bool(reply.trace.dropped_turns) for reply in replies)
        print(
            f"{label}: median {median(seconds):.3f} s, slowest {max(seconds):.3f} s, "
            f"{model_turn_count} of {len(replies)} used the model, {trim_count} trimmed the history"
        )


def measure_large_registry() -> None:
    """Run 2,000 turns with 510 tools. The model is scripted, so the time and memory exclude the language model."""
    backend = ScriptedModel('servo("absolute", 25)')
    with Lab(backend) as lab:
        add_distractors(lab, 510)
        for turn_count in range(500, 2001, 500):
            seconds, pass_count = [], 0
            for index in range(500):
                seconds.append(lab.ask(f"swing the arm to {index % 90}").seconds)
                pass_count += len(backend.requests)
                backend.requests.clear()
            memory_mb = psutil.Process().memory_info().rss / 1e6
            print(
                f"{len(lab.tools)} tools, {turn_count} turns: {median(seconds) * 1000:.0f} ms, {memory_mb:.0f} MB, "
                f"{pass_count} model passes in the last 500",
                flush=True,
            )


if __name__ == "__main__":
    benchmarks = {"start": measure_startup, "chat": measure_long_chat, "large": measure_large_registry}
    for benchmark_name in sys.argv[1:] or benchmarks:
        benchmarks[benchmark_name]()
