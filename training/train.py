"""Train the reranker and write its int8 ONNX weights: `python -m training.train`."""

import argparse
import os
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import get_linear_schedule_with_warmup

from training.batches import BATCHES_PER_POOL, BatchStream
from training.export import export_network
from training.model import Batch, RerankerNetwork, compute_logits, compute_loss, convert_to_tensors
from training.patterns import assemble_toolsets
from training.toolsets import split_toolsets


def measure_accuracy(network: RerankerNetwork, batches: list[Batch], device: str) -> dict[str, float]:
    """Return the fraction of labels that each head predicts."""
    correct, total = Counter[str](), Counter[str]()
    network.eval()
    with torch.no_grad():
        for batch in batches:
            for name, (scores, expected, _) in compute_logits(network, convert_to_tensors(batch, device)).items():
                predicted = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
                correct[name] += int((predicted == expected).sum())
                total[name] += len(expected)
    network.train()
    return {name: round(correct[name] / total[name], 3) for name in sorted(total)}


def load_batches(network: RerankerNetwork, options: argparse.Namespace, device: str) -> DataLoader[Batch]:
    """Return the training batches. On a CPU, one core trains while another selects samples."""
    toolsets = split_toolsets()[0] + assemble_toolsets(options.seed)
    arguments = (toolsets, options.base, options.batch_size, options.seed)
    if device == "cuda":
        return DataLoader(BatchStream(*arguments), batch_size=None, num_workers=12)
    torch.set_num_threads(max((os.process_cpu_count() or 1) - 1, 1))
    stream = BatchStream(*arguments, network.share_memory(), options.oversampling)
    return DataLoader(stream, batch_size=None, num_workers=1, prefetch_factor=BATCHES_PER_POOL)


def train_network(network: RerankerNetwork, options: argparse.Namespace, device: str) -> None:
    """Run `options.steps` steps, and print the validation accuracy of each head ten times."""
    validation = list(islice(BatchStream(split_toolsets()[1], options.base, options.batch_size, 0), BATCHES_PER_POOL))
    batches = load_batches(network, options, device)
    new_parameters = [*network.head.parameters(), network.summary.weight]
    new_parameters.append(network.encoder.embeddings.token_type_embeddings.weight)
    groups = [
        {"params": network.encoder.encoder.parameters()},
        {"params": new_parameters, "lr": 4 * options.learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, options.learning_rate, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, options.steps // 40, options.steps)
    start_time = time.monotonic()
    for step, batch in enumerate(islice(batches, options.steps), 1):
        (compute_loss(network, convert_to_tensors(batch, device)) / options.batch_size).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 3.0)
        optimizer.step()
        schedule.step()
        network.zero_grad()
        if options.checkpoint and step % 100 == 0:
            torch.save(network.state_dict(), options.checkpoint)
        if step % max(options.steps // 10, 1) == 0:
            accuracy = measure_accuracy(network, validation, device)
            print(f"step {step} of {options.steps}, {time.monotonic() - start_time:.0f} s: {accuracy}", flush=True)


def main() -> None:
    """Train on a GPU if there is one, and on the CPU otherwise. The defaults are those of the shipped weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="cross-encoder/ms-marco-MiniLM-L12-v2", help="a hub id or a directory")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--oversampling", type=int, default=3, help="samples scored for each one trained on a CPU")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("hailo_lab/routing/reranker.onnx"))
    parser.add_argument("--checkpoint", type=Path, help="a file for the float weights, written every 100 steps")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.manual_seed(options.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = RerankerNetwork(options.base, options.dropout).to(device).train()
    train_network(network, options, device)
    export_network(network, options.output)


if __name__ == "__main__":
    main()
