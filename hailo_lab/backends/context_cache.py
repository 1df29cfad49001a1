"""Reuse of the embedded engine's KV cache, so that a request prefills as few tokens as possible."""

import random
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

from hailo_lab.backends.engine import BATCH_SIZE, Engine
from hailo_lab.backends.snapshot_store import SnapshotStore

_MIN_SNAPSHOT_TOKENS = 48
_MIN_SWAP_TOKENS = 12
_MAX_SWAPPED_CONTEXTS = 40
_MAX_SWAPPED_BYTES = 600 * 10**6


def get_common_prefix_length(left: Sequence[int], right: Sequence[int]) -> int:
    """Return the number of leading tokens that are equal in `left` and `right`."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((index for index, (first, second) in pairs if first != second), min(len(left), len(right)))


class _SwappedContext(NamedTuple):
    prefix: list[int]
    suffix: list[int]
    state: Any


class ContextCache:
    """Stores prompt prefixes on disk. Conversations are private, so inactive ones are swapped out only to RAM."""

    def __init__(self, engine: Engine, snapshots: SnapshotStore) -> None:
        self._engine, self._snapshots = engine, snapshots
        self._prefix: list[int] = []
        self._swapped: list[_SwappedContext] = []

    def restore_context(self, tokens: list[int], prefix_length: int) -> None:
        """Load the longest cached start of `tokens`. The first `prefix_length` tokens are the prompt prefix."""
        engine, prefix, suffix = self._engine, tokens[:prefix_length], tokens[prefix_length:]
        cached_length = get_common_prefix_length(engine.tokens, tokens)
        candidates = [context for context in self._swapped if context.prefix == prefix]
        best = max(candidates, key=lambda context: get_common_prefix_length(context.suffix, suffix), default=None)
        if len(engine.tokens) - max(cached_length, len(self._prefix)) >= _MIN_SWAP_TOKENS:
            self._swap_out_context()
        self._prefix = prefix
        if prefix_length - cached_length >= _MIN_SNAPSHOT_TOKENS:
            self._snapshots.load(prefix, engine.load_context)
        cached_length = get_common_prefix_length(engine.tokens, tokens)
        match_length = get_common_prefix_length(best.suffix, suffix) if best else 0
        if best and prefix_length <= cached_length <= prefix_length + match_length - _MIN_SWAP_TOKENS:
            # A longer remainder belongs to another conversation with the same start, which still needs it.
            if len(best.suffix) - match_length < _MIN_SWAP_TOKENS:
                self._swapped = [context for context in self._swapped if context is not best]
            engine.truncate_context(prefix_length)
            if engine.tokens == prefix:
                engine.append_suffix_state(best.suffix, best.state)
        engine.truncate_context(get_common_prefix_length(engine.tokens, tokens))

    def prefill_prefix(self) -> Iterator[str]:
        """Evaluate the uncached part of the prefix and save a snapshot. Yield "" after each batch."""
        uncached_tokens = self._prefix[len(self._engine.tokens) :]
        if len(uncached_tokens) >= _MIN_SNAPSHOT_TOKENS:
            for batch in batched(uncached_tokens, BATCH_SIZE, strict=False):
                self._engine.evaluate_tokens(batch)
                yield ""
            self._snapshots.save(self._prefix, self._engine.save_context)

    def clear_swapped_contexts(self) -> None:
        """Free the conversations that are held in RAM."""
        self._swapped.clear()

    def _swap_out_context(self) -> None:
        start, swapped = len(self._prefix), self._swapped
        state = self._engine.copy_suffix_state(start)
        swapped.append(_SwappedContext(self._prefix, self._engine.tokens[start:], state))
        while len(swapped) > _MAX_SWAPPED_CONTEXTS or sum(len(entry.state) for entry in swapped) > _MAX_SWAPPED_BYTES:
            # Users are served round-robin, so LRU eviction would drop the context that is needed next.
            del swapped[random.randrange(len(swapped))]
