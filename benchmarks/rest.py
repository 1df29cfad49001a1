"""Times a direct tool call in Python and over REST, idle and while a chat generates, and the registry at scale.

Run: python benchmarks/rest.py
"""

import statistics
import threading
import time
from collections.abc import Callable

import requests
from app_process import run_app

from hailo_lab import Tool
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry, open_registry
from hailo_lab.settings import Settings

SERVO_ARGUMENTS = {"mode": "absolute", "angle": 40}
STORY_REQUEST = {"message": "Tell me a long story about a lighthouse keeper."}


def print_latency(label: str, action: Callable[[], object], repeat_count: int = 300) -> None:
    latencies_ms = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        action()
        latencies_ms.append((time.perf_counter() - start) * 1000)
    median, p95 = statistics.median(latencies_ms), statistics.quantiles(latencies_ms, n=20)[-1]
    print(f"{label:<34}median {median:7.2f} ms   p95 {p95:7.2f} ms")


def build_large_registry() -> Registry:
    registry = Registry()
    for number in range(500):
        properties = {"level": {"type": "integer", "maximum": 9}, "key": {"system": True, "default": f"k{number:030}"}}
        registry.add(Tool(f"tool_{number}", "Set a level.", {"properties": properties}, lambda _: "done"))
    return registry


def measure_rest(url: str) -> None:
    session, generating, done = requests.Session(), threading.Event(), threading.Event()

    def call_servo() -> None:
        session.post(f"{url}/api/tools/call", json={"name": "servo", "arguments": SERVO_ARGUMENTS}).raise_for_status()

    def stream_chats() -> None:
        while not done.is_set():
            with requests.post(f"{url}/api/chat", json={**STORY_REQUEST, "stream": True}, stream=True) as response:
                for line in response.iter_lines(None):
                    if line == b"event: text":
                        generating.set()
                    if done.is_set():
                        return

    response = requests.post(f"{url}/api/chat", json=STORY_REQUEST)  # Waits until the model has loaded.
    response.raise_for_status()
    if not response.json()["generated_tokens"]:  # A declined request also sends text events, but generates nothing.
        raise RuntimeError(
            f"STORY_REQUEST did not reach the language model. The reply was {response.json()['text']!r}."
        )
    print_latency("REST", call_servo)
    threading.Thread(target=stream_chats, daemon=True).start()
    if not generating.wait(120):
        raise RuntimeError("STORY_REQUEST streamed no text event within 120 s.")
    print_latency("REST while a chat generates", call_servo)
    done.set()


def main() -> None:
    print_latency("500 tools: define and add", build_large_registry, 5)
    large_registry = build_large_registry()
    print_latency("500 tools: copy", large_registry.copy)
    print_latency("500 tools: every schema", lambda: [tool.schema for tool in large_registry])
    print_latency("500 tools: call", lambda: large_registry.call("tool_499", {"level": "3"}))
    tools = open_registry(None, Bench.simulated(), Settings())
    print_latency("Python", lambda: tools.call("servo", SERVO_ARGUMENTS))
    with run_app() as url:
        measure_rest(url)


if __name__ == "__main__":
    main()
