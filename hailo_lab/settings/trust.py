"""Trust records for config files. A record applies to one path and one set of restricted values."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from hailo_lab.runtime import files

RESTRICTED_SETTINGS = ("tools", "base_url", "forecast_url", "geocoding_url", "host", "password", "cache_dir", "devices")
"""The settings that run code, drive pins, choose where secrets and requests go, or choose who may connect."""
RISK_WARNING = "These settings can run code, drive GPIO pins, send your API key to a server, or open the app to others."

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def select_restricted(entries: Mapping[str, tuple[Any, str]]) -> dict[str, Any]:
    """Return the values in a config file's `entries` that apply only if the file is trusted."""
    values = {name: entries[name][0] for name in RESTRICTED_SETTINGS if name in entries and entries[name][0] != []}
    return {name: value for name, value in values.items() if name != "host" or value not in _LOOPBACK_HOSTS}


def format_settings(restricted: Mapping[str, Any]) -> str:
    """Return one line for each restricted setting, for the user to review. A password is masked."""
    masked = {name: "***" if name == "password" else value for name, value in restricted.items()}
    return "\n".join(f"  {name}: {json.dumps(value, default=str, skipkeys=True)}" for name, value in masked.items())


def is_trusted(path: Path, restricted: Mapping[str, Any]) -> bool:
    """Return whether the user has trusted the file at `path` with exactly these restricted values."""
    record = _get_record_path(path)
    return record.is_file() and files.read_text(record) == _compute_digest(restricted)


def grant_trust(path: Path, restricted: Mapping[str, Any]) -> None:
    """Record that the user trusts the file at `path` with these restricted values."""
    files.write_text(_get_record_path(path), _compute_digest(restricted))


def revoke_trust(path: Path) -> None:
    """Delete the record for the file at `path`, if there is one."""
    _get_record_path(path).unlink(missing_ok=True)


def _get_record_path(path: Path) -> Path:
    # Not resolved: a symlink to a trusted file has its own directory, from which relative paths start.
    return user_data_path("hailo_lab", appauthor=False) / "trusted" / _compute_digest(path.absolute())


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str, skipkeys=True).encode()).hexdigest()
