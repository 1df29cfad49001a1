"""Whisper on the CPU, through CTranslate2."""

import hashlib
import json
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors import SafetensorError
from tokenizers import Tokenizer

from hailo_lab.errors import InputError, ModelError
from hailo_lab.runtime.hub import build_file_once, fetch_hub_file
from hailo_lab.settings import Settings
from hailo_lab.voice.audio import SAMPLE_RATE, Samples
from hailo_lab.voice.whisper_convert import convert_checkpoint

MODEL_SIZES = ("tiny", "base", "small", "tiny.en", "base.en", "small.en")
CONFIG_FILES = ("config.json", "generation_config.json", "preprocessor_config.json", "tokenizer.json")
FFT_SIZE, HOP_SIZE = 400, 160
# Whisper was trained on audio padded to 30 s. A 15 s window is as accurate on commands, and over twice as fast.
FULL_WINDOW_SECONDS, SHORT_WINDOW_SECONDS = 30, 15


class CpuWhisper:
    """`name` is one of `MODEL_SIZES`, or a hub repository or directory with a safetensors Whisper checkpoint."""

    max_segment_seconds = 28

    def __init__(self, name: str, settings: Settings) -> None:
        get_file, cache_key = _locate_checkpoint(name)
        path = settings.cache_dir / "models" / f"whisper-{hashlib.sha256(cache_key.encode()).hexdigest()[:12]}.zip"
        try:
            try:
                files = _read_zip(build_file_once(path, partial(convert_checkpoint, get_file)))
            except zipfile.BadZipFile:
                path.unlink()
                files = _read_zip(build_file_once(path, partial(convert_checkpoint, get_file)))
            self._mel_filters = np.array(json.loads(files["preprocessor_config.json"])["mel_filters"], np.float32)
        except (KeyError, ValueError, OSError, SafetensorError) as error:
            raise ModelError(f"Cannot use {name} as a Whisper model ({error!r}). Try base or small.") from error
        self._tokenizer = Tokenizer.from_str(files["tokenizer.json"].decode()).compile()
        self._model = ctranslate2.models.Whisper(name, files=files, intra_threads=settings.threads or 0)

    def transcribe_samples(self, samples: Samples, language: str) -> str:
        """Return the transcript of 16 kHz mono `samples`."""
        prompt = self._encode_prompt(language)
        if len(samples) < SHORT_WINDOW_SECONDS * SAMPLE_RATE * 2 / 3:
            text = self._decode_window(samples, prompt, SHORT_WINDOW_SECONDS)
            if not has_repeated_words(text):
                return text
        return self._decode_window(samples, prompt, FULL_WINDOW_SECONDS)

    def _encode_prompt(self, language: str) -> list[int]:
        is_multilingual = self._model.is_multilingual
        token_names = ["startoftranscript", *([language, "transcribe"] if is_multilingual else []), "notimestamps"]
        ids = self._tokenizer.encode("".join(f"<|{name}|>" for name in token_names), add_special_tokens=False).ids
        if len(ids) != len(token_names) or not (is_multilingual or language == "en"):
            raise InputError(
                f"This Whisper model does not support language={language!r}. Use a code such as en, de or fr. "
                "A model whose name ends in .en supports only en."
            )
        return list(ids)

    def _decode_window(self, samples: Samples, prompt: list[int], window_seconds: int) -> str:
        offset = SAMPLE_RATE // 10  # Whisper often drops a word that starts at sample 0.
        padded = np.pad(np.pad(samples, (offset, window_seconds * SAMPLE_RATE - offset - len(samples))), FFT_SIZE // 2)
        frames = sliding_window_view(padded, FFT_SIZE)[:-1:HOP_SIZE] * np.hanning(FFT_SIZE + 1)[:-1].astype(np.float32)
        # einsum, because the threads of a BLAS product would still be spinning while the model runs.
        mel = np.einsum("mf,tf->mt", self._mel_filters, np.abs(np.fft.rfft(frames)) ** 2)
        mel = np.log10(np.maximum(mel, 1e-10))
        features = np.ascontiguousarray((np.maximum(mel, mel.max() - 8)[None] + 4) / 4, np.float32)
        max_tokens = min(448, 40 + 24 * len(samples) // SAMPLE_RATE)
        result = self._model.generate(ctranslate2.StorageView.from_array(features), [prompt], max_length=max_tokens)
        return str(self._tokenizer.decode(result[0].sequences_ids[0]))


def has_repeated_words(text: str) -> bool:
    """Return whether a phrase occurs twice in a row. The short window can cause that, and duplicate a command."""
    words = " ".join(re.findall(r"\w+", text.lower()))
    return bool(re.search(r"( .+)\1 ", f" {words} "))


def _locate_checkpoint(name: str) -> tuple[Callable[[str], Path], str]:
    """Return a function that locates each checkpoint file, and a cache key that changes with the checkpoint."""
    directory = Path(name).expanduser()
    if name.lower() not in MODEL_SIZES and (weights := directory / "model.safetensors").is_file():
        if missing_files := [file for file in CONFIG_FILES if not (directory / file).is_file()]:
            raise InputError(f"{directory} lacks {', '.join(missing_files)}. Copy the complete checkpoint there.")
        return directory.joinpath, f"{weights.resolve()} {weights.stat().st_mtime_ns}"
    repo = f"openai/whisper-{name.lower()}" if name.lower() in MODEL_SIZES else name
    if (repo == name and directory.is_dir()) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo):
        raise InputError(
            f"Unknown whisper_model {name!r}: expected {', '.join(MODEL_SIZES)}, hailo, a hub repository, "
            "or a directory that contains model.safetensors."
        )
    return partial(fetch_hub_file, repo), repo


def _read_zip(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
