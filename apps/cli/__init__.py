"""The `hailo-lab` command. Its modules import large libraries inside functions, to keep `--help` fast."""

import io
import sys

import typer

from hailo_lab.apps.cli import (
    app_command,
    chat_commands,
    doctor,
    eval_commands,
    notebook_command,
    tool_commands,
    trust_command,
)
from hailo_lab.apps.cli.terminal import print_error
from hailo_lab.errors import LabError

cli = typer.Typer(
    help="A small local language model that drives an LED strip, a servo and your own tools.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.command("app")(app_command.serve_app)
cli.command("lab")(notebook_command.launch_jupyterlab)
cli.command("chat")(chat_commands.run_chat)
cli.command("ask")(chat_commands.ask_once)
cli.add_typer(tool_commands.tools_cli, name="tools")
cli.command("mcp")(tool_commands.serve_mcp)
cli.command("eval")(eval_commands.evaluate_cases)
cli.command("tune")(eval_commands.tune_prompt)
cli.command("trust")(trust_command.trust_config)
cli.command("doctor")(doctor.run_doctor)


def main() -> None:
    """Run the command in `sys.argv`, or `app` by default. On a LabError, print it and exit with code 1."""
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in {"-h", "--help"}):
        arguments.insert(0, "app")
    try:
        cli(arguments, prog_name="hailo-lab")
    except LabError as error:
        print_error(error)
        sys.exit(1)
