"""Approval of calls. It fails closed: only `True` approves, and a misspelled declaration is an error."""

import copy
import difflib
import inspect
import math
import queue
import re
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from hailo_lab.events import Calling

_APPROVAL_WORDS = ("approval", "approve", "confirm", "confirmation")

type Approver = Callable[[str, dict[str, Any]], bool | Awaitable[bool]]


def request_approval(approver: Approver | None, name: str, arguments: dict[str, Any]) -> bool:
    """Return whether `approver` returns True for this call. Await an async approver. None denies every call."""
    decision = approver(name, copy.deepcopy(arguments)) if approver else False
    if inspect.isawaitable(decision):
        import asyncio

        with ThreadPoolExecutor(1) as executor:  # In a notebook, this thread already runs an event loop.
            return executor.submit(asyncio.run, asyncio.wait_for(decision, None)).result() is True
    return decision is True


def find_approval_key(values: Mapping[Any, Any]) -> str | None:
    """Return the first enabled key that resembles `approval`, such as `aproval` or `REQUIRES_CONFIRMATION`."""
    for key, value in values.items():
        if isinstance(value, int | str) and str(value).lower() in ("true", "yes", "1", "always", "required"):
            words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower())
            if any(difflib.get_close_matches(word, _APPROVAL_WORDS, 1, 0.8) for word in words):
                return str(key)
    return None


class ApprovalRequest:
    """A call that awaits approval. Each request has its own queue, so a late click cannot approve the next call."""

    def __init__(self, call: Calling) -> None:
        self.call = call
        self._decisions: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def set_decision(self, is_approved: bool) -> None:
        """Approve or deny the call. This method is thread-safe."""
        self._decisions.put(is_approved is True)

    def wait_for_decision(
        self, show: "Callable[[ApprovalRequest | None], object]", cancel: threading.Event, timeout: float = math.inf
    ) -> bool:
        """Call `show(self)`, wait for a decision, then call `show(None)`. Return False on `cancel` or `timeout`."""
        deadline = time.monotonic() + timeout
        show(self)
        try:
            while not cancel.is_set() and time.monotonic() < deadline:
                with suppress(queue.Empty):
                    return self._decisions.get(timeout=0.1)
            return False
        finally:
            show(None)
