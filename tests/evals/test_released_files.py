"""Files saved by earlier code at format version 1 must open whole. `released/` is from 0.1.0."""

import json
import shutil
from pathlib import Path

import pytest

from hailo_lab import Prompt
from hailo_lab.evals import Report, dump_cases, load_cases

RELEASED_DIRECTORY = Path(__file__).with_name("released")
ALL_FIELDS_DIRECTORY = Path(__file__).with_name("saved_by_0a812cc")


def test_a_released_prompt_keeps_its_values():
    saved_lines = (RELEASED_DIRECTORY / "prompt.yaml").read_text(encoding="utf-8").splitlines()
    kept_lines = {line for line in saved_lines if not line.startswith(("version:", "sure:", "floor:"))}
    assert kept_lines <= set(Prompt.load(RELEASED_DIRECTORY / "prompt.yaml").to_yaml().splitlines())


def test_released_cases_are_written_back_unchanged():
    assert dump_cases(RELEASED_DIRECTORY / "cases.yaml") == (RELEASED_DIRECTORY / "cases.yaml").read_text(
        encoding="utf-8"
    )


def test_a_report_still_matches_its_cases():
    report = Report.load(RELEASED_DIRECTORY / "report.json")
    assert json.loads(report.to_json()) == json.loads((RELEASED_DIRECTORY / "report.json").read_bytes())
    assert [result.case.key for result in report.results] == [
        case.key for case in load_cases(RELEASED_DIRECTORY / "cases.yaml")
    ]


def is_subset(saved, loaded):
    """Return whether every value in `saved` is at the same path in `loaded`."""
    if isinstance(saved, dict):
        return all(key in loaded and is_subset(value, loaded[key]) for key, value in saved.items())
    if isinstance(saved, list):
        return len(saved) == len(loaded) and all(map(is_subset, saved, loaded))
    return saved == loaded


@pytest.mark.parametrize("name", ["prompt.yaml", "prompt.json"])
def test_a_prompt_with_every_field_keeps_its_values(name):
    saved = json.loads((ALL_FIELDS_DIRECTORY / "prompt.json").read_bytes())
    expected = {key: value for key, value in saved.items() if key not in ("version", "sure", "floor")}
    assert is_subset(expected, Prompt.load(ALL_FIELDS_DIRECTORY / name).model_dump(mode="json"))


def test_cases_with_every_field_are_written_back_unchanged():
    assert dump_cases(ALL_FIELDS_DIRECTORY / "cases.yaml") == (ALL_FIELDS_DIRECTORY / "cases.yaml").read_text(
        encoding="utf-8"
    )


@pytest.mark.parametrize(("name", "complete"), [("report.json", True), ("stopped_report.json", False)])
def test_a_report_with_every_field_keeps_its_values(name, complete):
    report = Report.load(ALL_FIELDS_DIRECTORY / name)
    assert is_subset(json.loads((ALL_FIELDS_DIRECTORY / name).read_bytes()), json.loads(report.to_json()))
    assert report.complete == complete
    assert [result.case for result in report.results] == load_cases(ALL_FIELDS_DIRECTORY / "cases.yaml")[
        : len(report.results)
    ]


@pytest.mark.parametrize("name", ["report.json", "report.html"])
def test_an_old_report_may_be_replaced_by_a_new_one(tmp_path, name):
    path = Path(shutil.copy(ALL_FIELDS_DIRECTORY / name, tmp_path))
    Report(model="newer").save(path)
    assert "newer" in path.read_text(encoding="utf-8")
