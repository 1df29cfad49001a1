"""Finds a GGUF file: a local one, the publisher's on the hub, or one converted from safetensors."""

import ctypes
import io
import json
import logging
import re
import shutil
from contextlib import closing, redirect_stderr
from pathlib import Path
from typing import Any

from hailo_lab.errors import ModelError
from hailo_lab.runtime.hub import build_file_once, fetch_hub_file
from hailo_lab.settings import Settings

DEFAULT_REPO = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TOKENIZER_TEST_TEXT = 'Set 12345 LEDs to #ff8800,  then wait 0.5 s.\n\n{"a": [10]}\nIT\'S déjà vu 💡'
_MAX_Q8_PARAMETERS = 10**9  # Smaller models lose too much accuracy at 4 bits.
_WEIGHTS_FILENAME = re.compile(r"model(-\d+-of-\d+)?\.safetensors")

logger = logging.getLogger(__name__)


def fetch_default_gguf(settings: Settings) -> Path:
    """Return the path of the default model, and download it if it is not cached."""
    return find_gguf("", settings)


def find_gguf(target: str, settings: Settings) -> Path:
    """Return the GGUF file for `target`: a path, `owner/name`, `owner/name/file.gguf`, or "" for the default."""
    target = target or DEFAULT_REPO
    path = Path(target).expanduser()
    if path.is_file():
        return path
    parts = target.split("/")
    is_gguf = target.lower().endswith(".gguf")
    if not parts[0][:1].isalnum() or (len(parts) < 3 if is_gguf else len(parts) != 2):
        raise ModelError(f"There is no model file {target}. Give the path of a .gguf file, or a hub repository.")
    if is_gguf:
        return fetch_hub_file("/".join(parts[:2]), "/".join(parts[2:]))
    return _fetch_repo_gguf(target, settings.cache_dir / "models")


def _fetch_repo_gguf(repo: str, models_directory: Path) -> Path:
    stem = repo.replace("/", "--")
    paths = {name: models_directory / f"{stem}-{name}.gguf" for name in ("Q8_0", "Q4_K_M")}
    if cached_path := next(filter(Path.exists, paths.values()), None):
        return cached_path
    file_sizes = _list_file_sizes(repo)
    published = _find_published_gguf(repo, file_sizes)
    weight_sizes = {name: size for name, size in file_sizes.items() if _WEIGHTS_FILENAME.fullmatch(name)}
    parameter_count = sum(weight_sizes.values()) / 2  # Weights are usually published with 16 bits.
    quantization = published[2] if published else "Q8_0" if parameter_count < _MAX_Q8_PARAMETERS else "Q4_K_M"

    def build_gguf(output_path: Path) -> None:
        # The directory is deleted only on success, so that an interrupted download resumes.
        download_directory = models_directory / f"{stem}.download"
        if published:
            logger.warning("Downloading %s. This happens once and takes a few minutes.", published[0])
            shutil.move(fetch_hub_file(*published[:2], download_directory).resolve(), output_path)
        else:
            unquantized_path = _convert_safetensors(repo, list(file_sizes), download_directory)
            logger.warning("Quantizing %s to %s.", repo, quantization)
            _quantize_gguf(unquantized_path, output_path, quantization)
        shutil.rmtree(download_directory)

    return build_file_once(paths[quantization], build_gguf)


def _list_file_sizes(repo: str) -> dict[str, int]:
    from huggingface_hub import list_repo_tree

    try:
        return {entry.path: getattr(entry, "size", 0) for entry in list_repo_tree(repo, recursive=True)}
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not list huggingface.co/{repo}: {cause} Check the name. The first run needs the internet."
        ) from error


def _find_published_gguf(repo: str, file_sizes: dict[str, int]) -> tuple[str, str, str] | None:
    """Return the repository, filename and quantization of a GGUF in `repo` or in `<repo>-GGUF`."""
    if not any(name.lower().endswith(".gguf") for name in file_sizes):
        try:
            file_sizes = _list_file_sizes(repo := f"{repo}-GGUF")
        except ModelError:
            return None
    q8_files, q4_files = (
        [name for name in file_sizes if name.lower().endswith(suffix) and "mmproj" not in name]
        for suffix in ("q8_0.gguf", "q4_k_m.gguf")
    )
    # Q8_0 takes 34 bytes for 32 parameters.
    if q8_files and (not q4_files or file_sizes[q8_files[0]] * 32 / 34 < _MAX_Q8_PARAMETERS):
        return repo, q8_files[0], "Q8_0"
    return (repo, q4_files[0], "Q4_K_M") if q4_files else None


def _convert_safetensors(repo: str, filenames: list[str], directory: Path) -> Path:
    """Write an unquantized GGUF in `directory`. Check the architecture and tokenizer before fetching the weights."""
    from hailo_lab.backends.safetensors_gguf import check_architecture, write_gguf

    def read_file(filename: str) -> str:
        if filename not in filenames:
            raise ModelError(f"{repo} has no Q4_K_M or Q8_0 GGUF file, and no {filename}. Use a GGUF repository.")
        return fetch_hub_file(repo, filename, directory).read_text(encoding="utf-8")

    config = json.loads(read_file("config.json"))
    check_architecture(repo, config)
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    if "chat_template.jinja" in filenames:
        template = read_file("chat_template.jinja")
    elif not isinstance(template := json.loads(read_file("tokenizer_config.json")).get("chat_template"), str):
        raise ModelError(f"{repo} has no chat template. Choose an instruct or chat model.")
    if not (weight_filenames := list(filter(_WEIGHTS_FILENAME.fullmatch, filenames))):
        raise ModelError(f"{repo} has no model.safetensors. Use a GGUF repository of this model.")
    tokenizer, output_path = json.loads(read_file("tokenizer.json")), directory / "full.gguf"
    if not (pre_tokenizer := _find_pre_tokenizer(config, tokenizer, output_path)):
        raise ModelError(f"Cannot convert the tokenizer of {repo}. Use a GGUF repository of this model.")
    logger.warning("Downloading %s. This happens once and takes a few minutes.", repo)
    weight_paths = [fetch_hub_file(repo, filename, directory) for filename in weight_filenames]
    metadata = {
        "general.name": repo.partition("/")[2],
        "tokenizer.ggml.pre": pre_tokenizer,
        "tokenizer.chat_template": template,
    }
    write_gguf(output_path, config, tokenizer, metadata, weight_paths)
    return output_path


def _find_pre_tokenizer(config: dict[str, Any], tokenizer: dict[str, Any], scratch_path: Path) -> str | None:
    """Return the name of the llama.cpp pre-tokenizer that gives the same tokens as the `tokenizers` library."""
    from llama_cpp import Llama
    from tokenizers import Tokenizer

    from hailo_lab.backends.safetensors_gguf import write_gguf

    if "merges" not in tokenizer["model"] or tokenizer["model"].get("byte_fallback"):  # It is not byte-level BPE.
        return None
    encode = Tokenizer.from_str(json.dumps(tokenizer)).compile().encode
    expected = list(encode(_TOKENIZER_TEST_TEXT, add_special_tokens=False).ids)
    for name in ("llama-bpe",) if tokenizer["model"].get("ignore_merges") else ("smollm", "dbrx", "qwen2", "gpt-2"):
        write_gguf(scratch_path, config, tokenizer, {"tokenizer.ggml.pre": name})
        with redirect_stderr(io.StringIO()):  # Llama warns about the size of a context that is never used.
            llama = Llama(str(scratch_path), vocab_only=True, verbose=False)
        with closing(llama):
            if llama.tokenize(_TOKENIZER_TEST_TEXT.encode(), False) == expected:
                return name
    return None


def _quantize_gguf(input_path: Path, output_path: Path, quantization: str) -> None:
    import llama_cpp

    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quantization}")
    params.max_buf_size = 128 * 2**20
    if llama_cpp.llama_model_quantize(bytes(input_path), bytes(output_path), ctypes.byref(params)):
        raise ModelError(f"Could not write the quantized model in {output_path.parent}. Free some disk space.")
