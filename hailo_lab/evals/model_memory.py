"""Unloads models between the runs of a comparison, and measures the memory that each one held."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, cast

import psutil

from hailo_lab.backends import Backend, Model, Request, split_model_name
from hailo_lab.backends.http_client import ServerClient
from hailo_lab.errors import ModelError
from hailo_lab.settings import Settings


class _UnloadedBackend:
    """Replaces the closed backend of `model`, and loads it again on first use unless `is_blocked`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._settings = model, settings
        self._backend_class: Callable[[str, Settings], Backend] = type(model.backend)
        self._lock = threading.Lock()
        self.is_blocked = True

    def __getattr__(self, name: str) -> Any:
        with self._lock:
            if self.is_blocked:
                raise ModelError(f"{self._model.name} is unloaded while models are compared. Try again afterwards.")
            if self._model.backend is cast(Backend, self):
                self._model.backend = self._backend_class(split_model_name(self._model.name)[1], self._settings)
        return getattr(self._model.backend, name)

    def apply_settings(self, settings: Settings) -> None:
        self._settings = settings

    def close(self) -> None:
        """Do nothing: the backend is already closed."""


@contextmanager
def suspend_model(model: Model, settings: Settings) -> Iterator[int | None]:
    """Keep `model` unloaded during the block, and yield the megabytes that this freed, if they were measured.

    Its users keep their references, and the first request after the block loads it again.
    """
    if split_model_name(model.name)[0] not in ("embedded", "hailo"):
        _unload_from_server(model.name, settings)
        yield None
        return
    backend: Any = model.backend
    is_loaded = not isinstance(backend, _UnloadedBackend)
    placeholder = _UnloadedBackend(model, settings) if is_loaded else backend
    model.backend, placeholder.is_blocked = cast(Backend, placeholder), True
    try:
        # The queue is FIFO, so this request fails only after the one that is using `backend` has ended.
        with suppress(ModelError):
            list(model.stream(Request(()), threading.Event()))
        memory_mb = _measure_release(model.name, backend.close) if is_loaded else None
        del backend  # Its cached conversations must not stay in memory.
        yield memory_mb
    finally:
        placeholder.is_blocked = False


def close_model(model: Model, settings: Settings) -> int | None:
    """Close `model`, and return the megabytes that this freed, if they were measured."""
    memory_mb = _measure_release(model.name, model.close)
    _unload_from_server(model.name, settings)
    return None if model.reference_count else memory_mb


def _measure_release(name: str, release: Callable[[], None]) -> int | None:
    """Call `release`. Return the decrease in resident megabytes, or None if the model is outside this process.

    The increase during loading would also count a conversion, the reranker and imports.
    """
    gc.collect()
    process = psutil.Process()
    resident_bytes = process.memory_info().rss
    release()
    freed_mb = max(round((resident_bytes - process.memory_info().rss) / 1e6), 0)
    return freed_mb if split_model_name(name)[0] == "embedded" else None


def _unload_from_server(name: str, settings: Settings) -> None:
    """Ask Ollama or hailo-ollama to unload the model `name`. The OpenAI API has no such request."""
    kind, target = split_model_name(name)
    if kind in ("ollama", "hailo-ollama"):
        with suppress(ModelError), closing(ServerClient(kind, settings)) as server, server.translate_errors():
            server.fetch_json("/api/chat", {"model": target, "keep_alive": 0})
