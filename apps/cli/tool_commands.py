"""`hailo-lab tools` and `hailo-lab mcp`. Neither loads a model."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hailo_lab.apps.cli import terminal
from hailo_lab.apps.cli.options import Config, Debug, Hardware, Tools, apply_tool_options, load_command_settings
from hailo_lab.errors import InputError

if TYPE_CHECKING:
    from hailo_lab.registry import Registry

tools_cli = typer.Typer(help="List, show, call and create tools.", rich_markup_mode=None)
ToolName = Annotated[str, typer.Argument(help="The tool's name.")]


@contextmanager
def _open_tools(tools: Tools, config: Config, hardware: Hardware, debug: Debug = False) -> Iterator["Registry"]:
    from hailo_lab.hardware import open_bench
    from hailo_lab.registry import open_registry

    settings = load_command_settings(config, debug, hardware=hardware)
    with closing(open_bench(settings)) as bench:
        # A tool file may print. Stdout must hold only the command's own output.
        with redirect_stdout(sys.stderr):
            registry = open_registry(None, bench, settings)
        try:
            with redirect_stdout(sys.stderr):
                apply_tool_options(registry, tools)
            yield registry
        finally:
            with redirect_stdout(sys.stderr):
                registry.close()


def _print_json(data: Any) -> None:
    typer.echo(terminal.escape_json_controls(json.dumps(data, indent=2, ensure_ascii=False)))


@tools_cli.callback(invoke_without_command=True)
def apply_group_options(context: typer.Context, tools: Tools = None, config: Config = None) -> None:
    """With no command, list the tools."""
    if context.invoked_subcommand is None:
        list_tools(tools, config)
    else:
        # Accept these options before the subcommand as well as after it.
        context.default_map = {context.invoked_subcommand: {"tools": tools, "config": config}}


@tools_cli.command("list")
def list_tools(tools: Tools = None, config: Config = None) -> None:
    """List the tools. The exit code is 1 if a file could not be loaded."""
    with _open_tools(tools, config, "simulator") as registry:
        for tool in registry:
            summary = " ".join(tool.description.split()) + " (needs approval)" * tool.approval
            typer.echo(terminal.escape_control_characters(f"{tool!r}\n    {summary}"))
        if registry.problems:
            raise typer.Exit(1)


@tools_cli.command("show")
def show_tool(name: ToolName, tools: Tools = None, config: Config = None) -> None:
    """Print a tool as the model sees it, as JSON."""
    with _open_tools(tools, config, "simulator") as registry:
        tool = registry[name]
        examples = [example.model_dump(exclude_none=True) for example in tool.examples]
        _print_json({"name": name, "description": tool.description, "parameters": tool.schema, "examples": examples})


@tools_cli.command("call")
def call_tool(
    name: ToolName,
    arguments: Annotated[list[str] | None, typer.Argument(help="NAME=VALUE pairs, or one JSON object.")] = None,
    tools: Tools = None,
    config: Config = None,
    hardware: Hardware = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve the call beforehand.")] = False,
    debug: Debug = False,
) -> None:
    """Run a tool and print its result as JSON. The exit code is 1 if it fails."""
    with _open_tools(tools, config, hardware, debug) as registry:
        validated_call = registry.validate_call(name, _parse_arguments(arguments or []))
        if registry[validated_call.name].approval and not (
            yes or terminal.ask_approval(validated_call.name, validated_call.arguments)
        ):
            raise InputError(f"{validated_call.name} was not approved. Answer y, or pass --yes.")
        with redirect_stdout(sys.stderr):
            result = registry.run_call(validated_call)
        _print_json(result)
        if not result["ok"]:
            with redirect_stdout(sys.stderr):
                registry.close()  # It waits for the cleanup of a call that timed out.
            for late_call in registry.take_late_results():
                terminal.print_note(
                    f"{late_call.name} finished late: {json.dumps(late_call.result, ensure_ascii=False)}"
                )
            raise typer.Exit(1)
        for label, link in registry[validated_call.name].credit.items():
            terminal.print_note(f"{label}: {link}")


def _parse_arguments(words: list[str]) -> Any:
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        try:
            return json.loads(words[0])
        except (ValueError, RecursionError) as error:
            raise InputError(f"The arguments are not JSON: {error}. NAME=VALUE pairs need no quotes.") from None
    if invalid_words := [word for word in words if "=" not in word]:
        raise InputError(f"Invalid argument {invalid_words[0]!r}: expected NAME=VALUE. Quote a value with spaces.")
    return dict(word.split("=", 1) for word in words)


@tools_cli.command("new")
def create_tool(
    name: ToolName,
    output_directory: Annotated[Path, typer.Option("--folder", help="The directory for the file.")] = Path("tools"),
) -> None:
    """Create tool_NAME.py from the template."""
    from hailo_lab.runtime import files

    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or name.lower() == "template":
        raise InputError(
            f"Invalid tool name {name!r}: expected a letter, then up to 63 letters, digits or '_', "
            "as in greenhouse_fan. 'template' is reserved."
        )
    path = output_directory / f"tool_{name}.py"
    if path.exists():
        raise InputError(f"{path} exists. Edit it, or choose another name.")
    template = resources.files("hailo_lab.tools").joinpath("tool_TEMPLATE.py").read_text(encoding="utf-8")
    files.write_text(path, f'"""The {name} tool."""\n' + template.partition("\n")[2].replace("TEMPLATE", name))
    typer.echo(
        f"Wrote {path}. Try it, then edit it:\n  hailo-lab tools call {name} word=hello --tool {output_directory}"
    )


def serve_mcp(tools: Tools = None, config: Config = None, hardware: Hardware = None, debug: Debug = False) -> None:
    """Offer the tools to an MCP client, over standard input and output."""
    from hailo_lab.apps.server import mcp_server

    with _open_tools(tools, config, hardware, debug) as registry:
        mcp_server.serve_tools(registry)
