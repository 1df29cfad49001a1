"""The pending automations of one conversation."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any
from weakref import WeakSet

from hailo_lab.automations.clocks import Clock, RealClock
from hailo_lab.automations.definition import (
    Automation,
    Firing,
    Interval,
    Once,
    RunCall,
    Schedule,
    Trigger,
    add_seconds,
    format_time,
)
from hailo_lab.automations.polling import NOTIFICATION_TIMEOUT, Poller, Watcher, evaluate_trigger
from hailo_lab.automations.runner import Runner
from hailo_lab.automations.storage import read_automations, write_automations
from hailo_lab.errors import InputError
from hailo_lab.events import Result
from hailo_lab.registry.results import make_failure
from hailo_lab.runtime import files, shutdown

MAX_FIRINGS = 1_000
MAX_LISTED = 20
CANCEL_TIMEOUT = 1
CLOSE_TIMEOUT = 60

log = logging.getLogger(__name__)


def format_automations(automations: Sequence[Automation]) -> str:
    """Return one line for each of the first `MAX_LISTED` automations, then the count of the rest."""
    lines = [repr(automation) for automation in automations[:MAX_LISTED]]
    if len(automations) > MAX_LISTED:
        lines.append(f"And {len(automations) - MAX_LISTED:,} more.")
    return "\n".join(lines) or "There are no pending automations."


class Automations:
    """The pending automations, available as `lab.automations`. Iteration yields snapshots, oldest first.

    Args:
        run_call: Validates and runs a call. It is called from several threads at once.
        check_automation: Raises if the calls of an automation from a file are invalid or not approved.
        clock: The default is a new `RealClock`.
        limit: The maximum number of pending automations.
    """

    def __init__(
        self,
        run_call: RunCall,
        check_automation: Callable[[Automation], object],
        clock: Clock | None = None,
        limit: int = 10_000,
    ) -> None:
        self.clock, self.limit = clock or RealClock(), limit
        self._unguarded_run_call, self._check_automation = run_call, check_automation
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._runners: dict[int, Runner] = {}
        self._removed_runners: WeakSet[Runner] = WeakSet()  # A running ending keeps its runner alive.
        self._pollers: dict[tuple[str, float], Poller] = {}
        self._firings: deque[Firing] = deque(maxlen=MAX_FIRINGS)
        self._unreported_firings: deque[Firing] = deque(maxlen=MAX_FIRINGS)
        self._subscribers: dict[object, Callable[[], object]] = {}
        self._cleanup: shutdown.Cleanup | None = None
        self._is_closed = False
        shutdown.install_signal_handlers()  # The first automation may be added outside the main thread.

    def add(
        self,
        text: str,
        calls: Iterable[Any],
        schedule: Schedule | None = None,
        *,
        duration: float | None = None,
        end_calls: Iterable[Any] = (),
    ) -> Automation:
        """Add an automation, or raise an InputError. The caller validates and approves the calls.

        Args:
            text: The user's request.
            calls: Objects or mappings with `name` and `arguments`.
            schedule: When `calls` run. None starts them now, in the background.
            duration: The seconds after which `end_calls` run.
        """
        data = {"text": text, "calls": calls, "schedule": schedule, "duration": duration, "end_calls": end_calls}
        return self._add_automations([files.validate_model(Automation, data, "Invalid automation")])[0]

    @contextmanager
    def track_start(
        self, text: str, calls: Iterable[Any], *, duration: float, end_calls: Iterable[Any]
    ) -> Iterator[Automation]:
        """Add an automation whose `calls` the `with` block runs. If the block raises, `end_calls` run at once."""
        data = {"text": text, "calls": calls, "duration": duration, "end_calls": end_calls}
        automation = files.validate_model(Automation, data, "Invalid automation")
        with self._lock:
            self._check_capacity(1)
            runner = self._create_runner(automation)
            runner.begin_calls()
        try:
            self._notify_subscribers()
            yield runner.automation
        except BaseException:
            runner.finish_calls()
            self._cancel_runners([runner], CANCEL_TIMEOUT)
            raise
        runner.finish_calls()

    def cancel(self, automation: int | Automation, *, run_end_calls: bool = True) -> Automation:
        """Cancel an automation and return it. If its duration is running, run its end calls now."""
        automation_id = automation.id if isinstance(automation, Automation) else automation
        if not (runner := self._runners.get(automation_id)):
            raise InputError(f"No pending automation has the id {automation_id!r}.\n{self!r}")
        return self._cancel_runners([runner], CANCEL_TIMEOUT, run_end_calls)[0]

    def cancel_all(self) -> list[Automation]:
        """Cancel every automation and return them. Wait at most one second for their end calls."""
        return self._cancel_runners(list(self._runners.copy().values()), CANCEL_TIMEOUT)

    def close(self) -> None:
        """Cancel every automation, wait for the end calls, and refuse new automations."""
        with self._lock:
            self._is_closed = True
            runners = [*self._runners.values(), *self._removed_runners]
        self._cancel_runners(runners, CLOSE_TIMEOUT)
        self.clock.close()
        if self._cleanup:
            self._cleanup.cancel()

    def save(self, path: str | Path) -> None:
        """Write the automations that can still fire to a YAML file. A duration that is running is not saved."""
        write_automations(
            Path(path),
            [
                runner.automation
                for runner in self._runners.copy().values()
                if runner.can_fire and runner.automation.schedule
            ],
        )

    def load(self, path: str | Path) -> list[Automation]:
        """Add all the automations of a file, or none. One whose only time has passed is logged and left out."""
        automations, expired = [], []
        for automation in read_automations(Path(path)):
            schedule = automation.schedule
            if isinstance(schedule, Once) and not schedule.compute_next_time(self.clock.get_time()):
                expired.append((automation, f"It was not loaded, because its time has passed: {automation.describe()}"))
            else:
                automations.append(automation)
        self._check_capacity(len(automations))
        for automation in automations:
            self._check_automation(automation)
        added = self._add_automations(automations)
        for automation, error in expired:
            numbered = automation.model_copy(update={"id": next(self._ids)})
            self._log_firing(Firing(self.clock.get_time(), numbered, "failure", error=error))
        return added

    def poll_triggers(self) -> None:
        """Announce that a reading may have changed. Return once the fast readings have been sampled."""
        events = [poller.request_poll() for poller in self._pollers.copy().values()]
        self._wait_for_events(filter(None, events), NOTIFICATION_TIMEOUT)

    @property
    def firings(self) -> list[Firing]:
        """The latest 1,000 firings, endings and failures, oldest first."""
        return list(self._firings.copy())

    def take_unreported_firings(self) -> list[Firing]:
        """Return the entries of `firings` that no earlier call returned."""
        with self._lock:
            return [self._unreported_firings.popleft() for _ in range(len(self._unreported_firings))]

    def add_subscriber(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call `callback()` after each change or firing, on any thread. Return a function that unsubscribes."""
        key = object()
        self._subscribers[key] = callback
        return lambda: self._subscribers.pop(key, None)

    def __len__(self) -> int:
        return len(self._runners)

    def __iter__(self) -> Iterator[Automation]:
        return iter([runner.automation for runner in self._runners.copy().values()])

    def __repr__(self) -> str:
        return format_automations(list(self))

    def _check_capacity(self, count: int) -> None:
        if self._is_closed:
            raise InputError("Cannot add an automation: the lab is closed.")
        if len(self) + count > self.limit:
            raise InputError(
                f"The limit is {self.limit:,} pending automations, and this would make {len(self) + count:,}. "
                "Cancel some first."
            )

    def _add_automations(self, automations: list[Automation]) -> list[Automation]:
        self._check_capacity(len(automations))
        initial_states = [self._read_initial_state(automation.schedule) for automation in automations]
        automations = [self._resolve_schedule(automation) for automation in automations]
        with self._lock:
            self._check_capacity(len(automations))
            runners = [self._create_runner(automation) for automation in automations]
            added = [runner.automation for runner in runners]
            for runner, is_met in zip(runners, initial_states, strict=True):
                runner.schedule_firing(runner.automation.next_time)
                if isinstance(trigger := runner.automation.schedule, Trigger):
                    key = (str(trigger.reading), trigger.poll_interval)
                    if key not in self._pollers:
                        self._pollers[key] = Poller(trigger, self._run_call, self.clock, self._pollers.__len__)
                    watcher = Watcher(trigger, is_met, runner.fire, runner.log_failure)
                    self._pollers[key].watchers[runner.automation.id] = watcher
        for runner in runners:
            if runner.automation.schedule is None:
                runner.fire()
        self._notify_subscribers()
        return added

    def _read_initial_state(self, schedule: Schedule | None) -> bool:
        if not isinstance(schedule, Trigger):
            return False
        return evaluate_trigger(schedule, self._run_call(schedule.reading.name, schedule.reading.arguments))

    def _resolve_schedule(self, automation: Automation) -> Automation:
        """Return `automation` with its first time, in the local time zone."""
        schedule, now = automation.schedule, self.clock.get_time()
        if schedule is None or isinstance(schedule, Trigger):
            return automation
        if isinstance(schedule, Interval) and not schedule.start:
            schedule = schedule.model_copy(update={"start": add_seconds(now, schedule.seconds)})
        next_time = schedule.compute_next_time(now)
        if isinstance(schedule, Once):
            if not next_time:
                raise InputError(f"{format_time(schedule.time)} has already passed. Give a later time.")
            schedule = Once(time=next_time)
        return automation.model_copy(update={"schedule": schedule, "next_time": next_time})

    def _create_runner(self, automation: Automation) -> Runner:
        # Cleanups run in reverse order, and the end calls need every tool that has been opened so far.
        previous_cleanup, self._cleanup = self._cleanup, shutdown.Cleanup(self.close)
        if previous_cleanup:
            previous_cleanup.cancel()
        automation = automation.model_copy(update={"id": next(self._ids)})
        runner = Runner(automation, self.clock, self._run_call, self._log_firing, self._finish_runner)
        self._runners[automation.id] = runner
        return runner

    def _cancel_runners(self, runners: list[Runner], timeout: float, run_end_calls: bool = True) -> list[Automation]:
        for runner in runners:
            runner.is_stopped = True
        automations = [runner.automation for runner in runners]
        for runner in runners:
            runner.start_ending(run_end_calls=run_end_calls)
        for runner in runners:
            runner.schedule_firing(None)
            self._remove_runner(runner)
        self._wait_for_events([runner.ending_finished for runner in runners], timeout)
        self._notify_subscribers()
        return automations

    def _finish_runner(self, runner: Runner) -> None:
        self._remove_runner(runner)
        self._notify_subscribers()

    def _remove_runner(self, runner: Runner) -> None:
        with self._lock:
            if not self._runners.pop(runner.automation.id, None):
                return
            self._removed_runners.add(runner)
            if isinstance(trigger := runner.automation.schedule, Trigger):
                key = (str(trigger.reading), trigger.poll_interval)
                del self._pollers[key].watchers[runner.automation.id]
                if not self._pollers[key].watchers:
                    self._pollers.pop(key).close()

    def _wait_for_events(self, events: Iterable[threading.Event], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for event in events:
            self.clock.wait_for_event(event, max(0, deadline - time.monotonic()))

    def _run_call(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            return self._unguarded_run_call(name, deepcopy(arguments))
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            return make_failure(str(error) or type(error).__name__)

    def _log_firing(self, firing: Firing) -> None:
        self._firings.append(firing)
        self._unreported_firings.append(firing)
        if firing.kind == "ending" and not firing.ok:  # At exit there is no view left to show it.
            log.warning("%s", firing.text)
        self._notify_subscribers()

    def _notify_subscribers(self) -> None:
        for callback in self._subscribers.copy().values():
            try:
                callback()
            except Exception:
                log.exception("An automations subscriber raised an exception")
