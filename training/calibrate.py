"""Print how the shipped weights trade errors at each threshold, on the validation tool sets.

`python -m training.calibrate` needs the package but not PyTorch. The defaults of `run_threshold` and
`MAX_READ_ONLY_RISK` are chosen from its tables.
"""

from itertools import islice

from hailo_lab.routing.encoding import Encoding
from hailo_lab.routing.labels import Effect
from hailo_lab.routing.reranker import load_reranker
from training.samples import SampleGenerator
from training.toolsets import split_toolsets

_SAMPLE_COUNT = 5_000


def print_table(title: str, scores: list[tuple[float, bool]]) -> None:
    """Print the share of the positive and of the negative samples that reach each threshold."""
    positives, negatives = ([score for score, label in scores if label == side] for side in (True, False))
    print(f"\n{title}: {len(positives)} positive, {len(negatives)} negative")
    for threshold in (0.05, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9):
        shares = (sum(score >= threshold for score in side) / len(side) for side in (positives, negatives))
        print("  {:.2f}: {:.1%} of positive, {:.1%} of negative".format(threshold, *shares))


def main() -> None:
    """Score seeded validation samples with the int8 model."""
    reranker = load_reranker()
    samples = list(islice(SampleGenerator(split_toolsets()[1], reranker.encoder, 0).generate(), _SAMPLE_COUNT))
    pairs = list(zip(samples, reranker.predict_all([Encoding(item.ids, item.types) for item in samples]), strict=True))
    acting = [(item, prediction) for item, prediction in pairs if item.labels.get("effect") == Effect.ACTS]
    for head, chosen in (("relevance", acting), ("verified", pairs), ("holds", pairs)):
        print_table(
            head, [(p.get_probability(head), bool(item.labels[head])) for item, p in chosen if head in item.labels]
        )
    tools = [(item.labels["effect"], prediction) for item, prediction in pairs if list(item.labels) == ["effect"]]
    print_table("acts", [(p.get_distribution("effect")[Effect.ACTS], effect == Effect.ACTS) for effect, p in tools])


if __name__ == "__main__":
    main()
