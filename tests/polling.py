"""Polling, for tests that wait for another thread or process."""

import time


def wait_until(get_value, timeout=10):
    """Poll `get_value()`, and return its first truthy value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"{get_value} was still false after {timeout} s"
        time.sleep(0.01)
    return value
