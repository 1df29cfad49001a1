"""Execution of a tool call on its own thread, so that an exception or a hang cannot end the session."""

import contextvars
import inspect
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import FrameType
from typing import Any

from hailo_lab.errors import LabError
from hailo_lab.events import Result
from hailo_lab.registry.definition import Tool
from hailo_lab.registry.interruption import CallInterrupted, find_remaining_work, interrupt_loops, list_tool_frames
from hailo_lab.registry.masking import sanitize_value
from hailo_lab.registry.results import convert_result, make_failure
from hailo_lab.runtime.call_scope import CallScope, current_scope
from hailo_lab.runtime.shutdown import Cleanup

CLEANUP_TIMEOUT = 60
_POLL_INTERVAL = 0.02

log = logging.getLogger(__name__)


class Execution:
    """One call of `tool`. If it finishes after it was abandoned, its result is passed to `on_late_result`."""

    def __init__(
        self,
        tool: Tool,
        arguments: dict[str, Any],
        secrets: frozenset[str],
        on_late_result: Callable[[Result], None],
        is_stopped: Callable[[], bool],
    ) -> None:
        self._tool, self._arguments, self._secrets = tool, arguments, secrets
        self._on_late_result = on_late_result
        self._scope = CallScope(is_stopped)
        self._lock = threading.RLock()  # Makes finishing and abandoning mutually exclusive.
        self._finished = threading.Event()
        self._outcome: Result | KeyboardInterrupt | None = None
        self._coroutine: Any = None
        # The copied context sends a tool's prints to the notebook cell that called it.
        context = contextvars.copy_context()
        self._thread = threading.Thread(target=context.run, args=[self._run_thread], name=tool.name, daemon=True)

    def run_tool(self, timeout: float, cancel: threading.Event | None) -> Result:
        """Start the call and return its result, or a failure on `cancel` or after `timeout` seconds. Ctrl-C raises."""
        name, deadline = self._tool.name, time.monotonic() + timeout
        if self._scope.is_stopped() or (cancel is not None and cancel.is_set()):
            return make_failure(f"{name} was cancelled before it started, so it did not run.")
        self._cleanup = Cleanup(self.close)
        cause = "was stopped"
        try:
            self._thread.start()
            while not self._finished.wait(_POLL_INTERVAL) and not (cancel is not None and cancel.is_set()):
                if self._scope.is_stopped():
                    cause = "was cancelled by an emergency stop"
                    break
                if time.monotonic() > deadline:
                    cause = f"timed out after {timeout:g} s"
                    break
        finally:
            rollback_notes = self._abandon()
        if isinstance(self._outcome, KeyboardInterrupt):
            raise self._outcome
        if self._scope.is_abandoned:
            notice = f"{name} {cause}, so the call was cut short. It may still take effect."
            return make_failure(" ".join([notice, *rollback_notes]))
        return self._outcome or make_failure(f"{name} raised an error that cannot be shown.")

    def close(self) -> None:
        """Abandon the call. Wait for a pending `finally` clause, and up to `CLEANUP_TIMEOUT` s for other statements."""
        self._abandon()
        deadline, is_announced = time.monotonic() + CLEANUP_TIMEOUT, False
        while self._thread.is_alive() and not self._finished.wait(0.2):
            work = find_remaining_work(self._list_frames())
            may_act = work.has_statements and self._tool.acts is not False and time.monotonic() < deadline
            if not (work.has_finally or may_act):
                return
            if not is_announced:
                log.warning("Waiting for %s to finish its cleanup. Ctrl-C stops waiting.", self._tool.name)
                is_announced = True

    def _abandon(self) -> list[str]:
        """Mark an unfinished call as abandoned and roll back its devices. Return a message for each rollback."""
        with self._lock:
            if self._finished.is_set() or self._scope.is_abandoned:
                return []
            self._scope.is_abandoned = True
        notes = []
        for roll_back in list(self._scope.rollbacks):
            try:
                notes.append(roll_back(self._scope))
            except LabError as error:
                notes.append(f"A device may still be on: {error}")
        self._scope.loop_headers = interrupt_loops(self._list_frames())
        return [note for note in notes if note]

    def _list_frames(self) -> list[FrameType]:
        coroutine_frames, coroutine = [], self._coroutine
        while frame := getattr(coroutine, "cr_frame", None):
            coroutine_frames.append(frame)
            coroutine = coroutine.cr_await
        return list_tool_frames(sys._current_frames().get(self._thread.ident or 0), coroutine_frames)

    def _run_thread(self) -> None:
        current_scope.set(self._scope)
        outcome: Result | KeyboardInterrupt | None = None
        try:
            outcome = self._call_tool()
        finally:
            with self._lock:
                device_names = " and the ".join(sorted(self._scope.refused_devices))
                if device_names and isinstance(outcome, dict):
                    cause = "was cancelled by an emergency stop" if self._scope.is_stopped() else "finished late"
                    outcome = make_failure(f"{self._tool.name} {cause}, so the {device_names} refused it.")
                if not self._scope.is_abandoned:
                    self._outcome = outcome
                elif isinstance(outcome, dict):
                    self._on_late_result(outcome)
                self._finished.set()
            self._cleanup.cancel()

    def _call_tool(self) -> Result | KeyboardInterrupt | None:
        try:
            value = self._tool.run(self._arguments)
            if inspect.iscoroutine(value):
                import asyncio

                value = asyncio.run(self._supervise_coroutine(value))
            return convert_result(self._tool.name, value)
        except CallInterrupted:
            return None
        except KeyboardInterrupt as interrupt:
            return interrupt
        except LabError as error:
            return make_failure(error)
        except BaseException as error:  # noqa: BLE001 - A tool is the user's code, and may even call sys.exit.
            if log.isEnabledFor(logging.DEBUG):
                log.debug("%s", sanitize_value(traceback.format_exc(), self._secrets, is_error=True))
            return make_failure(f"{type(error).__name__}: {error}".removesuffix(": "))

    async def _supervise_coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Await `coroutine`. Cancel it if the call is abandoned while a `finally` clause is pending."""
        import asyncio

        self._coroutine = coroutine
        task = asyncio.ensure_future(coroutine)
        while not (await asyncio.wait([task], timeout=_POLL_INTERVAL))[0]:
            if self._scope.is_abandoned:
                work = find_remaining_work(self._list_frames())
                if work.has_finally and work.is_interruptible:
                    task.cancel()
                    with suppress(asyncio.CancelledError):
                        return await task
                    raise CallInterrupted
        return task.result()
