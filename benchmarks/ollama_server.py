"""Runs an Ollama server for benchmarks and tests, on a free loopback port and with a temporary model store."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ollama

from hailo_lab.errors import ModelError

STARTUP_TIMEOUT = 60


@contextmanager
def run_ollama_server(gguf: Path, name: str = "smollm2", **create_options: Any) -> Iterator[str]:
    """Serve `gguf` as the model `name`, and yield the server's URL.

    `create_options` are passed to `ollama.Client.create`. Without `template`, Ollama selects one.
    """
    executable = shutil.which("ollama")
    if not executable:
        raise ModelError("`ollama` is not on PATH. Install it from conda-forge or ollama.com.")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="ollama-") as home, Path(home, "log").open("w") as log:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("OLLAMA_")}
        environment |= {"HOME": home, "OLLAMA_HOST": url, "OLLAMA_MODELS": f"{home}/models", "OLLAMA_NO_CLOUD": "1"}
        server = subprocess.Popen([executable, "serve"], env=environment, stdout=log, stderr=log)
        try:
            with ollama.Client(url, timeout=300, trust_env=False) as client:
                _wait_until_ready(client, server, Path(log.name))
                client.create(name, files={gguf.name: client.create_blob(gguf)}, **create_options)
            yield url
        finally:
            server.terminate()  # Ollama stops its model runners on SIGTERM.
            server.wait()


def _wait_until_ready(client: ollama.Client, server: subprocess.Popen[bytes], log_path: Path) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client.list()
            return
        except ConnectionError:
            time.sleep(0.1)
    raise ModelError(
        f"`ollama serve` exited or did not respond within {STARTUP_TIMEOUT} s:\n{log_path.read_text()[-2000:]}"
    )
