"""Downloads model files once, from the Hugging Face hub or a URL. Later uses need no network."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from hailo_lab.errors import ModelError
from hailo_lab.runtime.files import write_file_atomically


def fetch_hub_file(repo: str, filename: str, cache_dir: Path | None = None) -> Path:
    """Return the local path of `filename` in the hub repository `repo`. `cache_dir` defaults to the hub's cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(repo, filename, cache_dir=cache_dir)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(repo, filename, cache_dir=cache_dir))
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {filename} from huggingface.co/{repo}: {cause} "
            "The first run needs the internet and free disk space. Run it again to resume."
        ) from error


def download_file(url: str, target: Path) -> Path:
    """Download `url` to `target` unless it exists, with a progress bar. An interrupted download is resumed."""
    import httpx

    with _lock_file(target):
        try:
            if not target.exists():
                _resume_download(url, target)
        except httpx.HTTPError as error:
            cause, hint = str(error) or type(error).__name__, "The first run needs the internet. Run it again to resume"
            if isinstance(error, httpx.HTTPStatusError):
                cause = f"HTTP {error.response.status_code}"
                is_missing = error.response.status_code == 404
                hint = "Check the name, its case, and that this version has it" if is_missing else "Try again later"
            raise ModelError(
                f"Could not download {url} ({cause}). {hint}, or download it in a browser and save it as {target}."
            ) from error
    return target


def _resume_download(url: str, target: Path) -> None:
    import httpx
    from tqdm.auto import tqdm

    # Hailo's server rejects Python's default user agent. Byte offsets need an uncompressed body.
    headers = {"User-Agent": "hailo-lab", "Accept-Encoding": "identity"}
    with httpx.Client(headers=headers, timeout=30, follow_redirects=True) as client:
        metadata = client.head(url).raise_for_status().headers
        if "html" in metadata.get("Content-Type", "") or not (size := int(metadata.get("Content-Length", 0))):
            raise httpx.HTTPError("the response is not a model file; the network may need a login")
        # The name identifies the remote file's revision, so that bytes of two revisions are never joined.
        revision = hashlib.sha256(f"{size} {metadata.get('ETag')} {metadata.get('Last-Modified')}".encode()).hexdigest()
        partial_path = target.with_name(f".{target.name}.{revision[:8]}.part")
        for stale_path in set(target.parent.glob(f".{target.name}.*.part")) - {partial_path}:
            stale_path.unlink()
        with partial_path.open("ab") as file:
            if (offset := file.tell()) < size:
                with client.stream("GET", url, headers={"Range": f"bytes={offset}-"}) as response:
                    if response.raise_for_status().status_code != 206:  # The server ignored `Range`.
                        offset = file.truncate(0)
                    with tqdm(desc=target.name, total=size, initial=offset, unit="B", unit_scale=True) as progress:
                        for block in response.iter_bytes():
                            progress.update(file.write(block))
            file.flush()
            os.fsync(file.fileno())
    if (received_size := partial_path.stat().st_size) != size:
        partial_path.unlink()
        raise httpx.HTTPError(f"received {received_size} bytes, expected {size}")
    partial_path.replace(target)


def build_file_once(target: Path, build: Callable[[Path], object]) -> Path:
    """Create `target` with `build(temporary_path)` unless it exists. The write is atomic and locked."""
    if target.exists():
        return target
    with _lock_file(target):
        if not target.exists():
            for stale_path in target.parent.glob(f".{target.name}.*.part*"):
                stale_path.unlink()
            with write_file_atomically(target) as temporary_path:
                build(temporary_path)
    return target


@contextmanager
def _lock_file(target: Path) -> Iterator[None]:
    """Lock `target` against other processes, and translate an `OSError` into a `ModelError`."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            yield
    except OSError as error:
        raise ModelError(
            f"Cannot write {target}: {error.strerror or error}. Free some space, or set HAILO_LAB_CACHE_DIR."
        ) from error
