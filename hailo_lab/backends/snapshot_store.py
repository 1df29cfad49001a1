"""A disk cache of context snapshots, so that a prompt prefix is prefilled only once."""

import hashlib
import logging
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hailo_lab.runtime.files import write_file_atomically

logger = logging.getLogger(__name__)


def _compute_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


class SnapshotStore:
    """An LRU cache of snapshot files, keyed by `model_id` and prefix. Any I/O error is a cache miss."""

    def __init__(self, directory: Path, model_id: str, limit_mb: float) -> None:
        self._directory, self._model_id, self._max_bytes = directory, model_id, limit_mb * 10**6
        self._verified_paths: set[Path] = set()

    def _compute_key(self, prefix: object) -> str:
        return hashlib.sha256(f"{self._model_id}\n{prefix}".encode()).hexdigest()[:32]

    def load(self, prefix: object, read: Callable[[Path], bool]) -> bool:
        """Call `read` on the snapshot of `prefix` and return whether it loaded. Delete a corrupt snapshot."""
        with suppress(OSError):
            for path in self._directory.glob(f"{self._compute_key(prefix)}-*.context"):
                if (path in self._verified_paths or path.stem.endswith(_compute_checksum(path))) and read(path):
                    self._verified_paths.add(path)
                    with suppress(OSError):
                        path.touch()
                    return True
                path.unlink()
        return False

    def save(self, prefix: object, write: Callable[[Path], bool]) -> None:
        """Store the file that `write` creates, then evict the least recently used files above the size limit."""
        if not self._max_bytes:
            return
        new_path = self._directory / f"{uuid.uuid4().hex}.context"
        try:
            with write_file_atomically(new_path) as temporary_path:
                if not write(temporary_path):
                    raise OSError("the disk is full or read-only")
            stem = f"{self._compute_key(prefix)}-{_compute_checksum(new_path)}"
            self._verified_paths.add(new_path.replace(new_path.with_stem(stem)))
            total_bytes = 0
            for path in sorted(self._directory.glob("*.context"), key=lambda path: -path.stat().st_mtime):
                total_bytes += path.stat().st_size
                if total_bytes > self._max_bytes:
                    path.unlink()
        except OSError as error:
            logger.warning("The prompt was not cached in %s (%s). The next start is slower.", self._directory, error)
            with suppress(OSError):
                new_path.unlink()
