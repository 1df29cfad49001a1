"""`hailo-lab app`."""

import gc
import os
import signal
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from hailo_lab.apps.cli import options


def serve_app(
    model: options.Model = None,
    tools: options.Tools = None,
    hardware: options.Hardware = None,
    config: options.Config = None,
    prompt: options.PromptFile = None,
    model_only: options.ModelOnly = False,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="0.0.0.0 serves your network, behind a login.")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="NUMBER", help="The port to serve on.")] = None,
    share: Annotated[bool, typer.Option("--share", help="Make a public link, behind a login.")] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open the page.")] = False,
    debug: options.Debug = False,
) -> None:
    """Serve the chat page and the REST API (the default command)."""
    # The imports allocate many long-lived objects, which each garbage collection would scan again.
    gc.disable()
    from hailo_lab.apps.server.resources import AppResources

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM must also close the share tunnel.
    settings = options.load_command_settings(
        config,
        debug,
        model=model,
        hardware=hardware,
        prompt=prompt,
        model_only=model_only or None,
        host=host,
        port=port,
    )
    with closing(AppResources(settings)) as resources:
        options.apply_tool_options(resources.tools, tools)
        resources.start_loading()
        # The model loads during Gradio's slow import. Gradio would also import the MCP SDK, which the page never uses.
        with _block_import("mcp"):
            from hailo_lab.apps.web import AppServer

        with closing(AppServer(resources, share=share)) as server:
            gc.freeze()
            gc.enable()
            typer.echo(f"{server}\nCtrl-C stops it.")
            if not no_browser:
                _open_browser(server.url)
            server.wait()


@contextmanager
def _block_import(module_name: str) -> Iterator[None]:
    """Make `import module_name` raise ImportError inside the block, unless it has already been imported."""
    sys.modules.setdefault(module_name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module_name] is None:
            del sys.modules[module_name]


def _open_browser(url: str) -> None:
    # Without a desktop, as on a headless Pi, `webbrowser` would start a text browser in this terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"])):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
