"""Start JupyterLab with `hailo-lab lab`, and control it through a browser page."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

TOKEN = "only-for-this-test"


@contextmanager
def serve_jupyterlab(directory, **variables):
    """Yield the URL of a JupyterLab with isolated settings. Its notebooks are in `directory / "course"`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config = {
        "LabApp": {
            "expose_app_in_browser": True,
            "news_url": None,
            "extension_manager": "readonly",
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
    }
    (directory / "jupyter_server_config.json").write_text(json.dumps(config))
    notification_settings = (
        directory / "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    )
    notification_settings.parent.mkdir(parents=True, exist_ok=True)
    notification_settings.write_text('{"fetchNews": "false"}')
    directory_variables = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"], str(directory))
    command = [Path(sys.executable).with_name("hailo-lab"), "lab", directory / "course"]
    command += ["--no-browser", "--allow-root", f"--port={port}"]
    with (directory / "server.log").open("w") as log:
        environment = os.environ | directory_variables | {"JUPYTER_TOKEN": TOKEN} | variables
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while "is running at" not in (log := (directory / "server.log").read_text()):
            assert server.poll() is None, log
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


class Notebook:
    """A new notebook of code cells, open in `page`."""

    def __init__(self, page, url, path, cells, theme="Light"):
        self.page = page
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel), path
        )
        page.set_default_timeout(90_000)
        page.goto(f"{url}/doc/workspaces/{path.stem}/tree/{path.name}?token={TOKEN}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        self.execute_command("apputils:change-theme", theme=f"JupyterLab {theme}")
        page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {theme}']", state="attached")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0, timeout=30_000)

    def execute_command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def run_cell(self, index):
        """Run the cell at `index`, wait for it, and return its output area."""
        self.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        self.execute_command("notebook:run-cell")
        return self.page.locator(".jp-Cell").nth(index).locator(".jp-OutputArea")
