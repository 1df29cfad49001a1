"""HEFs, the model files of a Hailo-10H: lists the installed ones, resolves a name, and downloads a missing one."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from hailo_lab import hailo_device
from hailo_lab.errors import ModelError
from hailo_lab.runtime import hub

BASE_URL = "https://dev-public.hailo.ai"

_PREFERRED_MODELS = re.compile(r"qwen2\.5-(1\.5b-instruct|instruct:1\.5b)|qwen2\.5:1\.5b|whisper-base", re.I)


def rank_model_name(name: str) -> tuple[bool, bool]:
    """Return a sort key: Qwen2.5-1.5B-Instruct or Whisper-Base, then other Qwen models, then the rest."""
    return not _PREFERRED_MODELS.match(name), not name.lower().startswith("qwen")


def list_hefs(cache_dir: Path, *, speech: bool = False) -> dict[str, Path]:
    """Return the language models (Whisper if `speech`) of `cache_dir`, hailo-apps and hailo-ollama, sorted by rank."""
    root = hailo_device.ROOT
    directories = [root / "usr/local/hailo/resources/models/hailo10h", cache_dir / "hefs" / _get_release()]
    hef_paths = {path.stem: path for directory in directories for path in sorted(directory.glob("*.hef"))}
    data_home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    stores = [share / "hailo-ollama/models" for share in (data_home, root / "usr/local/share", root / "usr/share")]
    for manifest in sorted(path for store in stores for path in store.glob("manifests/*/*/manifest.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            fields = json.loads(manifest.read_bytes())
            filename = fields["hef_filename"] if "hef_filename" in fields else f"sha256_{fields['hef_h10h']}"
            for blob in filter(Path.is_file, (store / "blob" / filename for store in stores)):
                hef_paths.setdefault(":".join(manifest.parts[-3:-1]), blob)
    return {name: hef_paths[name] for name in sorted(hef_paths, key=rank_model_name) if _is_supported(name, speech)}


def _is_supported(name: str, speech: bool) -> bool:
    # Hailo stores vision models in the same directory, so a model is recognised by its name.
    return bool(re.match("whisper" if speech else r"(?!.*-vl)(qwen|llama|deepseek|gemma)", name, re.I))


def _get_release() -> str:
    """Return the installed HailoRT's version as Hailo's URLs spell it, such as `v5.1.1`."""
    return "v" + ".".join(map(str, hailo_device.check_runtime().version))


def find_hef(target: str, cache_dir: Path, *, speech: bool = False) -> tuple[str, Path, str]:
    """Return the model's name, its path, and the URL to download it from, which is "" if it is installed.

    `target` is a path, a name from `list_hefs`, a name that Hailo publishes, or "" for the preferred model.
    """
    path = Path(target).expanduser()
    if target and path.is_file():
        return path.stem, path.resolve(), ""
    hef_paths = list_hefs(cache_dir, speech=speech)
    for name, file in hef_paths.items():
        if target.lower().removesuffix(".hef") in ("", name.lower()):
            return name, file, ""
    default_name = "Whisper-Base" if speech else "Qwen2.5-1.5B-Instruct"
    name = target.removesuffix(".hef") or default_name
    if not (re.fullmatch(r"[\w.-]+", name) and _is_supported(name, speech)):
        raise ModelError(
            f"There is no HEF {target}. Installed: {', '.join(hef_paths) or 'none'}. "
            f"Give a file's path, or a name that Hailo publishes, such as {default_name}."
        )
    if problem := hailo_device.check_runtime().error_message:
        raise ModelError(f"{name} is not installed, and its download depends on the HailoRT version. {problem}")
    release = _get_release()
    return name, cache_dir / "hefs" / release / f"{name}.hef", f"{BASE_URL}/{release}/blob/{name}.hef"


def fetch_hef(target: str, cache_dir: Path, *, speech: bool = False) -> tuple[str, Path]:
    """Return the name and path that `find_hef` gives, after downloading the file if it is not installed."""
    name, path, url = find_hef(target, cache_dir, speech=speech)
    return name, hub.download_file(url, path) if url else path
