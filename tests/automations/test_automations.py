import signal
import subprocess
import sys
import threading
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from hailo_lab.automations import (
    Automations,
    Daily,
    Interval,
    Trigger,
    VirtualClock,
    create_automation_tools,
    parse_schedule,
)
from hailo_lab.errors import InputError
from hailo_lab.registry import Registry, ValidatedCall
from hailo_lab.routing.conditions import Condition

START = datetime(2027, 1, 7, 14, 0, tzinfo=ZoneInfo("Europe/London"))
ON, OFF = [ValidatedCall("pump", {"on": True})], [ValidatedCall("pump", {"on": False})]


class FakeTools:
    """Records the actions. `read` returns `level`, and `handlers` replaces the behavior of a tool."""

    def __init__(self, clock=None, **options):
        self.level, self.read_count, self.actions, self.handlers, self.checked = 0, 0, [], {}, []
        self.clock = clock
        self.automations = Automations(
            self.run_call, lambda automation: self.check_automation(automation), clock, **options
        )

    def check_automation(self, automation):
        self.checked.append(automation)

    def run_call(self, name, arguments):
        if name == "read":
            self.read_count += 1
        else:
            self.actions.append(arguments.get("on", name))
        return {"ok": True, "result": self.handlers[name](**arguments) if name in self.handlers else self.level}

    def set_level(self, value):
        self.level = value
        self.automations.poll_triggers()

    def add_delayed(self, delay, calls=ON, text="pump later", **options):
        return self.automations.add(
            text, calls, parse_schedule(self.automations.clock.get_time(), delay=delay), **options
        )


def make_trigger(comparison="GREATER", value=0, name="read", **options):
    return Trigger(reading={"name": name}, condition=Condition(comparison=comparison, value=value), **options)


def wait_until(predicate):
    deadline = time.monotonic() + 10
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def virtual():
    tools = FakeTools(VirtualClock(START))
    yield tools
    tools.automations.close()


@pytest.fixture
def real():
    tools = FakeTools()
    yield tools
    tools.automations.close()


def test_delayed_duration_runs_both_calls_at_the_stated_times(virtual):
    automation = virtual.add_delayed("in 3 seconds", duration=4, end_calls=OFF)
    assert automation.describe() == (
        "At 14:00:03 on Thursday 7 January, run pump(on=true), "
        "then pump(on=false) after 4 seconds, at 14:00:07 on Thursday 7 January."
    )
    virtual.clock.advance(2.9)
    assert virtual.actions == []
    virtual.clock.advance(60)
    assert [firing.text for firing in virtual.automations.take_unreported_firings()] == [
        "14:00:03 Automation 1 fired: pump(on=true) returned 0",
        "14:00:07 Automation 1 ended: pump(on=false) returned 0",
    ]
    assert not virtual.automations.take_unreported_firings()
    assert len(virtual.automations) == 0


def test_repeating_schedules_fire_through_a_day(virtual):
    interval = virtual.automations.add("", [{"name": "tick"}], Interval(seconds=600))
    virtual.automations.add("", ON, Daily(hour=7), duration=30, end_calls=OFF)
    assert interval.next_time == START.replace(minute=10)
    virtual.clock.advance(86_400)
    assert [virtual.actions.count(action) for action in ("tick", True, False)] == [144, 1, 1]
    assert "2: Every day at 07:00, next at 07:00 on Saturday 9 January" in repr(virtual.automations)


def test_trigger_fires_only_on_each_transition(virtual):
    virtual.level = 1
    virtual.automations.add("", ON, make_trigger())
    virtual.automations.add("", [{"name": "once"}], make_trigger(is_repeating=False))
    virtual.clock.advance(10)
    assert virtual.actions == []
    virtual.read_count = 0
    for level in (0, 1, 2, 0, 1, 0):
        virtual.set_level(level)
    assert virtual.actions == [True, "once", True]
    assert (virtual.read_count, len(virtual.automations)) == (6, 1)


def test_failing_reader_is_logged_once_and_refused_at_creation(virtual):
    virtual.automations.add("", ON, make_trigger())
    for level in ("broken", "still broken", 1):
        virtual.set_level(level)
    assert [firing.kind for firing in virtual.automations.firings] == ["failure", "firing"]
    virtual.level = "broken"
    with pytest.raises(InputError, match="Cannot check"):
        virtual.automations.add("", ON, make_trigger())


@pytest.mark.parametrize("fixture_name", ["virtual", "real"])
def test_triggers_that_fire_each_other_stop(request, fixture_name):
    tools = request.getfixturevalue(fixture_name)
    tools.handlers["set"] = tools.set_level
    tools.automations.add("", [ValidatedCall("set", {"value": 0})], make_trigger())
    tools.automations.add("", [ValidatedCall("set", {"value": 1})], make_trigger("LESS", 1))
    tools.set_level(1)
    wait_until(lambda: any("triggered each other" in firing.text for firing in tools.automations.firings))
    assert len(tools.actions) < 100


def test_firing_again_restarts_the_duration(virtual):
    virtual.automations.add("", ON, make_trigger(), duration=10, end_calls=OFF)
    for _ in range(2):
        virtual.set_level(1)
        virtual.set_level(0)
        virtual.clock.advance(9)
    assert virtual.actions == [True, True]
    virtual.clock.advance(100)
    assert virtual.actions == [True, True, False]


@pytest.mark.parametrize("method", ["cancel_all", "close"])
def test_only_a_started_duration_is_ended_and_only_once(virtual, method):
    virtual.add_delayed("in 5 seconds", duration=10, end_calls=OFF)
    virtual.automations.add("", ON, duration=10, end_calls=OFF)
    getattr(virtual.automations, method)()
    assert virtual.actions == [True, False]
    virtual.automations.close()
    virtual.clock.advance(100)
    assert virtual.actions == [True, False]


def test_failure_stops_later_calls_but_no_end_call(virtual):
    virtual.handlers["broken"] = lambda: 1 / 0
    virtual.automations.add("", [{"name": "broken"}, *ON], duration=1, end_calls=[{"name": "broken"}, *OFF])
    virtual.clock.advance(1)
    assert virtual.actions == ["broken", "broken", False]
    assert [firing.ok for firing in virtual.automations.firings] == [False, False]


def test_tracked_start_is_ended_unless_it_is_withdrawn(virtual):
    with virtual.automations.track_start("", ON, duration=5, end_calls=OFF) as automation:
        virtual.automations.cancel(automation, run_end_calls=False)
    with pytest.raises(KeyboardInterrupt), virtual.automations.track_start("", ON, duration=5, end_calls=OFF):
        raise KeyboardInterrupt
    assert virtual.actions == [False]
    with virtual.automations.track_start("", ON, duration=5, end_calls=OFF) as automation:
        assert automation.end_time == START.replace(second=5)
    virtual.clock.advance(60)
    assert (virtual.actions, len(virtual.automations)) == ([False, False], 0)


def test_invalid_additions_change_nothing(virtual):
    virtual.automations.limit = 1
    with pytest.raises(InputError, match="together"):
        virtual.add_delayed("in 1 second", duration=5)
    with pytest.raises(InputError, match="already passed"):
        virtual.automations.add("", ON, parse_schedule(START.replace(hour=1), delay="in 1 second"))
    virtual.add_delayed("in 1 second")
    with pytest.raises(InputError, match="limit is 1 "):
        virtual.add_delayed("in 1 second")
    assert len(virtual.automations) == 1


def test_subscriber_sees_each_change(virtual):
    counts = []
    unsubscribe = virtual.automations.add_subscriber(lambda: counts.append(len(virtual.automations)))
    virtual.automations.cancel(virtual.add_delayed("in 1 second"))
    unsubscribe()
    virtual.add_delayed("in 1 second")
    assert counts == [1, 0]


@pytest.mark.parametrize("name", ["saved.yaml", "saved.json"])
def test_loading_never_fires_a_time_that_has_passed(virtual, tmp_path, name):
    virtual.add_delayed("in 1 minute")
    virtual.automations.add("é: #1", ON, Interval(seconds=1800), duration=30, end_calls=OFF)
    trigger = virtual.automations.add("", ON, make_trigger("EQUAL", True))
    virtual.automations.save(tmp_path / name)
    later = FakeTools(VirtualClock(START.replace(hour=16, minute=10)))
    loaded = later.automations.load(tmp_path / name)
    later.clock.advance(1)
    assert (loaded[0].text, loaded[0].next_time) == ("é: #1", START.replace(hour=16, minute=30))
    assert loaded[1].describe() == trigger.describe()
    assert (later.actions, len(later.checked)) == ([], 2)
    assert "time has passed" in later.automations.firings[0].text


def test_refused_entry_loads_nothing(virtual, tmp_path):
    virtual.add_delayed("in 1 minute")
    virtual.add_delayed("in 1 minute", OFF, text="refused")
    virtual.automations.save(tmp_path / "saved.yaml")

    def check_automation(automation):
        if automation.text == "refused":
            raise InputError("Not approved.")

    virtual.check_automation = check_automation
    with pytest.raises(InputError, match="Not approved"):
        virtual.automations.load(tmp_path / "saved.yaml")
    assert len(virtual.automations) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a file of automations"),
        ("version: 2\nautomations: []", "version 2"),
        ("version: 1\nautomations: [{calls: []}]", "automations.0.calls"),
        ("version: 1\nautomations: [{calls: [{name: a}], duration: 1, end_calls: [{name: b}]}]", "at once"),
    ],
)
def test_invalid_file_is_refused(virtual, tmp_path, text, message):
    (tmp_path / "saved.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        virtual.automations.load(tmp_path / "saved.yaml")


@pytest.fixture
def registry(virtual):
    registry = Registry()
    for tool in create_automation_tools(virtual.automations):
        registry.add(tool)
    virtual.add_delayed("in 1 hour", text="Start the pump in an hour")
    virtual.add_delayed("in 2 hours", [{"name": "set_fan"}], text="Ventilate in two hours")
    virtual.add_delayed("in 3 hours", OFF, text="Stop the pump in three hours")
    return registry


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [("", 3), ("2", 2), ("number one", 1), ("#2", 2), ("the fan one", 2), ("stop pump", 3)],
)
def test_cancel_tool_finds_one_automation(virtual, registry, name, expected_id):
    assert registry.call("cancel_automation", {"name": name})["result"].startswith(
        f"Cancelled automation {expected_id}:"
    )
    assert {automation.id for automation in virtual.automations} == {1, 2, 3} - {expected_id}


@pytest.mark.parametrize("name", ["the pump", "heater", "9", "the first one", "水"])
def test_cancel_tool_lists_the_choices_unless_one_matches(virtual, registry, name):
    assert "1: At 15:00" in registry.call("cancel_automation", {"name": name})["error"]
    assert len(virtual.automations) == 3


def test_list_is_cut_and_cancel_all_counts(virtual, registry):
    for _ in range(22):
        virtual.add_delayed("in 1 hour")
    assert registry.call("list_automations")["result"].endswith("And 5 more.")
    assert registry.call("cancel_all_automations")["result"] == "Cancelled 25 automations."
    assert registry.call("list_automations")["result"] == "There are no pending automations."


def test_real_clock_starts_no_thread_until_needed():
    threads = set(threading.enumerate())
    tools = FakeTools()
    assert set(threading.enumerate()) <= threads
    tools.automations.add("", ON, Interval(seconds=0.1), duration=0.02, end_calls=OFF)
    tools.automations.add("", ON, make_trigger())
    wait_until(lambda: tools.actions.count(False) >= 2)
    tools.automations.close()
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert tools.actions[-1] is False


def test_real_clock_sees_short_presses_and_unannounced_changes(real):
    real.automations.add("", ON, make_trigger())
    for _ in range(5):
        real.set_level(1)
        real.set_level(0)
    wait_until(lambda: len(real.actions) == 5)
    real.level = 1
    wait_until(lambda: len(real.actions) == 6)


def test_blocked_calls_do_not_delay_an_ending(real):
    release = threading.Event()
    real.handlers["slow_read"] = lambda: 0
    real.automations.add("", ON, make_trigger(name="slow_read"))
    real.handlers["slow_read"] = real.handlers["blocked"] = lambda: not release.wait(30)
    real.automations.add("", [{"name": "blocked"}], duration=60, end_calls=OFF)
    wait_until(lambda: {"blocked", "slow_read"} <= set(real.actions))
    real.automations.cancel_all()
    wait_until(lambda: False in real.actions)
    release.set()
    wait_until(lambda: any("effect may remain" in firing.text for firing in real.automations.firings))
    real.automations.close()
    assert real.actions.count(False) == 1


SCRIPT = """
import signal, sys, time
from hailo_lab.automations import Automations
from hailo_lab.registry import Registry, tool

signal.signal(signal.SIGINT, signal.default_int_handler)
registry = Registry()
registry.add(tool(lambda: print("off", flush=True), name="stop"))
automations = Automations(registry.call, print)
with automations.track_start("", [{"name": "start"}], duration=60, end_calls=[{"name": "stop"}]):
    pass
if number := int(sys.argv[1]):
    signal.raise_signal(number)
    time.sleep(30)
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [0, signal.SIGINT, signal.SIGTERM])
def test_end_calls_run_when_the_process_ends(signal_number):
    process = subprocess.run([sys.executable, "-c", SCRIPT, str(int(signal_number))], capture_output=True, timeout=60)
    assert (process.stdout, process.returncode) == (b"off\n", -signal_number)
