"""Poll the readings of triggers, and detect the transitions of their conditions."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar
from dataclasses import dataclass

from hailo_lab.automations.clocks import Clock, VirtualClock
from hailo_lab.automations.definition import DEFAULT_POLL_INTERVAL, RunCall, Trigger
from hailo_lab.errors import InputError
from hailo_lab.events import Result

NOTIFICATION_TIMEOUT = 0.25
SLOW_READ_SECONDS = 0.05
_INTERVAL_PER_READ_SECOND = 4
_INTERVAL_PER_POLLER = 0.003

chain_depth = ContextVar("chain_depth", default=0)
"""The number of automations in the chain of firings that led to the current call."""
_is_polling = ContextVar("is_polling", default=False)


def evaluate_trigger(trigger: Trigger, result: Result) -> bool:
    """Return whether `result` meets the condition. Raise InputError if the read failed or cannot be compared."""
    try:
        if not result["ok"]:
            raise InputError(result["error"])
        return trigger.condition.is_met(result["result"])
    except InputError as error:
        raise InputError(f"Cannot check whether {trigger.reading} {trigger.condition.describe()}: {error}") from None


@dataclass(eq=False)
class Watcher:
    """The state of one trigger. `on_transition` receives the chain depth."""

    trigger: Trigger
    is_met: bool
    on_transition: Callable[[int], object]
    on_failure: Callable[[str], object]
    is_failing: bool = False
    last_result: Result | None = None

    def process_result(self, result: Result) -> bool:
        """Update the state from `result`. Return whether the condition changed from false to true."""
        if result == self.last_result:
            return False
        self.last_result = result
        was_met, was_failing = self.is_met, self.is_failing
        try:
            self.is_met, self.is_failing = evaluate_trigger(self.trigger, result), False
        except InputError as error:
            self.is_failing = True
            if not was_failing:
                self.on_failure(str(error))
        return self.is_met and not was_met


class Poller:
    """Polls one reading for all of its `watchers`. On a real clock it has its own thread."""

    def __init__(self, trigger: Trigger, run_call: RunCall, clock: Clock, count_pollers: Callable[[], int]) -> None:
        self.watchers: dict[int, Watcher] = {}
        self._trigger, self._run_call, self._clock, self._count_pollers = trigger, run_call, clock, count_pollers
        self._requests: deque[tuple[threading.Event, int]] = deque()
        self._wakeup = threading.Event()
        self._read_durations = deque([0.0], maxlen=3)  # Their minimum ignores a single stall of the process.
        self._read_start: float | None = None
        self._is_closed = False
        if isinstance(clock, VirtualClock):
            clock.pollers.append(self._poll)
        else:
            clock.start_task(self._run_loop)

    def request_poll(self) -> threading.Event | None:
        """Poll now, unless the reader is slow. Return an event that is set after the poll, or None."""
        if _is_polling.get():  # A reader that announces a change would otherwise poll itself without end.
            return None
        if isinstance(self._clock, VirtualClock):
            self._poll(chain_depth.get())
            return None
        read_start = self._read_start
        is_stalled = read_start is not None and time.monotonic() - read_start > NOTIFICATION_TIMEOUT
        is_slow = min(self._read_durations) > SLOW_READ_SECONDS or self._trigger.poll_interval > DEFAULT_POLL_INTERVAL
        if is_stalled or is_slow:
            return None
        polled = threading.Event()
        self._requests.append((polled, chain_depth.get()))
        self._wakeup.set()
        return polled

    def close(self) -> None:
        self._is_closed = True
        self._wakeup.set()
        if isinstance(self._clock, VirtualClock):
            self._clock.pollers.remove(self._poll)

    def _run_loop(self) -> None:
        while not self._is_closed:
            read_interval = min(self._read_durations) * _INTERVAL_PER_READ_SECOND
            load_interval = self._count_pollers() * _INTERVAL_PER_POLLER
            self._wakeup.wait(max(self._trigger.poll_interval, read_interval, load_interval))
            self._wakeup.clear()
            requests = [self._requests.popleft() for _ in range(len(self._requests))]
            self._poll(max((depth for _, depth in requests), default=0))
            for polled, _ in requests:
                polled.set()

    def _poll(self, depth: int = 0) -> None:
        # A watcher that is added during the read has a newer initial state, so it must not receive this result.
        if not (watchers := self.watchers.copy()):
            return
        result = Context().run(self._read_value)
        depth = max([depth, *(request_depth for _, request_depth in self._requests.copy())])
        # Every watcher receives this result before any action can change the reading.
        for watcher in [each for each in watchers.values() if each.process_result(result)]:
            watcher.on_transition(depth)

    def _read_value(self) -> Result:
        _is_polling.set(True)
        self._read_start = start = time.monotonic()
        result = self._run_call(self._trigger.reading.name, self._trigger.reading.arguments)
        self._read_durations.append(time.monotonic() - start)
        self._read_start = None
        return result
