"""The options that commands share, and the settings, tools and Lab that they select."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hailo_lab.apps.cli.terminal import ask_confirmation, print_note
from hailo_lab.errors import InputError

if TYPE_CHECKING:
    from hailo_lab.lab import Lab
    from hailo_lab.registry import Registry
    from hailo_lab.settings import Settings

Model = Annotated[
    str | None, typer.Option("--model", "-m", metavar="NAME", help="Such as embedded, hailo or ollama:qwen2.5:1.5b.")
]
Tools = Annotated[
    list[str] | None,
    typer.Option(
        "--tool",
        "--tools",
        "-t",
        metavar="NAME|PATH",
        help="A path adds the tools in it. Names leave out the other tools. Repeatable.",
    ),
]
Hardware = Annotated[str | None, typer.Option("--hardware", metavar="MODE", help="simulator (the default) or real.")]
Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="PATH", help="A settings file.")]
PromptFile = Annotated[Path | None, typer.Option("--prompt", metavar="PATH", help="A saved prompt.")]
ModelOnly = Annotated[bool, typer.Option("--model-only", help="The model selects calls, with no reranker.")]
Debug = Annotated[bool, typer.Option("--debug", help="Log in detail.")]


def load_command_settings(config: Path | None, debug: bool, **overrides: Any) -> "Settings":
    """Load the settings with `overrides`, and configure logging from them."""
    from hailo_lab.apps.cli import logs
    from hailo_lab.settings import load_settings

    has_terminal = sys.stdin.isatty() and sys.stderr.isatty()
    settings = load_settings(config, confirm_trust=ask_confirmation if has_terminal else None, **overrides)
    logs.configure_logging(settings, debug)
    return settings


def apply_tool_options(registry: "Registry", tool_options: list[str] | None) -> None:
    """Apply `--tool`: load each path. If any option is a tool name, keep only the named and loaded tools."""
    paths = [option for option in tool_options or [] if option not in registry and Path(option).expanduser().exists()]
    names = [option for option in tool_options or [] if option not in paths]
    loaded_names = [tool.name for path in paths for tool in registry.load(Path(path).expanduser())]
    if not tool_options and not registry.settings.tools:
        _report_unloaded_tools()
    for name in names:
        if name not in registry:
            raise InputError(f"Invalid --tool {name!r}: expected a path or one of {', '.join(registry.names)}.")
    if names:
        for name in set(registry.names) - {*names, *loaded_names}:
            registry.remove(name)


def _report_unloaded_tools() -> None:
    """Print a hint if ./tools has tool files, because they are never loaded automatically."""
    from hailo_lab import tools

    directory = Path("tools")
    if any(directory.glob("tool_*.py")) and not directory.samefile(tools.__path__[0]):
        print_note("The tools in ./tools are not loaded. Add --tool tools, or put `tools: [tools]` in hailo_lab.yaml.")


def open_lab(
    model: str | None = None,
    tools: list[str] | None = None,
    hardware: str | None = None,
    config: Path | None = None,
    prompt: Path | None = None,
    debug: bool = False,
    model_only: bool = False,
) -> "Lab":
    """Open a Lab with the shared options. The caller must close it."""
    from hailo_lab.lab import Lab

    settings = load_command_settings(
        config, debug, model=model, hardware=hardware, prompt=prompt, model_only=model_only or None
    )
    return Lab(config=settings, prepare_tools=lambda registry: apply_tool_options(registry, tools))
