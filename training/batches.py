"""Stream batches of samples, chosen by importance sampling: the network's errors are kept more often."""

import copy
import warnings
from collections.abc import Iterator
from itertools import batched, islice
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, get_worker_info
from transformers import AutoTokenizer

from hailo_lab.routing.encoding import Encoder
from training.model import Batch, RerankerNetwork, collate_samples, compute_errors, convert_to_tensors
from training.samples import Sample, SampleGenerator
from training.toolsets import ToolSet

BATCHES_PER_POOL = 32
_ERROR_FLOOR = 0.03


class BatchStream(IterableDataset[Batch]):
    """Endless batches of samples with similar lengths. Each worker process has its own seed.

    With `scorer`, whose weights must be in shared memory, about one of `oversampling` samples is kept.
    """

    def __init__(
        self,
        toolsets: list[ToolSet],
        base: str,
        batch_size: int,
        seed: int,
        scorer: RerankerNetwork | None = None,
        oversampling: int = 1,
    ) -> None:
        self._toolsets, self._base, self._batch_size, self._seed = toolsets, base, batch_size, seed
        self._scorer, self._oversampling = scorer, oversampling

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        seed = self._seed * 1000 + (worker.id if worker else 0)
        tokenizer, random = AutoTokenizer.from_pretrained(self._base), Random(seed)
        encoder = Encoder(lambda word: tokenizer.encode(word, add_special_tokens=False))
        samples = SampleGenerator(self._toolsets, encoder, seed).generate()
        while True:
            pool = list(islice(samples, self._batch_size * BATCHES_PER_POOL * self._oversampling))
            if self._scorer:
                pool = _select_samples(pool, self._scorer, 1 / self._oversampling, random)
            # The random factor mixes short and long kinds of sample in one batch.
            pool.sort(key=lambda sample: len(sample.ids) * random.uniform(0.95, 1.05))
            size = -(-len(pool) // BATCHES_PER_POOL)
            batches = [collate_samples(chunk) for chunk in batched(pool, size, strict=False)]
            random.shuffle(batches)
            yield from batches


def _select_samples(pool: list[Sample], network: RerankerNetwork, fraction: float, random: Random) -> list[Sample]:
    """Keep about `fraction` of `pool`, and weight each kept sample so that the gradient stays unbiased."""
    with warnings.catch_warnings(action="ignore"):
        scorer = torch.ao.quantization.quantize_dynamic(copy.deepcopy(network).eval(), {torch.nn.Linear}, inplace=True)
    pool = sorted(pool, key=lambda sample: len(sample.ids))
    with torch.no_grad():
        batches = (convert_to_tensors(collate_samples(chunk), "cpu") for chunk in batched(pool, 16, strict=False))
        errors = torch.cat([compute_errors(scorer, batch) for batch in batches]).numpy()
    probabilities = _scale_to_mean(errors + _ERROR_FLOOR, fraction)
    for sample, probability in zip(pool, probabilities, strict=True):
        sample.weight = fraction / float(probability)
    return [sample for sample, probability in zip(pool, probabilities, strict=True) if random.random() < probability]


def _scale_to_mean(values: NDArray[np.float32], mean: float) -> NDArray[np.float32]:
    """Return probabilities that are proportional to `values`, at most 1, and average `mean`."""
    for _ in range(20):
        values = np.minimum(values * mean / values.mean(), 1)
    return values
