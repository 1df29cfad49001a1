"""Compares the throughput of 20 concurrent visitors, with five commands each, to that of sequential visitors.

Run: python benchmarks/visitors.py [--visitors 20] [--alone 4]

Each visitor makes the page's own requests, and checks the bench SVG and the chat that it receives after every command.
These commands normally run from the reranker alone. Set HAILO_LAB_MODEL_ONLY=1 to measure the language model's queue.
"""

import argparse
import json
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from app_process import run_app

COLORS = ["red", "green", "blue", "yellow", "orange", "purple", "pink", "cyan", "magenta", "teal", "gold"]
TARGET_RATE_RATIO = 0.7


def build_script(number: int) -> list[tuple[str, str]]:
    """Return five commands with values unique to visitor `number`, each with the expected bench label."""
    first, second = COLORS[number % len(COLORS)], COLORS[(number + 4) % len(COLORS)]
    angle, level = 11 + number, 21 + number
    return [
        (f"Make the light {first}", f"LED {first} at 100%; servo at 0°"),
        (f"Move the servo to {angle} degrees", f"LED {first} at 100%; servo at {angle}°"),
        (f"Set the LED brightness to {level}%", f"LED {first} at {level}%; servo at {angle}°"),
        (f"Change the LED to {second}", f"LED {second} at {level}%; servo at {angle}°"),
        (f"Point the servo at -{level} degrees", f"LED {second} at {level}%; servo at -{level}°"),
    ]


def run_session(url: str, number: int) -> tuple[list[float], list[int], list[str]]:
    """Return the seconds of each command, the uncached prompt tokens of each model pass, and the errors."""
    key, seconds, errors = f"visitor{number}", [], []
    page: dict[str, Any] = {}
    with requests.Session() as browser:

        def trigger_event(event: str, *data: str) -> None:
            browser.post(f"{url}/gradio_api/run/{event}", json={"data": data, "session_hash": key}).raise_for_status()

        trigger_event("open_session", "")
        with requests.get(f"{url}/live/{key}", stream=True, timeout=600) as stream:
            changes = (json.loads(line[5:]) for line in stream.iter_lines(None) if line.startswith(b"data:"))
            for count, (command, expected_label) in enumerate(build_script(number), 1):
                start = time.perf_counter()
                trigger_event("send", command)
                while len(page.get("turns", [])) < count or page["busy"]:
                    page |= next(changes)
                seconds.append(time.perf_counter() - start)
                shown_messages = [re.findall(r'class="said">(.*?)<', page[turn])[0] for turn in page["turns"]]
                bench_label = re.findall(r'aria-label="(.*?)"', page["bench"])[0]
                if shown_messages != [sent for sent, _ in build_script(number)[:count]]:
                    errors.append(f"{key} sees the chat {shown_messages}")
                if bench_label != expected_label or 'role="alert"' in page[page["turns"][-1]]:
                    errors.append(f"{key}, after {command!r}: {bench_label}")
        browser.post(f"{url}/live/{key}/leave")
    passes = re.findall(r"(\d+) tokens, (\d+) of them cached", "".join(page[turn] for turn in page["turns"]))
    return seconds, [int(tokens) - int(cached) for tokens, cached in passes], errors


def measure_throughput(url: str, numbers: range, concurrency: int) -> tuple[float, list[str]]:
    """Run the sessions, print one line, and return the commands per second and the errors."""
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as pool:
        results = list(pool.map(lambda number: run_session(url, number), numbers))
    seconds = [duration for times, _, _ in results for duration in times]
    errors = [error for _, _, session_errors in results for error in session_errors]
    rate = len(seconds) / (time.perf_counter() - start)
    uncached_counts = [count for _, counts, _ in results for count in counts]
    print(
        f"{concurrency:>2} at once: {len(seconds)} commands, {rate:.2f} a second, "
        f"median wait {statistics.median(seconds):.2f} s, "
        f"{len(uncached_counts)} model passes that read {sum(uncached_counts)} prompt tokens"
    )
    return rate, errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=20, help="the number of concurrent visitors")
    parser.add_argument("--alone", type=int, default=4, help="the number of sequential visitors, for the baseline")
    options = parser.parse_args()
    session_count = options.visitors + options.alone
    with run_app() as url:
        run_session(url, session_count)  # Waits for the model.
        sequential_rate, errors = measure_throughput(url, range(options.visitors, session_count), 1)
        concurrent_rate, concurrent_errors = measure_throughput(url, range(options.visitors), options.visitors)
    print(f"{concurrent_rate / sequential_rate:.0%} of the single-visitor rate (target {TARGET_RATE_RATIO:.0%})")
    print(
        f"{len(errors + concurrent_errors)} errors: wrong bench states or messages from another session",
        *errors,
        *concurrent_errors,
        sep="\n",
    )
    sys.exit(bool(errors + concurrent_errors) or concurrent_rate / sequential_rate < TARGET_RATE_RATIO)


if __name__ == "__main__":
    main()
