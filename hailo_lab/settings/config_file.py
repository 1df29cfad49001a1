"""Finds a config file in hailo_lab's or Tooly's format, and flattens its sections into settings."""

import difflib
import functools
import logging
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from hailo_lab.errors import InputError
from hailo_lab.runtime import files
from hailo_lab.settings import trust

Entries = dict[str, tuple[Any, str]]
"""Maps a setting's name to its value and its origin, such as "lab.yaml: server.port"."""

PATH_VARIABLES = ("HAILO_LAB_CONFIG", "TOOLY_CONFIG")
DEFAULT_PATHS = ("hailo_lab.yaml", "hailo_lab.json", "tooly.json", "config.json", "config/tooly.json")
_TOOLY_KEYS = {
    "ollama.default_model": "model",
    "ollama.available_models": "models",
    "tools.config_file": "tools",
    "tools.default_timeout": "tool_timeout",
}
_KEY_ALIASES = {
    **_TOOLY_KEYS,
    "ollama.timeout": "model_timeout",
    "model.name": "model",
    "model.timeout": "model_timeout",
    "tools.paths": "tools",
    "tools.builtin": "builtin_tools",
    "tools.timeout": "tool_timeout",
    "hardware.mode": "hardware",
    "logging.level": "log_level",
    "logging.format": "log_format",
}
_MODEL_PREFIXES = ("model", "base_url", "api_key", "context_size", "threads", "max_iterations", "system_prompt")
# The name prefixes that each section accepts, so that `ollama.port` does not set `port`.
# Any other key is joined to its section: `servo.gpio` sets `servo_gpio`.
_SECTION_PREFIXES = {
    "server": ("host", "port", "password"),
    "model": (*_MODEL_PREFIXES, "prompt", "cache_"),
    "ollama": _MODEL_PREFIXES,
    "tools": ("tool", "builtin_", "forecast_url", "geocoding_url"),
    "hardware": ("hardware", "led_", "spi_", "servo_", "devices"),
    "led": ("spi_",),
    "servo": (),
    "voice": ("whisper_model", "voice", "language"),
    "logging": ("log_",),
}

log = logging.getLogger(__name__)


def read_config(
    named_path: str | Path | None, names: Collection[str], confirm_trust: Callable[[str], bool] | None
) -> Entries:
    """Read `named_path`, or else the file that a variable names, or else a file in the working directory.

    `names` lists the valid settings. The restricted settings of a discovered file apply only if the user trusts it.
    """
    if named_path := named_path or next(filter(None, map(os.environ.get, PATH_VARIABLES)), None):
        return _read_file(Path(named_path).expanduser(), names)
    if (path := find_file()) is None:
        return {}
    entries = _read_file(path, names)
    restricted = trust.select_restricted(entries)
    if restricted and not trust.is_trusted(path, restricted):
        keys = ", ".join(restricted)
        question = (
            f"{path.absolute()} sets:\n{trust.format_settings(restricted)}\n{trust.RISK_WARNING} Trust this file?"
        )
        if not (confirm_trust and confirm_trust(question)):
            log.warning(
                "Using settings from %s, except %s: the file is not trusted. %s "
                "To trust it, run `hailo-lab trust` in this directory, or name it with --config or Lab(config=...).",
                *(path.absolute(), keys, trust.RISK_WARNING),
            )
            return {name: entry for name, entry in entries.items() if name not in restricted}
        trust.grant_trust(path, restricted)
    _warn_once(f"Using settings from {path.absolute()}.")
    return entries


def find_file() -> Path | None:
    """Return the config file in the working directory, if there is one."""
    return next(filter(_is_config_file, map(Path, DEFAULT_PATHS)), None)


def _read_file(path: Path, names: Collection[str]) -> Entries:
    data = files.read_data(path)
    if not isinstance(data, dict | None):
        raise InputError(f"{path} is not a config file. Expected a mapping with keys such as `model` or `server`.")
    entries = flatten_config(data or {}, names, str(path))
    for name in entries.keys() & {"tools", "prompt", "cache_dir"}:
        value, origin = entries[name]
        entries[name] = _resolve_paths(path, value), origin
    return entries


def flatten_config(data: Mapping[Any, Any], names: Collection[str], source: str) -> Entries:
    """Return the settings at the top level of `data` and in its sections. Log a warning for unknown keys."""
    entries: Entries = {}
    unknown_keys = []
    for key_path, value in _collect_leaves(data).items():
        section, _, key = key_path.rpartition(".")
        is_section_key = key.startswith(_SECTION_PREFIXES.get(section, ()))
        name = _KEY_ALIASES.get(key_path, key if is_section_key else key_path.replace(".", "_"))
        if name not in names:
            suggestions = key not in names and difflib.get_close_matches(key, names, 1, 0.8)
            unknown_keys.append(f"{key_path} (did you mean {suggestions[0]}?)" if suggestions else key_path)
            continue
        if section == "ollama" and name in ("model", "models"):
            value = _add_ollama_prefix(value)
        entries[name] = value, f"{source}: {key_path}"
    if "ollama" in map(_normalize_key, data) and not entries.keys() & {"model", "models"}:
        entries["model"] = "ollama", source
    if unknown_keys:
        _warn_once(f"{source}: hailo_lab does not use {', '.join(unknown_keys)}.")
    return entries


def _normalize_key(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def _collect_leaves(data: Mapping[Any, Any], section: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for key, value in data.items():
        if isinstance(value, Mapping) and _normalize_key(key) in _SECTION_PREFIXES and section in ("", "hardware."):
            leaves |= _collect_leaves(value, f"{_normalize_key(key)}.")
        elif value not in (None, ""):
            leaves[section + _normalize_key(key)] = value
    return leaves


def _add_ollama_prefix(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_add_ollama_prefix, value))
    return f"ollama:{value.strip().removeprefix('ollama:')}" if isinstance(value, str) else value


def _resolve_paths(config_path: Path, value: Any) -> Any:
    """Resolve a path against the config file's directory, unless it exists only in the working directory (Tooly)."""
    if isinstance(value, list):
        return [_resolve_paths(config_path, item) for item in value]
    if not isinstance(value, str):
        return value
    path = Path(value.strip().replace("\\", "/")).expanduser()
    resolved = config_path.parent / path
    return (path if path.exists() and not resolved.exists() else resolved).absolute()


def _is_config_file(path: Path) -> bool:
    """Return whether `path` is a config file. Other programs use config.json too, so it must have a Tooly key."""
    if path.name != "config.json" or not path.is_file():
        return path.is_file()
    try:
        data = files.read_data(path)
    except InputError as error:
        _warn_once(f"Skipped {error}")
        return False
    return isinstance(data, dict) and not _TOOLY_KEYS.keys().isdisjoint(_collect_leaves(data))


@functools.cache
def _warn_once(message: str) -> None:
    # A key may hold terminal control codes, and this runs before the apps set up logging.
    log.warning("".join(char if char.isprintable() else ascii(char)[1:-1] for char in message))
