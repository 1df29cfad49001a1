"""The reranker's training data and its generator."""

from itertools import islice

import pytest

from hailo_lab.routing.encoding import TYPE_COUNT, Encoder
from hailo_lab.routing.labels import HEADS
from training.samples import SampleGenerator
from training.toolsets import load_toolsets, split_toolsets


def generate_samples(toolsets, seed):
    return list(islice(SampleGenerator(toolsets, Encoder(lambda word: [len(word) + 1000]), seed).generate(), 3000))


def test_no_validation_tool_set_is_trained_on():
    training, validation = ({toolset.name for toolset in toolsets} for toolsets in split_toolsets())
    assert validation and not training & validation


@pytest.mark.slow
def test_a_seed_determines_the_samples_and_they_train_every_sequence_head():
    toolsets = split_toolsets()[0]
    samples = generate_samples(toolsets, 1)
    assert samples == generate_samples(toolsets, 1) != generate_samples(toolsets, 2)
    assert {head for sample in samples for head in sample.labels} == set(list(HEADS)[: list(HEADS).index("boundary")])
    assert all(len(sample.ids) == len(sample.types) and max(sample.types) < TYPE_COUNT for sample in samples)
    assert all(start <= end < len(sample.ids) for sample in samples for _, start, end in sample.pointers)


def test_an_invalid_line_is_reported_with_its_number(tmp_path):
    (tmp_path / "sets.txt").write_text("== shed\nacts fan: Run the fan.\n  * set the fan to {speed}\n")
    with pytest.raises(ValueError, match=r"sets\.txt:3: no parameter named 'speed'"):
        load_toolsets(tmp_path / "sets.txt")
