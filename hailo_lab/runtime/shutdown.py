"""Cleanup that runs exactly once: on request, at exit, or on a signal that would skip `atexit`."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType

_callbacks: dict["Cleanup", Callable[[], object]] = {}


class Cleanup:
    """Registers `callback` to run before the process ends. Callbacks run in reverse order of registration.

    An urgent callback runs before the others, which may wait for a tool call.
    """

    def __init__(self, callback: Callable[[], object], *, is_urgent: bool = False) -> None:
        self.is_urgent = is_urgent
        _callbacks[self] = callback
        install_signal_handlers()

    def run(self) -> None:
        """Run the callback now, unless it has run or was cancelled."""
        if callback := _callbacks.pop(self, None):
            callback()

    def cancel(self) -> None:
        """Unregister the callback without running it."""
        _callbacks.pop(self, None)


@atexit.register
def run_cleanups() -> None:
    """Run every registered callback, even if one of them raises."""
    with ExitStack() as stack:
        for cleanup in sorted(_callbacks, key=lambda cleanup: cleanup.is_urgent):
            stack.callback(cleanup.run)


def install_signal_handlers() -> None:
    """Run the cleanups on SIGTERM and SIGHUP. Python lets only the main thread install a handler."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            # A program with its own handler exits through atexit, and `nohup` ignores SIGHUP.
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _handle_signal)


def _handle_signal(number: int, frame: FrameType | None) -> None:
    try:
        run_cleanups()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


if hasattr(os, "register_at_fork"):  # A forked worker does not own the resources of its parent.
    os.register_at_fork(after_in_child=_callbacks.clear)
