"""The peer benchmark, with Ollama's loop on a fake server."""

import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from pathlib import Path

import pytest

from hailo_lab.evals import load_cases
from hailo_lab.settings import load_settings


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("peers")


class FixedCallHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        call = {"function": {"name": "servo", "arguments": {"mode": "right", "angle": "10"}}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"message": {"role": "assistant", "tool_calls": [call]}, "eval_count": 7}).encode())

    def log_message(self, *args):
        pass


@pytest.mark.slow
def test_a_peer_is_scored_on_the_same_bench(peers):
    cases = load_cases(
        [{"say": ["a", "b"], "start": {"servo": 5}, "expect": {"servo": 25}}, {"say": "c", "expect": {}}]
    )
    with HTTPServer(("127.0.0.1", 0), FixedCallHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = load_settings(base_url=f"http://127.0.0.1:{server.server_port}")
        try:
            report = peers.evaluate_peer("ollama", Path(sys.executable), settings, cases, 60)
        finally:
            server.shutdown()
    assert ([result.passed for result in report.results], report.false_moves, report.tokens) == ([True, False], 1, 14)


@pytest.mark.slow
def test_a_prefix_of_the_sample_is_stratified_by_kind(peers):
    cases = load_cases(peers.BENCHMARK_DIRECTORY / "cases" / "second.jsonl")
    order = peers.shuffle_stratified(cases, seed=0)
    assert order == peers.shuffle_stratified(cases, seed=0) != peers.shuffle_stratified(cases, seed=1)
    assert len(order) == len(cases)
    third = Counter(case.kind for case in order[: len(cases) // 3])
    assert all(abs(third[kind] - count / 3) < 2 for kind, count in Counter(case.kind for case in cases).items())
