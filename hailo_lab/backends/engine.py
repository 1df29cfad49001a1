"""A wrapper of llama.cpp's C API: tokenization, batch evaluation, and access to the KV cache."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import llama_cpp as cpp
import numpy as np
from numpy.typing import NDArray

from hailo_lab.errors import ModelError

BATCH_SIZE = 64
"""Tokens per evaluation. Larger batches are no faster on a CPU, and they delay cancellation."""

_MAIN_SEQ_ID, _TRANSFER_SEQ_ID = 0, 1

# Python discards a KeyboardInterrupt raised in a ctypes callback, so the log callback is a C function with no effect.
cpp.llama_log_set(ctypes.cast(cast(Any, cpp.llama_max_devices), cpp.llama_log_callback), ctypes.c_void_p())


class Engine:
    """One model with one context. `tokens` lists the tokens in the KV cache. `threads` may change at any time."""

    def __init__(self, path: Path, capacity: int, threads: int) -> None:
        cpp.llama_backend_init()
        params = cpp.llama_model_default_params()
        # llama.cpp repacks the weights for the CPU, so a mapped file would be resident twice.
        params.load_mode = cpp.LLAMA_LOAD_MODE_NONE
        self._model: Any = cpp.llama_model_load_from_file(bytes(path), params)
        if not self._model:
            raise ModelError(
                f"{path} is damaged, or is not a GGUF model that this llama-cpp-python supports. "
                "Delete it and download it again, or choose another model."
            )
        self._vocab: Any = cpp.llama_model_get_vocab(self._model)
        self._vocab_size = cpp.llama_vocab_n_tokens(self._vocab)
        self.capacity = min(capacity, cpp.llama_model_n_ctx_train(self._model))
        self.threads = threads
        self._context = self._create_context()
        self._memory: Any = cpp.llama_get_memory(self._context)
        self._batch = cpp.llama_batch_init(BATCH_SIZE, 0, 1)
        self.tokens: list[int] = []

    def _create_context(self) -> Any:
        params = cpp.llama_context_default_params()
        params.n_ctx, params.n_batch, params.n_ubatch = self.capacity, BATCH_SIZE, BATCH_SIZE
        params.n_threads = params.n_threads_batch = self.threads
        params.n_seq_max, params.kv_unified = 2, True
        # Flash attention is 25% slower on small batches.
        params.flash_attn_type = cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        # 8-bit keys are smaller and slightly faster, but only some head sizes support them.
        for params.type_k in (cpp.GGML_TYPE_Q8_0, cpp.GGML_TYPE_F16):
            if context := cpp.llama_init_from_model(self._model, params):
                return context
        cpp.llama_model_free(self._model)
        raise ModelError(f"Not enough memory for a context of {self.capacity} tokens. Lower HAILO_LAB_CONTEXT_SIZE.")

    def get_metadata(self, key: str) -> str:
        """Return the GGUF metadata value for `key`, or "" if it is missing."""
        buffer = ctypes.create_string_buffer(2**17)
        cpp.llama_model_meta_val_str(self._model, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    def list_control_tokens(self) -> tuple[str, ...]:
        """Return the text of every control token."""
        control_ids = (token for token in range(self._vocab_size) if cpp.llama_vocab_is_control(self._vocab, token))
        return tuple(self.decode_token(token).decode(errors="replace") for token in control_ids)

    def get_bos_and_eos(self) -> tuple[str, str]:
        """Return the text of the BOS and EOS tokens. A missing token is ""."""
        bos, eos = cpp.llama_vocab_bos(self._vocab), cpp.llama_vocab_eos(self._vocab)
        return self.decode_token(bos).decode() if bos >= 0 else "", self.decode_token(eos).decode() if eos >= 0 else ""

    def tokenize(self, text: str, add_bos: bool = False) -> list[int]:
        """Return the token IDs of `text`. With `add_bos`, prepend the BOS token if the model requires it."""
        data = text.encode(errors="replace")
        buffer = (cpp.llama_token * (len(data) + 4))()
        tokens = list(buffer[: cpp.llama_tokenize(self._vocab, data, len(data), buffer, len(buffer), False, True)])
        bos = [cpp.llama_vocab_bos(self._vocab)]
        return bos + tokens if add_bos and cpp.llama_vocab_get_add_bos(self._vocab) and tokens[:1] != bos else tokens

    def decode_token(self, token: int) -> bytes:
        """Return the bytes of `token`."""
        buffer = ctypes.create_string_buffer(256)
        byte_count = cpp.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, True)
        return buffer.raw[:byte_count]

    def is_end_token(self, token: int) -> bool:
        """Return whether the model declares that `token` ends a reply."""
        return bool(cpp.llama_vocab_is_eog(self._vocab, token))

    def evaluate_tokens(self, tokens: Sequence[int], logit_count: int = 0) -> list[NDArray[np.float32]]:
        """Append up to BATCH_SIZE `tokens` and return the logits of the last `logit_count`.

        The arrays are valid until the next call.
        """
        batch: Any = self._batch
        batch.n_tokens = len(tokens)
        first_logit_index = len(tokens) - logit_count
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index] = token, len(self.tokens) + index
            batch.logits[index] = index >= first_logit_index
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, _MAIN_SEQ_ID
        cpp.llama_set_n_threads(self._context, self.threads, self.threads)
        if status := cpp.llama_decode(self._context, batch):
            self.truncate_context(0)
            raise ModelError(f"llama.cpp failed with status {status}. Try again, or free some memory.")
        self.tokens += tokens
        rows = (cpp.llama_get_logits_ith(self._context, index) for index in range(first_logit_index, len(tokens)))
        return [np.ctypeslib.as_array(row, (self._vocab_size,)) for row in rows]

    def truncate_context(self, token_count: int) -> None:
        """Keep only the first `token_count` tokens. A recurrent model cannot truncate, so it is cleared."""
        if not cpp.llama_memory_seq_rm(self._memory, _MAIN_SEQ_ID, token_count, -1):
            cpp.llama_memory_clear(self._memory, False)
            token_count = 0
        del self.tokens[token_count:]

    def copy_suffix_state(self, start: int) -> Any:
        """Return a copy of the KV state from index `start` to the end."""
        cpp.llama_memory_seq_cp(self._memory, _MAIN_SEQ_ID, _TRANSFER_SEQ_ID, start, -1)
        state = (ctypes.c_uint8 * cpp.llama_state_seq_get_size(self._context, _TRANSFER_SEQ_ID))()
        cpp.llama_state_seq_get_data(self._context, state, len(state), _TRANSFER_SEQ_ID)
        cpp.llama_memory_seq_rm(self._memory, _TRANSFER_SEQ_ID, -1, -1)
        return state

    def append_suffix_state(self, tokens: Sequence[int], state: Any) -> None:
        """Append a `state` from `copy_suffix_state`. The context must hold the tokens that preceded it."""
        if cpp.llama_state_seq_set_data(self._context, state, len(state), _TRANSFER_SEQ_ID):
            cpp.llama_memory_seq_cp(self._memory, _TRANSFER_SEQ_ID, _MAIN_SEQ_ID, -1, -1)
            self.tokens += tokens
        cpp.llama_memory_seq_rm(self._memory, _TRANSFER_SEQ_ID, -1, -1)

    def save_context(self, path: Path) -> bool:
        """Write the context to `path` and return whether the file is complete."""
        tokens = (cpp.llama_token * len(self.tokens))(*self.tokens)
        byte_count = cpp.llama_state_seq_save_file(self._context, bytes(path), _MAIN_SEQ_ID, tokens, len(tokens))
        return bool(byte_count) and path.stat().st_size == byte_count

    def load_context(self, path: Path) -> bool:
        """Replace the context with the one in `path`. On failure, clear the context and return False."""
        self.truncate_context(0)
        tokens, token_count = (cpp.llama_token * self.capacity)(), ctypes.c_size_t()
        count_pointer = ctypes.byref(token_count)
        if cpp.llama_state_seq_load_file(self._context, bytes(path), _MAIN_SEQ_ID, tokens, len(tokens), count_pointer):
            self.tokens = list(tokens[: token_count.value])
        else:
            self.truncate_context(0)
        return bool(self.tokens)

    def close(self) -> None:
        """Free the batch, context and model."""
        cpp.llama_batch_free(self._batch)
        cpp.llama_free(self._context)
        cpp.llama_model_free(self._model)
