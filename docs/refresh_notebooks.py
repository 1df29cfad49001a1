"""Run the notebooks in place, and keep the outputs that render without a kernel, as on GitHub.

Usage: python docs/refresh_notebooks.py [NOTEBOOK ...]
"""

import base64
import io
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def refresh_notebook(path: Path) -> None:
    """Execute and rewrite the notebook `path`. Raise if a cell fails or an output contains a local path."""
    notebook = nbformat.read(path, as_version=4)
    options = {"record_timing": False, "store_widget_state": False, "coalesce_streams": True}
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}, **options).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_redundant(output)]
            for data in (output.data for output in cell.outputs if "data" in output):
                data.pop(WIDGET_MIME_TYPE, None)  # With no kernel, it would show only "model not found".
                if "picture" in cell.metadata or "<audio" in data.get("text/html", ""):
                    data.pop("text/html", None)
                if "picture" in cell.metadata:
                    data["image/png"] = _encode_thumbnail(ROOT / "docs" / "images" / cell.metadata.picture)
    notebook.metadata.language_info = {"name": "python"}
    text = nbformat.writes(notebook) + "\n"
    for directory in (ROOT, Path.home()):
        if f"{directory}/" in text:
            raise ValueError(f"{path.name} contains the local path {directory}. Change the cell that prints it.")
    path.write_text(text, encoding="utf-8")


def _is_redundant(output: nbformat.NotebookNode) -> bool:
    """Return whether `output` is a progress bar, or a still picture that duplicates its widget's saved image."""
    return output.get("name") == "stderr" or output.get("metadata", {}).get("hailo_lab") == "still"


def _encode_thumbnail(path: Path) -> str:
    image, buffer = Image.open(path).convert("RGB"), io.BytesIO()
    image.thumbnail((1024, 1400))
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2).save(buffer, "PNG", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


if __name__ == "__main__":
    for notebook_path in [Path(name) for name in sys.argv[1:]] or sorted((ROOT / "notebooks").glob("*.ipynb")):
        start_time = time.monotonic()
        refresh_notebook(notebook_path)
        seconds, size_kb = time.monotonic() - start_time, notebook_path.stat().st_size // 1000
        sys.stdout.write(f"{notebook_path.name}: {seconds:.0f} s, {size_kb} kB\n")
