"""Run one automation: its timers, its calls, and exactly one ending for each start."""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from datetime import datetime
from functools import partial

from hailo_lab.automations.clocks import Clock, Task
from hailo_lab.automations.definition import (
    Automation,
    Daily,
    Firing,
    Interval,
    RunCall,
    Trigger,
    add_seconds,
    format_time,
)
from hailo_lab.automations.polling import chain_depth
from hailo_lab.events import Call

MAX_CHAIN_DEPTH = 10
MAX_LATENESS = 60
MAX_QUEUED_FIRINGS = 10
RUNNING_CALL_TIMEOUT = 0.5
"""The seconds that an ending waits for a running call, which could otherwise take effect after it."""


class Runner:
    """The mutable state of `automation`. No lock is held during a call.

    Attributes:
        is_stopped: Set on cancellation. No further call starts, except the end calls.
        ending_finished: Clear while the end calls run.
    """

    def __init__(
        self,
        automation: Automation,
        clock: Clock,
        run_call: RunCall,
        log_firing: Callable[[Firing], None],
        on_finished: Callable[["Runner"], None],
    ) -> None:
        self.automation, self.is_stopped = automation, False
        self._clock, self._run_call, self._log_firing, self._on_finished = clock, run_call, log_firing, on_finished
        self._lock = threading.RLock()
        self._queued_depths: deque[int] = deque(maxlen=MAX_QUEUED_FIRINGS)
        self._is_firing = self._is_ending_early = False
        self.can_fire = True
        self._timers: dict[str, Task] = {}
        self._calls_finished, self.ending_finished = threading.Event(), threading.Event()
        self._calls_finished.set()
        self.ending_finished.set()

    def schedule_firing(self, time: datetime | None) -> None:
        """Set the timer of the next firing, or remove it if `time` is None."""
        self._set_timer("next_time", time, self._handle_due_time)

    def fire(self, depth: int = 0) -> None:
        """Run the calls in another task, after any earlier firing of this automation."""
        if depth >= MAX_CHAIN_DEPTH:
            self.log_failure(f"It was skipped, because {depth} automations in a row triggered each other.")
            return
        with self._lock:
            if not self.can_fire:
                return
            schedule = self.automation.schedule
            self.can_fire = schedule.is_repeating if isinstance(schedule, Trigger) else bool(self.automation.next_time)
            self._queued_depths.append(depth)
            was_firing, self._is_firing = self._is_firing, True
        if not was_firing:
            self._clock.start_task(partial(Context().run, self._run_queued_firings))

    def begin_calls(self) -> None:
        """Record that the calls start now, and start or restart the duration."""
        self._calls_finished.clear()
        if self.automation.schedule is None:
            self.can_fire = False
        if duration := self.automation.duration:
            self._set_timer("end_time", add_seconds(self._clock.get_time(), duration), self.start_ending)

    def finish_calls(self) -> None:
        """Record that the calls have returned."""
        self._calls_finished.set()
        if self._is_ending_early:
            self.log_failure("A call returned after the end calls had started, so its effect may remain.")
        self._is_ending_early = False
        if self.is_stopped:  # The cancellation may have come just before `begin_calls`.
            self.start_ending()

    def start_ending(self, due_time: datetime | None = None, run_end_calls: bool = True) -> None:
        """Run the end calls in another task if a duration is running. A `due_time` must be its current end."""
        with self._lock:
            end_time = self.automation.end_time
            if end_time is None or (due_time and due_time is not end_time):
                return
            if run_end_calls:
                self.ending_finished.clear()
            self._set_timer("end_time", None, self.start_ending)
        if run_end_calls:
            self._clock.start_task(partial(Context().run, self._run_end_calls))

    def log_failure(self, error: str) -> None:
        self._log_firing(Firing(self._clock.get_time(), self.automation, "failure", error=error))

    def _set_timer(self, field: str, time: datetime | None, callback: Callable[[datetime], None]) -> None:
        with self._lock:
            self.automation = self.automation.model_copy(update={field: time})
            if cancel_timer := self._timers.pop(field, None):
                cancel_timer()
            if time and not self.is_stopped:
                self._timers[field] = self._clock.schedule_task(time, partial(callback, time))

    def _handle_due_time(self, due_time: datetime) -> None:
        if self.is_stopped:
            return
        schedule, now = self.automation.schedule, self._clock.get_time()
        self.schedule_firing(schedule.compute_next_time(now) if isinstance(schedule, Interval | Daily) else None)
        if now.timestamp() - due_time.timestamp() > MAX_LATENESS:
            self.can_fire = bool(self.automation.next_time)
            self.log_failure(f"It was skipped, because {format_time(due_time)} passed while the process was paused.")
            self._check_finished()
        elif not self._is_firing:
            self.fire()

    def _run_queued_firings(self) -> None:
        while True:
            self._clock.wait_for_event(self.ending_finished, 1)
            with self._lock:
                if self.is_stopped or not self._queued_depths:
                    self._is_firing = False
                    break
                if not self.ending_finished.is_set():
                    continue
                chain_depth.set(self._queued_depths.popleft() + 1)
                self.begin_calls()
            self._run_calls()
        self._check_finished()

    def _run_calls(self) -> None:
        time, calls = self._clock.get_time(), list[Call]()
        for call in self.automation.calls:
            calls.append(Call(call.name, call.arguments, self._run_call(call.name, call.arguments)))
            has_ended = self.automation.duration and not self.automation.end_time
            if self.is_stopped or has_ended or not calls[-1].result["ok"]:
                break
        self.finish_calls()
        self._log_firing(Firing(time, self.automation, "firing", tuple(calls)))

    def _run_end_calls(self) -> None:
        try:
            self._clock.wait_for_event(self._calls_finished, RUNNING_CALL_TIMEOUT)
            self._is_ending_early = not self._calls_finished.is_set()
            time, end_calls = self._clock.get_time(), self.automation.end_calls
            calls = tuple(
                Call(call.name, call.arguments, self._run_call(call.name, call.arguments)) for call in end_calls
            )
            self._log_firing(Firing(time, self.automation, "ending", calls))
        finally:
            self.ending_finished.set()
        self._check_finished()

    def _check_finished(self) -> None:
        with self._lock:
            is_active = self.can_fire or self._is_firing or self.automation.end_time
        if not is_active and self.ending_finished.is_set():
            self._on_finished(self)
