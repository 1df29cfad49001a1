"""`hailo-lab lab`: JupyterLab on the user's own copy of the notebooks."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from hailo_lab.errors import InputError


def launch_jupyterlab(
    output_directory: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The directory for your copy of the notebooks.")
    ] = Path("hailo-notebooks"),
    browser: Annotated[bool, typer.Option(help="Open a browser. Turn it off on a headless Pi.")] = True,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The first port to try, on loopback.")] = 8888,
    allow_root: Annotated[bool, typer.Option("--allow-root", help="Let Jupyter run as root.")] = False,
) -> None:
    """Copy the notebooks to a directory and open JupyterLab there. Existing files are never overwritten."""
    from jupyterlab.labapp import LabApp

    output_directory = output_directory.expanduser().resolve()
    copied_names = copy_notebooks(output_directory)
    typer.echo(
        f"Copied {len(copied_names)} files to {output_directory}. Delete one to get a fresh copy of it next time."
    )
    LabApp.launch_instance(
        [
            f"--ServerApp.root_dir={output_directory}",
            f"--ServerApp.port={port}",
            f"--ServerApp.allow_root={allow_root}",
            f"--LabApp.open_browser={browser}",
            f"--LabApp.default_url=/lab{'/tree/01_hello.ipynb' if '01_hello.ipynb' in copied_names else ''}",
        ]
    )


def copy_notebooks(output_directory: Path) -> list[str]:
    """Copy each packaged notebook file that `output_directory` lacks, and return the copied names."""
    import nbformat.sign

    from hailo_lab.runtime import files

    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory} is a file. Expected a directory for the notebooks.")
    packaged_files = {file.name: file for file in resources.files("hailo_lab.notebooks").iterdir() if file.is_file()}
    missing_names = sorted(
        name for name in packaged_files if not name.startswith(("_", ".")) and not (output_directory / name).exists()
    )
    for name in missing_names:
        text = packaged_files[name].read_text(encoding="utf-8")
        files.write_text(output_directory / name, text)
        if name.endswith(".ipynb"):
            # Jupyter renders saved SVG and CSS outputs only in a signed notebook.
            nbformat.sign.NotebookNotary().sign(nbformat.reads(text, as_version=4))
    return missing_names
