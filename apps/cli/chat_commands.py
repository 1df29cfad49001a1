"""`hailo-lab chat` and `hailo-lab ask`."""

import sys
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from hailo_lab.apps.cli import options
from hailo_lab.apps.cli.chat_loop import COMMAND_HELP, prompt_for_tools, run_chat_loop
from hailo_lab.apps.cli.terminal import ask_approval, print_note, print_turn
from hailo_lab.errors import InputError

if TYPE_CHECKING:
    from hailo_lab.lab import Lab

MAX_PIPED_CHARACTERS = 100_000
FAILURE_ENDINGS = ("error", "rejected", "max_iterations")


def ask_once(
    message: Annotated[list[str], typer.Argument(help="What to ask, or - for standard input.")],
    model: options.Model = None,
    tools: options.Tools = None,
    hardware: options.Hardware = None,
    config: options.Config = None,
    prompt: options.PromptFile = None,
    model_only: options.ModelOnly = False,
    debug: options.Debug = False,
) -> None:
    """Send one message and print the answer. The exit code is 1 if the request fails."""
    text = sys.stdin.read(MAX_PIPED_CHARACTERS) if message == ["-"] else " ".join(message)
    if not text.strip():
        raise InputError('The message is empty. Try: hailo-lab ask "make the light orange"')
    with options.open_lab(model, tools, hardware, config, prompt, debug, model_only) as lab:
        lab.approve = ask_approval
        lab.automations.add_subscriber(partial(_print_firings, lab))
        while (ending := print_turn(lab.stream(text), debug).trace.ending) == "asked":
            if not sys.stdin.isatty():
                print_note(
                    "Stopped at the question: stdin is not a terminal. Reword the message, or use hailo-lab chat."
                )
                return
            if not (text := sys.stdin.readline().strip()):
                return
        _wait_for_automations(lab)
    if ending in FAILURE_ENDINGS:
        raise typer.Exit(1)


def _print_firings(lab: "Lab") -> None:
    for firing in lab.automations.take_unreported_firings():
        print_note(f"  {firing.text}")


def _wait_for_automations(lab: "Lab") -> None:
    """Keep the process alive while automations are pending, since they end with it."""
    if lab.automations:
        print_note("Waiting for the automations. Ctrl-C cancels them.")
    while lab.automations:
        time.sleep(0.1)


def run_chat(
    model: options.Model = None,
    tools: options.Tools = None,
    hardware: options.Hardware = None,
    config: options.Config = None,
    prompt: options.PromptFile = None,
    model_only: options.ModelOnly = False,
    voice: Annotated[bool, typer.Option("--voice", help="Push to talk, and hear the answers.")] = False,
    no_tts: Annotated[bool, typer.Option("--no-tts", help="With --voice, keep the answers silent.")] = False,
    debug: options.Debug = False,
) -> None:
    """Chat in the terminal."""
    with suppress(ImportError):  # readline adds line editing and history to `input`. Windows has both built in.
        import readline  # noqa: F401

    with options.open_lab(model, tools, hardware, config, prompt, debug, model_only) as lab:
        lab.approve = ask_approval
        lab.automations.add_subscriber(partial(_print_firings, lab))
        print_note(f"{lab.model.name} on {'real hardware' if lab.bench.is_real else 'the simulated bench'}")
        if not tools and sys.stdin.isatty():
            prompt_for_tools(lab)
        print_note(COMMAND_HELP)
        lab.agent.warm()
        if voice:
            from hailo_lab.apps.cli import voice_chat

            voice_chat.run_voice_chat(lab, tts=not no_tts, debug=debug)
        else:
            run_chat_loop(lab, lambda: input("you> " if sys.stdin.isatty() else ""), lab.stream, debug)
