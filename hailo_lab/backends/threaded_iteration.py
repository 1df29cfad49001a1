"""Cancellable iteration over a blocking stream."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from queue import Empty, SimpleQueue


def iterate_in_thread[T](source: Generator[T], abort: Callable[[], object] = lambda: None) -> Generator[T | None]:
    """Iterate `source` in a daemon thread. Yield each item, or None after 0.1 s without one. Re-raise its exceptions.

    `abort` is called when this generator closes, to unblock a `source` that is still waiting.
    """
    items: SimpleQueue[T | Exception] = SimpleQueue()
    is_closed = threading.Event()

    def read_source() -> None:
        try:
            with closing(source):
                while not is_closed.is_set():
                    items.put(next(source))
        except Exception as error:  # noqa: BLE001  The caller's thread re-raises it.
            items.put(error)

    threading.Thread(target=read_source, name="hailo-lab-server", daemon=True).start()
    try:
        while True:
            try:
                item = items.get(timeout=0.1)
            except Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        is_closed.set()
        abort()
