"""The file that `doctor --report` writes: versions and findings, without secrets or identifying names."""

import getpass
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from urllib.parse import urlsplit

from hailo_lab import hailo_device
from hailo_lab.apps.cli.doctor_checks import Finding, run_check
from hailo_lab.apps.cli.terminal import escape_control_characters
from hailo_lab.errors import InputError
from hailo_lab.registry import masking
from hailo_lab.runtime import files
from hailo_lab.settings import Settings

_TITLE = "hailo-lab doctor report"
_PACKAGES = ("hailort", "llama-cpp-python", "onnxruntime", "tokenizers", "numpy", "pydantic", "gpiozero")
_URL_AUTHORITY = re.compile(
    r"(?<=://)(?!(?:127\.0\.0\.1|localhost|dev-public\.hailo\.ai|huggingface\.co)(?::\d+)?(?:[/\s]|$))[^/\s]+"
)
_AUDIO_CHECKS = ("Microphone", "Loudspeaker")


def list_versions() -> Iterator[Finding]:
    """Yield the versions of the libraries and of the Hailo's kernel driver."""
    packages = []
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages.append(f"{name} {version(name)}")
    yield Finding("ok", "Libraries", ", ".join(packages))
    yield run_check("Hailo driver", _read_driver_version, is_required=False)


def _read_driver_version() -> str:
    paths = sorted(hailo_device.ROOT.glob("sys/module/hailo*/version"))
    if not paths:
        raise InputError("No hailo kernel module is loaded.")
    return ", ".join(f"{path.parent.name} {path.read_text().strip()}" for path in paths)


def record_findings(findings: Iterable[Finding], path: Path, settings: Settings) -> Iterator[Finding]:
    """Yield `findings`, and rewrite `path` after each, so that a crash or a hang in a driver keeps the earlier ones."""
    files.check_replaceable(path)
    if path.exists() and path.stat().st_size and not files.read_text(path).startswith(_TITLE):
        raise InputError(f"{path} is not a doctor report, so it is not overwritten. Choose another path for --report.")
    lines = [f"{_TITLE}, {datetime.now(UTC):%Y-%m-%d}", ""]

    def write_file(last_line: str) -> None:
        files.write_text(path, "\n".join([*lines, "", last_line, ""]))

    write_file("Incomplete: no check has finished.")
    for finding in findings:
        status, name, text = finding
        # An audio device is often named after its owner.
        text = "Found." if name in _AUDIO_CHECKS and status == "ok" else redact_text(text, settings)
        lines.append(f"{status:<5}{name:<15}{' '.join(escape_control_characters(text).split())}")
        write_file(f"Incomplete: the check after {name} has not finished.")
        yield finding
    write_file("Complete.")


def redact_text(text: str, settings: Settings) -> str:
    """Replace the secrets, home paths, user names and host names in `text`."""
    base_url = settings.base_url or ""
    secrets = {secret.get_secret_value() for secret in (settings.api_key, settings.password) if secret}
    # A model name in HAILO_LAB_MODEL would be mistaken for a token.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HAILO_LAB_")}
    secrets |= {*masking.find_environment_secrets(variables), *masking.find_request_secrets(base_url, {})}
    text = masking.sanitize_value(text, frozenset(secrets), is_error=True)
    text = _URL_AUTHORITY.sub("<host>", text)
    for home in sorted({str(Path.home()), str(Path.home().resolve())} - {"/"}, key=len, reverse=True):
        text = re.sub(rf"{re.escape(home)}(?![\w-])", "~", text)
    text = re.sub(r"/(home|Users|media)/[^/\s'\"]+", r"/\1/<user>", text)
    users, hosts = {Path.home().name, os.environ.get("SUDO_USER", "")}, {socket.gethostname()}
    with suppress(OSError):  # A container's user may have no name.
        users.add(getpass.getuser())
    hosts.add(socket.gethostname().partition(".")[0])
    with suppress(ValueError):
        hosts.add(urlsplit(base_url if "://" in base_url else f"//{base_url}").hostname or "")
    replacements = dict.fromkeys(hosts, "<host>") | dict.fromkeys(users, "<user>")
    for name in sorted(replacements.keys() - {"", "localhost", "127.0.0.1"}, key=len, reverse=True):
        flags = re.I if len(name) > 2 else re.NOFLAG  # The user `pi` must not match "Raspberry Pi".
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", replacements[name], text, flags=flags)
    return text
