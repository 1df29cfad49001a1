"""The reranker's network, its batches and its loss."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

from hailo_lab.routing.encoding import CANDIDATE_TYPE, REQUEST_TYPE, TYPE_COUNT
from hailo_lab.routing.labels import HEADS, OUTPUT_SIZE, POINTER_SIZE
from training.samples import Sample

SEQUENCE_HEADS = tuple(HEADS)[: tuple(HEADS).index("boundary")]
_TOKEN_HEADS = {"boundaries": "boundary", "timings": "timing", "options": "option", "sources": "source"}
# The weight of one label. A head that is not listed has 1.
_LOSS_WEIGHTS = {"relevance": 1.5, "verified": 1.5, "intent": 0.5, "otherwise": 0.3, "follows": 0.4, "effect": 0.15}
_LOSS_WEIGHTS |= {"boundaries": 0.5, "options": 0.6, "timings": 0.4, "pointers": 0.4, "sources": 1.0}
_LABEL_SMOOTHING = 0.005

type Batch = dict[str, NDArray[Any]]


class RerankerNetwork(nn.Module):
    """A BERT encoder with frozen word embeddings, more token types, and one output layer for all heads.

    The heads also read a summary of the step's words from the middle layer, because the base model's last layer keeps
    little besides relevance.
    """

    def __init__(self, base: str, dropout: float) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(
            base, add_pooling_layer=False, hidden_dropout_prob=dropout, dtype=torch.float32
        )
        embeddings, size = self.encoder.embeddings, self.encoder.config.hidden_size
        embeddings.word_embeddings.weight.requires_grad = False
        pretrained_types = embeddings.token_type_embeddings.weight.detach()
        types = pretrained_types[[int(index >= CANDIDATE_TYPE) for index in range(TYPE_COUNT)]]
        embeddings.token_type_embeddings = nn.Embedding.from_pretrained(types + 0.01 * torch.randn_like(types), False)
        self.head = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, OUTPUT_SIZE))
        self.summary = nn.Linear(2 * size, size, bias=False)
        nn.init.zeros_(self.summary.weight)

    def forward(self, ids: Tensor, types: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return OUTPUT_SIZE logits for each token. `mask` is False at padding."""
        embeddings = self.encoder.embeddings
        positions = torch.arange(ids.shape[1], device=ids.device)
        hidden = embeddings.word_embeddings(ids) + embeddings.token_type_embeddings(types)
        hidden = embeddings.dropout(embeddings.LayerNorm(hidden + embeddings.position_embeddings(positions)))
        attention_mask = None if mask is None else mask[:, None, None, :]
        layers = self.encoder.encoder.layer
        for index, layer in enumerate(layers, 1):
            attention = layer.attention.self
            query, key, value = (
                projection(hidden).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
                for projection in (attention.query, attention.key, attention.value)
            )
            attended = _compute_attention(query, key, value, attention_mask)
            hidden = layer.attention.output(attended.transpose(1, 2).flatten(2), hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
            if index == len(layers) // 2:
                is_focus = ((types < REQUEST_TYPE) & (ids != 0))[:, :, None]
                mean, maximum = (hidden * is_focus).sum(1) / is_focus.sum(1), torch.where(is_focus, hidden, -9).amax(1)
                summary = self.summary(torch.cat([mean, maximum - maximum.mean(1, keepdim=True)], 1))
        output: Tensor = self.head(hidden + summary[:, None])
        return output


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    if query.is_cuda:
        return functional.scaled_dot_product_attention(query, key, value, mask)
    # On a CPU, the fused kernel's backward pass is several times slower for short sequences.
    scores = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
    return (scores if mask is None else scores.masked_fill(~mask, -1e4)).softmax(3) @ value


def collate_samples(samples: Sequence[Sample]) -> Batch:
    """Pad `samples` into arrays. Each label array has a row of the sample index, token indexes and class."""
    length = -(-max(len(sample.ids) for sample in samples) // 4) * 4
    batch = {name: np.zeros((len(samples), length), np.int64) for name in ("ids", "types")}
    for row, sample in enumerate(samples):
        batch["ids"][row, : len(sample.ids)], batch["types"][row, : len(sample.ids)] = sample.ids, sample.types
    for name in SEQUENCE_HEADS:
        rows = [(row, 0, sample.labels[name]) for row, sample in enumerate(samples) if name in sample.labels]
        batch[name] = np.array(rows, np.int64).reshape(-1, 3)
    for name, width in (dict.fromkeys(_TOKEN_HEADS, 3) | {"pointers": 4}).items():
        labels = [(row, *label) for row, sample in enumerate(samples) for label in getattr(sample, name)]
        batch[name] = np.array(labels, np.int64).reshape(-1, width)
    return batch | {"weights": np.array([sample.weight for sample in samples], np.float32)}


def convert_to_tensors(batch: Batch, device: str) -> dict[str, Tensor]:
    """Return the arrays of `batch` on `device`."""
    return {name: torch.as_tensor(array).to(device) for name, array in batch.items()}


class Logits(NamedTuple):
    """For each label of one head: its logits, its expected class and its sample's index."""

    scores: Tensor
    expected: Tensor
    sample_indexes: Tensor


def compute_logits(network: RerankerNetwork, batch: dict[str, Tensor]) -> dict[str, Logits]:
    """Return the logits of each label array that is not empty."""
    mask = batch["ids"] != 0
    with torch.autocast(mask.device.type, torch.bfloat16, enabled=mask.is_cuda):
        output = network(batch["ids"], batch["types"], mask).float()
    heads = {name: name for name in SEQUENCE_HEADS} | _TOKEN_HEADS
    logits = {}
    for name, head in heads.items():
        if len(labels := batch[name]):
            logits[name] = Logits(output[labels[:, 0], labels[:, 1]][:, HEADS[head]], labels[:, 2], labels[:, 0])
    if len(labels := batch["pointers"]):
        rows, markers, scores = output[labels[:, 0]], output[labels[:, 0], labels[:, 1]], []
        for side in ("start", "end"):
            score = torch.einsum("nd,ntd->nt", markers[:, HEADS[f"{side}_query"]], rows[:, :, HEADS[f"{side}_key"]])
            scores.append((score / POINTER_SIZE**0.5).masked_fill(~mask[labels[:, 0]], -1e4))
        logits["pointers"] = Logits(torch.cat(scores), labels[:, 2:].T.flatten(), labels[:, 0].repeat(2))
    return logits


def compute_loss(network: RerankerNetwork, batch: dict[str, Tensor]) -> Tensor:
    """Return the weighted sum of the cross-entropies of all labels."""
    losses = []
    for name, logits in compute_logits(network, batch).items():
        smoothing = 0 if name in ("boundaries", "timings", "pointers") else _LABEL_SMOOTHING
        weights = _LOSS_WEIGHTS.get(name, 1.0) * batch["weights"][logits.sample_indexes]
        losses.append(weights @ _compute_cross_entropies(logits, smoothing))
    return torch.stack(losses).sum()


def compute_errors(network: RerankerNetwork, batch: dict[str, Tensor]) -> Tensor:
    """Return each sample's error, which approximates the norm of its gradient."""
    squares = torch.zeros(len(batch["ids"]))
    for name, logits in compute_logits(network, batch).items():
        errors = _LOSS_WEIGHTS.get(name, 1.0) * (1 - torch.exp(-_compute_cross_entropies(logits, 0)))
        squares.index_add_(0, logits.sample_indexes, errors**2)
    return squares.sqrt()


def _compute_cross_entropies(logits: Logits, smoothing: float) -> Tensor:
    scores = logits.scores
    if scores.shape[1] == 1:
        scores = functional.pad(scores, (1, 0))
    return functional.cross_entropy(scores, logits.expected, reduction="none", label_smoothing=smoothing)
