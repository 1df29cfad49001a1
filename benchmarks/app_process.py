"""Runs `hailo-lab app` in a subprocess."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HAILO_LAB = str(Path(sys.executable).with_name("hailo-lab"))


@contextmanager
def run_app() -> Iterator[str]:
    """Start the app on a free loopback port, and yield its URL. The model may still be loading."""
    command = [HAILO_LAB, "app", "--host", "127.0.0.1", "--port", "0", "--hardware", "simulator", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (url := re.search(r"http://\S+", process.stdout.readline() if process.stdout else "")):
                raise RuntimeError("`hailo-lab app` did not print a URL on its first line. See its stderr above.")
            yield url[0]
        finally:
            process.terminate()
