"""The terminal's chat loop and its slash commands, shared by typed chat and voice chat."""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import typer

from hailo_lab.apps.cli.terminal import print_error, print_note, print_turn
from hailo_lab.errors import LabError
from hailo_lab.events import Event

if TYPE_CHECKING:
    from hailo_lab.lab import Lab

COMMAND_HELP = "/clear resets the conversation, /context counts its tokens, /tools selects tools, /exit exits."


def run_chat_loop(
    lab: "Lab", read_message: Callable[[], str], stream_turn: Callable[[str], Iterator[Event]], debug: bool
) -> None:
    """Answer each message from `read_message` until /exit or the end of input.

    Ctrl-C during a turn is an emergency stop. Between turns, it exits.
    """
    while True:
        try:
            text = read_message().strip()
        except EOFError:
            print_note("")
            return
        if text.lower() in {"/exit", "/quit"}:
            return
        try:
            if re.fullmatch(r"/[a-zA-Z]+", text):
                _run_command(lab, text.lower())
            elif text:
                print_turn(stream_turn(text), debug)
        except KeyboardInterrupt:
            lab.emergency_stop()
            print_note("\nStopped.")
        except LabError as error:
            print_error(error)


def _run_command(lab: "Lab", command: str) -> None:
    if command == "/clear":
        lab.reset()
        print_note("The conversation is cleared.")
    elif command == "/context":
        context = lab.context()
        parts = ", ".join(f"{part} {token_count}" for part, token_count in context.by_part.items())
        typer.echo(f"{context.used} of {context.capacity} tokens used ({context.used / context.capacity:.0%}): {parts}")
    elif command == "/tools":
        prompt_for_tools(lab)
    else:
        print_note(COMMAND_HELP if command == "/help" else f"Unknown command {command}. {COMMAND_HELP}")


def prompt_for_tools(lab: "Lab") -> None:
    """Print a numbered menu of the tools, and disable those that the user does not select."""
    names_by_number = {str(number): tool.name for number, tool in enumerate(lab.tools, 1)}
    for number, name in names_by_number.items():
        summary = lab.tools[name].description.strip().partition("\n")[0]
        print_note(f"{number:>3}. {name}: {summary[:90]}")
    while names_by_number:
        try:
            words = input("Tools to use, by number or name (Enter for all): ").replace(",", " ").split()
        except EOFError:
            raise typer.Exit from None
        selected_names = {names_by_number.get(word, word) for word in words if word != "all"} or set(
            names_by_number.values()
        )
        if unknown_names := selected_names - set(names_by_number.values()):
            print_error(f"Unknown tool {min(unknown_names)!r}: expected a number or a name from the list.")
        else:
            lab.agent.disabled = set(names_by_number.values()) - selected_names
            return
