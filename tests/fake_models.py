"""The token generators behind the fake Hailo device: a scripted model, or the real one on the CPU."""

import re
import tempfile
from pathlib import Path

import numpy as np

from hailo_lab.testing import CHATML


class ScriptedTokenModel:
    """Generates `reply(last user message)`. As in Qwen, tokens merge punctuation and split non-ASCII text."""

    end_tokens = ("<|im_end|>", "<|endoftext|>")
    _TOKEN = re.compile(rb"<\|\w+\|>|</?think>| ?[A-Za-z]+| ?[!-/:;=-@\[-`{-~]+\n*|.", re.S)

    def __init__(self, reply=lambda user_text: "Hello.", template=CHATML):
        self.reply, self.template = reply, template
        self._vocabulary, self._ids = [], {}

    def tokenize(self, text):
        return self._tokenize_bytes(text.encode())

    def _tokenize_bytes(self, data):
        token_bytes = self._TOKEN.findall(data)
        for key in token_bytes:
            if key not in self._ids:
                self._ids[key] = len(self._vocabulary)
                self._vocabulary.append(key)
        return [self._ids[key] for key in token_bytes]

    def decode_token(self, token):
        return self._vocabulary[token]

    def generate_token(self, context, sample_token):
        text = b"".join(map(self.decode_token, context))
        if text.endswith(b"<|im_start|>user"):
            return self.tokenize("\n")[0]
        history, _, generated = text.rpartition(b"<|im_start|>assistant\n")
        user_text = history.rpartition(b"<|im_start|>user\n")[2].partition(b"<|im_end|>")[0]
        generated = generated.rpartition(b"</think>")[2].lstrip(b"\n")
        answer = self.reply(user_text.decode()).encode()
        remainder = answer[len(generated) :] if answer.startswith(generated) else b""
        return self._tokenize_bytes(remainder + b"<|im_end|>")[0]

    def save_snapshot(self, context):
        pass


class CpuTokenModel:
    """The real model. It evaluates only the part of the fake device's context that llama.cpp has not cached."""

    def __init__(self, gguf_path, threads=2):
        from hailo_lab.backends.engine import Engine

        self._engine = engine = Engine(gguf_path, 2048, threads)
        self.template = engine.get_metadata("tokenizer.chat_template")
        self.end_tokens = (engine.get_bos_and_eos()[1], "<|endoftext|>")
        self.tokenize, self.decode_token = engine.tokenize, engine.decode_token
        self._directory, self._snapshot_paths = tempfile.TemporaryDirectory(prefix="fake-hailo-"), {}

    def generate_token(self, context, sample_token):
        from hailo_lab.backends.context_cache import get_common_prefix_length
        from hailo_lab.backends.engine import BATCH_SIZE

        engine = self._engine
        best = max(self._snapshot_paths, key=lambda snapshot: get_common_prefix_length(snapshot, context), default=())
        if get_common_prefix_length(best, context) > get_common_prefix_length(engine.tokens, context) + BATCH_SIZE:
            engine.load_context(self._snapshot_paths[best])
        engine.truncate_context(get_common_prefix_length(engine.tokens, context[:-1]))
        while len(pending_tokens := context[len(engine.tokens) :]) > BATCH_SIZE:
            engine.evaluate_tokens(pending_tokens[:BATCH_SIZE])
        return sample_token(np.array(engine.evaluate_tokens(pending_tokens, 1)[0]))

    def save_snapshot(self, context):
        """Save llama.cpp's state for `context`, of which the fake device has saved a snapshot."""
        path = self._snapshot_paths.setdefault(
            tuple(context), Path(self._directory.name, str(len(self._snapshot_paths)))
        )
        self._engine.save_context(path)

    def close(self):
        self._engine.close()
        self._directory.cleanup()
