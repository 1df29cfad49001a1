"""Saving and loading prompt files."""

import pytest

from hailo_lab import Prompt, Tool


@pytest.mark.parametrize("name", ["p.json", "p.JSON", "p.yaml", "p"])
def test_a_prompt_round_trips_with_any_file_suffix(tmp_path, name):
    prompt = Prompt(system="Réponds vite.")
    prompt.add_example("locker", "Open 00420", {"code": "00420"})
    prompt.save(tmp_path / name)
    assert Prompt.load(tmp_path / name) == prompt


def test_digits_in_an_example_take_the_type_of_their_parameter(tmp_path):
    (tmp_path / "p.yaml").write_text("examples: {dial: [{say: Turn it, arguments: {code: 007, angle: 045}}]}")
    dial = Tool("dial", "D.", {"properties": {"code": {"type": "string"}, "angle": {"type": "number"}}}, dict)
    assert Prompt.load(tmp_path / "p.yaml").get_examples(dial)[0].arguments == {"code": "007", "angle": 45}
