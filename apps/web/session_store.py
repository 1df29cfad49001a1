"""The sessions of the open pages."""

import logging
import threading
import time
from collections.abc import Callable

from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.web.session import BrowserSession
from hailo_lab.apps.web.ticket_lock import TicketLock
from hailo_lab.errors import InputError

MAX_SESSIONS = 200
CANCEL_TIMEOUT = 10.0
DISCONNECT_TIMEOUT = 600.0
AUTOMATION_TIMEOUT = 24 * 3600.0

log = logging.getLogger(__name__)


class SessionStore:
    """Sessions by key. A session is removed DISCONNECT_TIMEOUT seconds after its page closes or disconnects.

    While it has pending automations it is never evicted, and it is kept for up to AUTOMATION_TIMEOUT seconds.
    """

    def __init__(self, resources: AppResources) -> None:
        self.resources = resources
        self.by_key: dict[str, BrowserSession] = {}
        self._expiry_timers: dict[str, list[threading.Timer]] = {}
        self._real_bench_lock = TicketLock()
        self._lock = threading.RLock()
        resources.on_progress = self._notify_sessions

    def get_or_create(self, key: str) -> BrowserSession:
        """Return the session for `key`, or create it. At MAX_SESSIONS, evict the oldest idle, disconnected one."""
        with self._lock:
            if key not in self.by_key:
                if len(self.by_key) >= MAX_SESSIONS:
                    idle_keys = [other for other in self._expiry_timers if not self.by_key[other].automations]
                    if not idle_keys:
                        raise InputError(f"The limit of {MAX_SESSIONS} visitors is reached. Try again later.")
                    self.remove(idle_keys[0])
                bench_lock = self._real_bench_lock if self.resources.bench.is_real else TicketLock()
                self.by_key[key] = BrowserSession(self.resources, bench_lock)
                self.mark_disconnected(key)
            return self.by_key[key]

    def resume_session(self, old_key: str, key: str) -> None:
        """Move the session of `old_key`, if it exists, to `key`. Gradio gives a page a new key at each reload."""
        with self._lock:
            if old_key != key and (session := self.by_key.pop(old_key, None)):
                self.mark_connected(old_key)
                self.remove(key)
                self.by_key[key] = session
                self.mark_disconnected(key)
                session.notify_listeners()  # This ends the stream of `old_key`.

    def mark_disconnected(self, key: str) -> None:
        """Start the timers that cancel the session's turns and then remove it, unless it reconnects."""
        with self._lock:
            if key in self.by_key and key not in self._expiry_timers:
                self._expiry_timers[key] = [
                    _start_timer(CANCEL_TIMEOUT, self.by_key[key].cancel_turns),
                    _start_timer(DISCONNECT_TIMEOUT, self._expire_session, key, time.monotonic()),
                ]

    def mark_connected(self, key: str) -> None:
        """Cancel the session's expiry timers."""
        with self._lock:
            for timer in self._expiry_timers.pop(key, []):
                timer.cancel()

    def remove(self, key: str) -> None:
        """Cancel the session's turns and automations, and free its history, prompt and bench."""
        with self._lock:
            self.mark_connected(key)
            session = self.by_key.pop(key, None)
        if session:
            session.close()  # It waits for end calls, and the event loop needs the lock.

    def close(self) -> None:
        """Remove every session."""
        for key in list(self.by_key):
            self.remove(key)

    def _expire_session(self, key: str, disconnect_time: float) -> None:
        with self._lock:
            if key not in self._expiry_timers:
                return
            if automations := self.by_key[key].automations:
                if time.monotonic() - disconnect_time < AUTOMATION_TIMEOUT:
                    self._expiry_timers[key] = [
                        _start_timer(DISCONNECT_TIMEOUT, self._expire_session, key, disconnect_time)
                    ]
                    return
                log.warning("A disconnected session expired, so its automations are cancelled:\n%r", automations)
        self.remove(key)

    def _notify_sessions(self) -> None:
        for session in list(self.by_key.values()):
            session.notify_listeners()


def _start_timer(seconds: float, callback: Callable[..., object], *arguments: object) -> threading.Timer:
    timer = threading.Timer(seconds, callback, arguments)
    timer.daemon = True
    timer.start()
    return timer
