"""The lock on a real bench, which keeps the calls of different sessions from interleaving."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class TicketLock:
    """A FIFO lock that reports each waiter's position in the queue."""

    def __init__(self) -> None:
        self._tickets: list[object] = []
        self._queue_changed = threading.Condition()

    @contextmanager
    def hold_lock(self, cancel: threading.Event, report_position: Callable[[int], object]) -> Iterator[None]:
        """Hold the lock during the block. If `cancel` is set first, enter the block without the lock.

        `report_position` is called whenever the position changes. Position 0 holds the lock.
        """
        ticket, reported_position = object(), 0
        try:
            with self._queue_changed:
                self._tickets.append(ticket)
                while not cancel.is_set():
                    if (position := self._tickets.index(ticket)) != reported_position:
                        report_position(reported_position := position)
                    if not position:
                        break
                    self._queue_changed.wait(0.1)
            yield
        finally:
            with self._queue_changed:
                self._tickets.remove(ticket)
                self._queue_changed.notify_all()
