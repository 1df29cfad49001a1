"""The context of a Hailo LLM. It can only be appended to, cleared, or replaced with a snapshot."""

import math
import struct
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from hailo_lab.backends.snapshot_store import SnapshotStore
from hailo_lab.errors import ModelError
from hailo_lab.hailo_device import translate_hailort_errors

_MIN_SNAPSHOT_TOKENS = 192
"""A snapshot costs one extra prefill pass, which processes 96 tokens."""

_SNAPSHOT_HEADER = struct.Struct("<d")  # The seconds that the prefix took to prefill.


class HailoContext:
    """Tracks the device's context. `text` is its exact content, or None if unknown. Not thread-safe."""

    def __init__(self, llm: Any, snapshots: SnapshotStore, timeout: float) -> None:
        self._llm, self._snapshots, self.timeout = llm, snapshots, timeout
        self.end_tokens: tuple[str, ...] = tuple(llm.get_stop_tokens())
        self.text: str | None = None
        self._stop_tokens = self.end_tokens
        self._prefill_seconds: dict[str, float] = {}
        self._load_seconds = 0.0
        self.completion: Any = None  # Outside `generate_tokens`, it is set only after a timeout.
        # With an empty recovery sequence, the device appends no hidden tokens when it reaches the token limit.
        llm.set_generation_recovery_sequence("")

    def reset_to_prefix(self, prefix: str) -> Generator[str, None, int]:
        """Reset the context to `prefix` or to empty, by a snapshot or by prefill, whichever was measured faster.

        Yield "" while waiting. Return the number of characters that were restored from a snapshot.
        """
        self.text = None
        is_snapshot_faster = self._prefill_seconds.get(prefix, math.inf) > self._load_seconds
        if is_snapshot_faster and self._snapshots.load(prefix, lambda path: self._load_snapshot(prefix, path)):
            self.text = prefix
            return len(prefix)
        self._clear_context()
        head = prefix.rstrip()
        if prefix in self._prefill_seconds or head == prefix or len(self._llm.tokenize(prefix)) < _MIN_SNAPSHOT_TOKENS:
            return 0
        # HailoRT 5.1.1 cannot prefill without generating a token, and later versions hold the GIL while they do.
        # So the model generates the last token of the prefix, which is the newline after the role name.
        start_time = monotonic()
        with closing(self.generate_tokens(head, 1)) as outputs:
            for _ in outputs:
                yield ""
        self._prefill_seconds[prefix] = monotonic() - start_time
        if self.text != prefix:
            self._clear_context()
        elif self._prefill_seconds[prefix] > self._load_seconds:
            self._snapshots.save(prefix, lambda path: self._save_snapshot(prefix, path))
        return 0

    def _clear_context(self) -> None:
        self._llm.clear_context()
        self.text = ""

    def _save_snapshot(self, prefix: str, path: Path) -> bool:
        try:
            with translate_hailort_errors("save a snapshot"):
                state = self._llm.save_context()
        except ModelError as error:
            raise OSError(error) from error
        return bool(path.write_bytes(_SNAPSHOT_HEADER.pack(self._prefill_seconds[prefix]) + bytes(state)))

    def _load_snapshot(self, prefix: str, path: Path) -> bool:
        start_time, data = monotonic(), path.read_bytes()
        try:
            with translate_hailort_errors("load a snapshot"):
                self._llm.load_context(data[_SNAPSHOT_HEADER.size :])
        except ModelError:
            return False
        self._load_seconds = monotonic() - start_time
        (self._prefill_seconds[prefix],) = _SNAPSHOT_HEADER.unpack_from(data)
        return True

    def generate_tokens(
        self, text: str, max_tokens: int, temperature: float = 0, stop_sequences: Sequence[str] = ()
    ) -> Generator[str | None]:
        """Prefill `text` and yield each generated token, including the end token, or None while none is ready."""
        llm, previous_text, self.text = self._llm, self.text, None
        # The list replaces the default one and matches token IDs, so the caller must also search the text.
        if (stop_tokens := (*self.end_tokens, *stop_sequences)) != self._stop_tokens:
            llm.set_stop_tokens(list(stop_tokens))
            self._stop_tokens = stop_tokens
        prompt_size = llm.get_context_usage_size() + len(llm.tokenize(text))
        # Only keyword arguments work on every version. temperature=0 is rejected. A penalty of 1 disables it.
        sampling = {"do_sample": temperature > 0, "temperature": temperature or None, "frequency_penalty": 1.0}
        self.completion = completion = llm.generate(prompt=text, max_generated_tokens=max_tokens, **sampling)
        outputs: list[str] = []
        output, deadline = None, 0.0
        try:
            while completion.generation_status.name == "GENERATING":
                output, deadline = None, monotonic() + self.timeout
                while (output := _poll_token(completion, deadline)) is None:
                    yield None
                outputs.append(output)
                yield output
        finally:
            if output is None:
                self.release_completion(deadline - monotonic())
            else:
                self.completion = None
                completion.release()
        # The text is unknown if the last token is a partial character, or if the device rolled back a <think> block.
        if previous_text is not None and outputs[-1] and llm.get_context_usage_size() == prompt_size + len(outputs):
            self.text = previous_text + text + "".join(outputs)

    def release_completion(self, timeout: float = 5) -> bool:
        """Release the open completion, if any. Return False, and keep it, if no token arrives in `timeout` seconds.

        `release` and the completion's destructor wait for the device with the GIL held, so the wait is done here.
        """
        if (completion := self.completion) is None:
            return True
        deadline = monotonic() + timeout
        try:
            while completion.generation_status.name == "GENERATING" and _poll_token(completion, deadline) is None:
                pass
        except Exception as error:  # noqa: BLE001  After any other error, HailoRT's reader thread has ended.
            if type(error).__name__ == "HailoRTTimeout":
                return False
        self.completion = None
        completion.release()
        return True


def _poll_token(completion: Any, deadline: float) -> str | None:
    # A blocking read holds the GIL, which would freeze Jupyter and Gradio. The device keeps generating between polls.
    try:
        return str(completion.read(timeout_ms=1))
    except Exception as error:
        if type(error).__name__ != "HailoRTTimeout" or monotonic() > deadline:
            raise
    sleep(0.01)
    return None
