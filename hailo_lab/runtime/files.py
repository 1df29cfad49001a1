"""Reads and validates user files, and writes files atomically."""

import errno
import json
import os
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from hailo_lab.errors import InputError
from hailo_lab.runtime import shutdown, yaml_format

MAX_FILE_BYTES = 20_000_000

_NUMERIC_STRING = re.compile(r"(?=\+|-?0\d|.*_)[-+]?\d+(_\d+)*(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE)


def parse_numeric_string(value: Any) -> Any:
    """Convert a numeric string that `read_data` keeps as text, such as "045". Return any other value unchanged."""
    if not isinstance(value, str) or not _NUMERIC_STRING.fullmatch(value):
        return value
    return int(value) if re.fullmatch(r"[-+\d_]{1,100}", value) else float(value)


def replace_surrogates(text: str) -> str:
    """Join each surrogate pair, and replace each unpaired surrogate, which UTF-8 cannot encode, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


ValidText = Annotated[str, BeforeValidator(lambda text: replace_surrogates(text) if isinstance(text, str) else text)]
"""A pydantic `str` that can always be encoded as UTF-8."""


def read_text(path: Path, max_bytes: int | None = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file of at most `max_bytes`, with or without a byte order mark."""
    try:
        _check_size(path, path.stat().st_size, max_bytes)
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        hint = 'the type "CSV UTF-8"' if path.suffix.lower() == ".csv" else "the UTF-8 encoding"
        raise InputError(f"{path} is not UTF-8 text. Save it again with {hint}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _check_size(path: Path, byte_count: int, max_bytes: int | None) -> None:
    if max_bytes is not None and byte_count > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 10**6} MB. Split it.")


def read_data(path: Path, max_items: int | None = None) -> Any:
    """Parse a `.json` file as JSON, and any other file as YAML 1.2. See `parse_yaml` for `max_items`."""
    text = read_text(path)
    return parse_json(text, path) if path.suffix.lower() == ".json" else yaml_format.parse_yaml(text, path, max_items)


def parse_json(text: str, source: object) -> Any:
    """Return the data in `text`, or raise an `InputError` that names `source` and the line."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: {error.msg}. "
            "Check the commas, quotes and brackets there. JSON allows no comments."
        ) from None
    except ValueError:
        raise InputError(f"{source} has a number that is too long. Quote it.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Flatten it.") from None


def check_version(version: object, max_version: int, source: object) -> None:
    """Raise an `InputError` unless `version` is from 1 to `max_version`. 1, 1.0 and "1" are equivalent."""
    match = re.fullmatch(r"(\d{1,9})([.,]0+)*", str(version).strip())
    if not match or not 1 <= int(match[1]) <= max_version:
        raise InputError(f"{source} has format version {version}; expected 1 to {max_version}. Upgrade hailo_lab.")


def format_validation_error(error: ValidationError) -> str:
    """Format the first five validation errors with their key paths. Omit the values, which may be secret."""
    details = [(".".join(map(str, detail["loc"])), detail["msg"]) for detail in error.errors()[:5]]
    return "; ".join(f"{key}: {message}".removeprefix(": ") for key, message in details).replace("Value error, ", "")


def validate_model[M: BaseModel](model: type[M], data: Any, source: object) -> M:
    """Validate `data` as `model`, or raise an `InputError` that names `source` and the key path."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{source}: {format_validation_error(error)}") from None


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds, and is deleted otherwise.

    A symlink is followed. An existing file keeps its mode and, where permitted, its owner.
    """
    target = Path(os.path.realpath(path))
    original = _stat_writable_file(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:60]}.{uuid.uuid4().hex[:8]}.part")
    cleanup = shutdown.Cleanup(partial(temporary.unlink, missing_ok=True))
    try:
        if original:
            temporary.touch(0o600)  # The new content of a private file is never readable by others.
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if original:
            with suppress(PermissionError, AttributeError):  # Windows has no chown.
                os.chown(temporary, original.st_uid, original.st_gid)
            with suppress(PermissionError):  # FAT has no modes.
                temporary.chmod(stat.S_IMODE(original.st_mode))
        temporary.replace(target)
    finally:
        cleanup.run()


def _stat_writable_file(path: Path) -> os.stat_result | None:
    """Return None if `path` does not exist. Raise an `OSError` if a rename must not replace it."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only")
    return status


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Free some space or choose another path" if error.errno == errno.ENOSPC else "Choose another path"
        raise InputError(f"Cannot write {path}: {error.strerror}. {hint}.") from None


def check_replaceable(path: Path) -> None:
    """Raise an `InputError` if `path` exists and is read-only or not a regular file."""
    with _translate_write_errors(path):
        _stat_writable_file(path)


def write_text(path: Path, text: str, max_bytes: int | None = MAX_FILE_BYTES) -> None:
    """Write `text` atomically. Raise an `InputError` above `max_bytes`, the limit of `read_text`."""
    content = replace_surrogates(text).encode()
    _check_size(path, len(content), max_bytes)
    with _translate_write_errors(path), write_file_atomically(path) as temporary:
        temporary.write_bytes(content)
