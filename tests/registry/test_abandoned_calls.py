"""Calls that time out, are cancelled, or are still running when the process ends."""

import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest
from polling import wait_until

from hailo_lab import Led, Servo, tool
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry


@pytest.fixture
def registry():
    registry = Registry(Bench.simulated())
    yield registry
    registry.close()


def call_with_timeout(registry, function):
    return registry.call(registry.add(tool(function, timeout=0.15)).name)["error"]


def test_statements_after_a_sleep_still_run_and_give_a_late_result(registry):
    valve, release = [], threading.Event()

    def irrigate():
        valve.append("open")
        release.wait(10)
        valve.append("closed")
        return "2 litres"

    turn_copy, other_conversation = registry.copy(only=[]), registry.copy(bench=Bench.simulated())
    error = call_with_timeout(turn_copy, irrigate)
    assert error == "irrigate timed out after 0.15 s, so the call was cut short. It may still take effect."
    assert registry.take_late_results() == []
    release.set()
    (late_call,) = wait_until(registry.take_late_results)
    assert (valve, late_call.name, late_call.result) == (
        ["open", "closed"],
        "irrigate",
        {"ok": True, "result": "2 litres"},
    )
    assert registry.take_late_results() == other_conversation.take_late_results() == []


def test_a_loop_followed_by_cleanup_runs_to_completion(registry):
    valve = []

    def irrigate():
        for _ in range(8):
            time.sleep(0.05)
        valve.append("closed")

    call_with_timeout(registry, irrigate)
    registry.close()
    assert valve == ["closed"]


def test_a_loop_is_interrupted_between_iterations(registry):
    valve, threads = [], []

    def pulse():
        threads.append(threading.current_thread())
        for _ in range(1000):
            valve.append("open")
            time.sleep(0.1)
            valve.append("closed")

    call_with_timeout(registry, pulse)
    threads[0].join(10)
    assert (threads[0].is_alive(), valve[-1], registry.take_late_results()) == (False, "closed", [])


def test_a_loop_on_one_line_is_interrupted_and_its_finally_runs(registry):
    stopped = threading.Event()

    def spin():
        try:
            while True: pass  # noqa: E701  # fmt: skip
        finally:
            stopped.set()

    call_with_timeout(registry, spin)
    assert stopped.wait(10)


def test_a_finally_clause_is_never_interrupted(registry):
    speeds = []

    def run_fan():
        try:
            speeds.append(4)
        finally:
            for speed in (3, 2, 1, 0):
                time.sleep(0.1)
                speeds.append(speed)

    call_with_timeout(registry, run_fan)
    registry.close()
    assert speeds == [4, 3, 2, 1, 0]


def test_an_async_tool_is_cancelled_into_its_finally(registry):
    stopped = threading.Event()

    async def heat():
        try:
            await asyncio.sleep(600)
        finally:
            stopped.set()

    call_with_timeout(registry, heat)
    assert stopped.wait(10)


@pytest.mark.parametrize("was_on", [False, True])
def test_cancelling_switches_off_only_an_led_that_the_call_switched_on(registry, was_on):
    cancel, release = threading.Event(), threading.Event()

    def flash(led: Led):
        led.set(on=True, color="blue")
        cancel.set()
        release.wait(10)

    registry.bench.led.set(on=was_on)
    error = registry.run_call(registry.validate_call(registry.add(flash).name), cancel)["error"]
    release.set()
    assert "was stopped, so the call was cut short" in error
    assert (registry.bench.led.on, "LED, which it had switched on, was switched off" in error) == (was_on, not was_on)


def test_the_bench_refuses_an_abandoned_call_without_skipping_its_cleanup(registry):
    release, bench, valve = threading.Event(), registry.bench, []

    def wave(servo: Servo):
        release.wait(10)
        servo.move_to(50)
        bench.led.set(on=True)
        valve.append("closed")

    call_with_timeout(registry, wave)
    release.set()
    (late_call,) = wait_until(registry.take_late_results)
    assert (bench.servo.angle, bench.led.on, valve) == (0, False, ["closed"])
    assert late_call.result == {"ok": False, "error": "wave finished late, so the LED and the servo refused it."}
    assert bench.servo.move_to(20) == 20


def test_a_call_that_is_already_cancelled_does_not_start(registry):
    cancel, calls = threading.Event(), []
    cancel.set()
    registry.add(tool(lambda: calls.append(1), name="ring"))
    assert "did not run" in registry.run_call(registry.validate_call("ring"), cancel)["error"]
    assert calls == []


HEATER_SOURCE = """
import sys, time
from hailo_lab import tool

def cleanup_tool():
    print("cleanup", file=sys.stderr)

@tool(timeout={timeout})
def heat():
    try:
        print("on", file=sys.stderr, flush=True)
        time.sleep(1)
    finally:
        print("off", file=sys.stderr)

@tool(timeout={timeout})
def hang():
    print("on", file=sys.stderr, flush=True)
    time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stop_signal", "expected"),
    [
        ("heat", None, ["off", "cleanup"]),
        ("heat", signal.SIGINT, ["off", "cleanup"]),
        ("heat", signal.SIGTERM, ["off", "cleanup"]),
        ("hang", None, ["cleanup"]),
    ],
)
def test_the_command_exits_only_after_finally_and_cleans_up_once(tmp_path, name, stop_signal, expected):
    (tmp_path / "heater.py").write_text(HEATER_SOURCE.format(timeout=30 if stop_signal else 0.1))
    program = "import signal; signal.signal(2, signal.default_int_handler); from hailo_lab.apps.cli import main; main()"
    command = [sys.executable, "-c", program, "tools", "call", name, "--tool", "heater.py"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "on\n"
        if stop_signal:
            process.send_signal(stop_signal)
        assert process.wait(20) != 0
        lines = process.stderr.read().splitlines()
    assert [line for line in lines if line in ("off", "cleanup")] == expected
    assert any("finished late" in line for line in lines) == (name == "heat" and not stop_signal)
