"""Sentence embeddings from all-MiniLM-L6-v2, and the ONNX session and tokenizer that the reranker shares."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hailo_lab.errors import ModelError
from hailo_lab.runtime.files import write_file_atomically
from hailo_lab.runtime.hub import fetch_hub_file

REPO = "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 128
_MAX_CACHED_VECTORS = 10_000

type Vectors = NDArray[np.float32]


def open_session(path: Path, remedy: str) -> Any:
    """Load an ONNX model on one thread, because a spinning thread pool would slow the language model."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise ModelError(f"The routing model {path.name} is damaged. {remedy}") from error


@cache
def load_tokenizer() -> Any:
    """Return the BERT WordPiece tokenizer."""
    from tokenizers import Tokenizer

    path = fetch_hub_file(REPO, "tokenizer.json")
    try:
        return Tokenizer.from_file(str(path)).compile()
    except Exception as error:  # The library raises plain Exception.
        raise ModelError(f"The routing model is damaged. Delete {path.parents[2]} and start again.") from error


def tokenize_text(text: str) -> list[int]:
    """Return the token ids of `text`, between [CLS] and [SEP]."""
    return list(load_tokenizer().encode(text.encode(errors="replace").decode(), padding=None, truncation=None).ids)


class Embedder:
    """Unit vectors for sentences. Those of examples and descriptions are cached on disk; a request's never is."""

    def __init__(self, cache_dir: Path) -> None:
        path = fetch_hub_file(REPO, "onnx/model_quantized.onnx")
        self._session = open_session(path, f"Delete {path.parents[3]} and start again.")
        self._cache_path = cache_dir / "embeddings.npz"
        self._lock = threading.Lock()
        self._vectors: dict[str, Vectors] = {}
        # A damaged archive raises errors of many types, and each one is a cache miss.
        with suppress(Exception), np.load(self._cache_path) as saved:
            vectors = saved["vectors"].astype(np.float32)
            if vectors.shape[1:] == (384,) and np.isfinite(vectors).all():
                self._vectors = dict(zip(saved["keys"].tolist(), vectors, strict=True))
        self.embed = lru_cache(maxsize=256)(self._embed)
        self.embed_persistent = lru_cache(maxsize=8)(self._embed_persistent)

    def _embed(self, text: str) -> Vectors:
        ids = np.array([tokenize_text(text)[:_MAX_TOKENS]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector: Vectors = self._session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    def _embed_persistent(self, texts: Sequence[str]) -> Vectors:
        """Return one row for each of `texts`, and save new rows in the disk cache."""
        keys = [hashlib.sha256(f"{REPO} {text!r}".encode()).hexdigest()[:20] for text in texts]
        with self._lock:
            new = {key: self._embed(text) for key, text in zip(keys, texts, strict=True) if key not in self._vectors}
            self._vectors |= new
            rows = np.array([self._vectors[key] for key in keys], dtype=np.float32)
            if new:
                self._vectors = dict(list(self._vectors.items())[-_MAX_CACHED_VECTORS:])
                with suppress(OSError), write_file_atomically(self._cache_path) as path, path.open("wb") as file:
                    np.savez(file, keys=list(self._vectors), vectors=np.array(list(self._vectors.values())))
        return rows


@cache
def load_embedder(cache_dir: Path) -> Embedder:
    """Return the process's one embedder."""
    return Embedder(cache_dir)
