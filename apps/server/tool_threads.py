"""Threads for direct tool calls and emergency stops, separate from the server's request thread pool."""

from collections import defaultdict
from collections.abc import Callable

import anyio

MAX_THREADS_PER_TOOL = 64


async def run_without_queueing[T](call: Callable[[], T]) -> T:
    """Run `call` in a thread at once, even if the request thread pool is exhausted."""
    return await anyio.to_thread.run_sync(call, limiter=anyio.CapacityLimiter(1))


class ToolThreads:
    """Limits the threads of each tool separately, so that calls to a slow tool delay only further calls to it."""

    def __init__(self) -> None:
        self._limiters = defaultdict[str, anyio.CapacityLimiter](lambda: anyio.CapacityLimiter(MAX_THREADS_PER_TOOL))

    async def run_call[T](self, tool_name: str, call: Callable[[], T]) -> T:
        """Run `call` in a thread, after waiting if `tool_name` is at its limit."""
        return await anyio.to_thread.run_sync(call, limiter=self._limiters[tool_name])
