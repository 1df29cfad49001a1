"""The sources of time and concurrency: APScheduler and threads, or a deterministic substitute."""

import heapq
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Protocol

from hailo_lab.automations.definition import add_seconds
from hailo_lab.errors import InputError

Task = Callable[[], object]


class Clock(Protocol):
    """What `Automations` needs from a clock."""

    def get_time(self) -> datetime:
        """Return the current time in the local time zone."""

    def schedule_task(self, time: datetime, task: Task) -> Task:
        """Run `task` at `time`. Return a function that cancels it."""

    def start_task(self, task: Task) -> None:
        """Run `task` as soon as possible."""

    def wait_for_event(self, event: threading.Event, timeout: float) -> None:
        """Wait up to `timeout` seconds for another task to set `event`."""

    def close(self) -> None:
        """Release the clock's thread, if it has one."""


class RealClock:
    """The system clock. Each task has its own thread, so a slow task delays no other."""

    def __init__(self) -> None:
        self._scheduler: Any = None
        self._lock = threading.RLock()

    def get_time(self) -> datetime:
        from tzlocal import get_localzone

        return datetime.now(get_localzone())

    def schedule_task(self, time: datetime, task: Task) -> Task:
        from apscheduler.jobstores.base import JobLookupError
        from apscheduler.schedulers.background import BackgroundScheduler

        with self._lock:
            if self._scheduler is None:
                # The "debug" executor calls `start_task` inline. A thread pool would queue tasks behind slow ones.
                self._scheduler = BackgroundScheduler(timezone=UTC, executors={"default": {"type": "debug"}})
                self._scheduler.start()
            job = self._scheduler.add_job(
                self.start_task, "date", [task], run_date=time.astimezone(UTC), misfire_grace_time=None
            )

        def cancel_task() -> None:
            with suppress(JobLookupError):
                job.remove()

        return cancel_task

    def start_task(self, task: Task) -> None:
        threading.Thread(target=task, name="automation", daemon=True).start()

    def wait_for_event(self, event: threading.Event, timeout: float) -> None:
        event.wait(timeout)

    def close(self) -> None:
        scheduler, self._scheduler = self._scheduler, None
        if scheduler:
            # A signal handler may have interrupted a holder of the lock that `shutdown` waits for.
            self.start_task(scheduler.shutdown)


class VirtualClock:
    """A clock that moves only in `advance`, and runs every task on the caller's thread.

    Args:
        start: The initial time. The default is now. A naive time is in the local time zone.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self._time = start or RealClock().get_time()
        if self._time.tzinfo is None:
            self._time = self._time.replace(tzinfo=RealClock().get_time().tzinfo)
        self._queue: list[tuple[datetime, int]] = []
        self._tasks: dict[int, Task] = {}
        self._task_ids = itertools.count()
        self._is_running = False
        self.pollers: list[Task] = []

    def get_time(self) -> datetime:
        return self._time

    def advance(self, seconds: float) -> None:
        """Move forward by `seconds`. Run the tasks that fall due in order, and poll the triggers around each."""
        if not 0 <= seconds < 1e10:
            raise InputError(f"seconds must be >= 0 and < 1e10; got {seconds}.")
        end_time = add_seconds(self._time, seconds)
        self._run_tasks(end_time, should_poll=True)

    def schedule_task(self, time: datetime, task: Task) -> Task:
        task_id = next(self._task_ids)
        self._tasks[task_id] = task
        heapq.heappush(self._queue, (time.astimezone(UTC), task_id))
        return lambda: self._tasks.pop(task_id, None)

    def start_task(self, task: Task) -> None:
        self.schedule_task(self._time, task)
        if not self._is_running:
            self._run_tasks(self._time, should_poll=False)

    def wait_for_event(self, event: threading.Event, timeout: float) -> None:
        """Return at once: no other task can run meanwhile."""

    def close(self) -> None:
        """Do nothing: there is no thread."""

    def _run_tasks(self, end_time: datetime, should_poll: bool) -> None:
        self._is_running = True
        try:
            while True:
                # Tasks of the current instant finish first, so that a loop of polled triggers cannot stop time.
                self._run_due_tasks()
                for poll in list(self.pollers) if should_poll else ():
                    poll()
                self._run_due_tasks()
                if self._time.timestamp() >= end_time.timestamp():
                    return
                next_time = min([end_time.astimezone(UTC), *(time for time, _ in self._queue[:1])])
                self._time = next_time.astimezone(self._time.tzinfo)
        finally:
            self._is_running = False

    def _run_due_tasks(self) -> None:
        while self._queue and self._queue[0][0] <= self._time.astimezone(UTC):
            if task := self._tasks.pop(heapq.heappop(self._queue)[1], None):
                task()
