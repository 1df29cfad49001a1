"""The models benchmark scores as plain.py does."""

import json

import models
import pytest
import typer

from hailo_lab.testing import ScriptedModel

TOOLS = 'def fill_tank(litres: float) -> str:\n    """Fill the tank."""\n    return "Done."\n'
CALL = '{"name": "fill_tank", "arguments": {"litres": 100.1}}'


def test_rows_pool_the_sets_and_use_the_tolerance_of_plain(tmp_path, monkeypatch, capsys):
    def create_backend(target, settings):
        return ScriptedModel(lambda request: CALL if "Fill it" in request.messages[-1].content else "Done.")

    monkeypatch.setattr("hailo_lab.backends.embedded.EmbeddedBackend", create_backend)
    for name, litres in (("near", 100), ("far", 5)):
        case = {"say": ["Fill it"], "calls": [{"name": "fill_tank", "accept": {"litres": [litres]}}]}
        (tmp_path / f"{name}.jsonl").write_text(f"{json.dumps(case)}\n" * 3)
        (tmp_path / f"{name}_tools.py").write_text(TOOLS)
    with pytest.raises(typer.Exit) as exit_info:
        models.main(["embedded:x"], sorted(tmp_path.glob("*.jsonl")), limit=0, model_only_limit=2)
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[2].split("|")]
    assert (exit_info.value.exit_code, cells[4:7], cells[8]) == (0, ["model-only", "4", "50.0%"], "2")
