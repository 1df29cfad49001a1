"""The saved course notebooks, and Lab in a real kernel. `pytest --nbval-lax notebooks` executes the course."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TESTS = Path(__file__).parents[1]
COURSE = sorted((TESTS.parent / "notebooks").glob("*.ipynb"))


def execute_cells(directory, *sources):
    """Execute each of `sources` as a cell in a new kernel, and return the outputs by cell."""
    cells = [f"import sys; sys.path.append({str(TESTS)!r})", *sources]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": directory}}).execute()
    return [cell.outputs for cell in notebook.cells[1:]]


def parse_code_cells(path):
    """Return the syntax tree of each Python cell. A `%%writefile` cell is the content of another file."""
    sources = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    return [ast.parse(source) for source in sources if not source.startswith("%%")]


def find_nodes(trees, node_type):
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, node_type)]


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_all_imports_are_in_the_first_cell(path):
    late_imports = find_nodes(parse_code_cells(path)[1:], ast.Import | ast.ImportFrom)
    assert list(map(ast.unparse, late_imports)) == []


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_assertions_have_their_own_cells_and_state_the_expected_result(path):
    check_cells = [tree for tree in parse_code_cells(path) if find_nodes([tree], ast.Assert)]
    assert check_cells
    for statement in (statement for tree in check_cells for statement in tree.body):
        source = ast.unparse(statement)
        assert isinstance(statement, ast.Assert) and "lab.ask(" not in source, source
        assert statement.msg and "Expected" in ast.unparse(statement.msg), source


@pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)
def test_a_saved_notebook_renders_without_a_kernel(path):
    text, cells = path.read_text(encoding="utf-8"), nbformat.read(path, 4).cells
    assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
    assert "widget-view" not in text and '"output_type": "error"' not in text
    assert '"hailo_lab": "still"' not in text
    assert len(text) < 300_000
    assert "## Exercise" in cells[-1].source
    assert all((path.parent / link).exists() for link in re.findall(r"\]\((\w+\.ipynb)\)", text))


@pytest.mark.slow
def test_an_answer_is_shown_once_and_can_be_shown_again(tmp_path):
    _, first_outputs, second_outputs = execute_cells(
        tmp_path,
        "from hailo_lab import Lab; from hailo_lab.testing import *; "
        "lab = Lab(ScriptedModel('Hello there.'), config={'model_only': True})",
        "(reply := lab.ask('Hello'))",
        "reply",
    )
    assert [output.data["text/plain"] for output in first_outputs + second_outputs] == ["Hello there."] * 2
    assert "no tool ran" in second_outputs[0].data["text/html"]


@pytest.mark.slow
def test_a_rerun_reuses_the_hailo_and_a_busy_error_names_the_fix(tmp_path):
    start = "lab = Lab('hailo'); first = globals().get('first', lab.model)"
    *_, reused, _, busy = execute_cells(
        tmp_path,
        "import pathlib, pytest, fake_hailo_platform; from hailo_lab import Lab\n"
        "board = fake_hailo_platform.install_fake_platform(pytest.MonkeyPatch(), pathlib.Path.cwd())",
        start + "; old = lab",
        start,
        "lab.model is first, len(board.devices)",
        "old.close(); lab.close(); other_kernel = sys.modules['hailo_platform'].VDevice()",
        start,
    )
    assert reused[0].data["text/plain"] == "(True, 1)"
    assert "busy" in busy[0].evalue and "lab.close()" in busy[0].evalue


@pytest.mark.model
def test_notebook_assertions_pass_repeatedly_and_fail_on_a_wrong_color(tmp_path):
    hello = nbformat.read(COURSE[0], 4)
    del hello.cells[next(i for i, cell in enumerate(hello.cells) if cell.source.startswith("assert")) + 1 :]
    for run in range(5):
        nbformat.write(hello, tmp_path / f"run{run}.ipynb")
    hello.cells.insert(-1, nbformat.v4.new_code_cell("lab.led.set(color='green')"))
    nbformat.write(hello, tmp_path / "wrong.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval-lax", "--tb=no", "-rf"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"FAILED (\w+)\.ipynb", result.stdout) == ["wrong"], result.stdout
