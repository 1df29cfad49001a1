"""Opens language models by name. A process loads each model once and shares it."""

import threading
from importlib import import_module
from importlib.util import find_spec
from weakref import WeakValueDictionary

from hailo_lab.backends.model import Model
from hailo_lab.backends.protocol import Backend, Request
from hailo_lab.errors import InputError, ModelError
from hailo_lab.hailo_device import device_present
from hailo_lab.settings import Settings

__all__ = ["Backend", "Model", "Request", "get_model_name", "open_model", "split_model_name", "validate_model_name"]

_BACKEND_CLASSES = {
    "embedded": ("embedded", "EmbeddedBackend"),
    "hailo": ("hailort", "HailoBackend"),
    "hailo-ollama": ("hailo_ollama", "HailoOllamaBackend"),
    "ollama": ("ollama", "OllamaBackend"),
    "openai": ("openai", "OpenAIBackend"),
}
_loaded_models: WeakValueDictionary[tuple[object, ...], Model] = WeakValueDictionary()
_lock = threading.Lock()


def get_model_name(settings: Settings) -> str:
    """Return `settings.model`. The default is `hailo` if a device is present, otherwise `embedded`."""
    return settings.model or ("hailo" if device_present() else "embedded")


def split_model_name(name: str) -> tuple[str, str]:
    """Split a model name such as `ollama:qwen2.5:1.5b` into the backend kind and its target."""
    kind, _, target = name.strip().partition(":")
    return kind.lower(), target


def validate_model_name(name: str) -> None:
    """Raise a `LabError` if the backend in the model name `name` is unknown or not installed."""
    kind, _ = split_model_name(name)
    if kind not in _BACKEND_CLASSES:
        raise InputError(
            f"Unknown model {name!r}. Use embedded, embedded:<GGUF path or hub repo>, hailo, "
            "hailo:<HEF>, hailo-ollama:<name>, ollama:<name> or openai:<name>."
        )
    if kind == "embedded" and not find_spec("llama_cpp"):
        raise ModelError("The embedded model needs `pip install llama-cpp-python`. Or choose ollama:<name> or hailo.")


def open_model(model: str | Backend | None, settings: Settings) -> Model:
    """Load `model`, a name or a `Backend`, or share the loaded instance. Release it with `Model.close`."""
    if model is not None and not isinstance(model, str):
        return Model(model)
    validate_model_name(model := model or get_model_name(settings))
    kind, target = split_model_name(model)
    key: tuple[object, ...] = (kind, target)
    if kind != "hailo":  # The HEF determines the context size.
        key += (settings.context_size,)
    if kind not in ("hailo", "embedded"):  # Server clients are cheap, so each configuration has its own.
        key += (settings.base_url, settings.api_key, settings.model_timeout, settings.threads)
    with _lock:
        if not ((shared_model := _loaded_models.get(key)) and shared_model.acquire_reference()):
            module_name, class_name = _BACKEND_CLASSES[kind]
            backend_class = getattr(import_module(f"{__name__}.{module_name}"), class_name)
            shared_model = _loaded_models[key] = Model(backend_class(target, settings))
        elif apply_settings := getattr(shared_model.backend, "apply_settings", None):
            apply_settings(settings)
        return shared_model
