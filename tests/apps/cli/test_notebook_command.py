"""`hailo-lab lab` copies the notebooks and never overwrites a file."""

import nbformat.sign
import pytest

from hailo_lab import LabError
from hailo_lab.apps.cli.notebook_command import copy_notebooks


@pytest.fixture(autouse=True)
def isolate_jupyter(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))


def test_notebooks_are_copied_and_signed(tmp_path):
    copied = copy_notebooks(tmp_path / "cours é")
    assert len([name for name in copied if name.endswith(".ipynb")]) == 11
    assert nbformat.sign.NotebookNotary().check_signature(nbformat.read(tmp_path / "cours é" / copied[0], 4))


def test_edited_notebook_is_kept_and_deleted_one_is_copied_again(tmp_path):
    edited, deleted, *_ = copy_notebooks(tmp_path)
    (tmp_path / edited).write_text("mine")
    (tmp_path / deleted).unlink()
    assert copy_notebooks(tmp_path) == [deleted]
    assert (tmp_path / edited).read_text() == "mine"


def test_output_directory_must_not_be_a_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(LabError, match="Expected a directory"):
        copy_notebooks(tmp_path / "notes")
