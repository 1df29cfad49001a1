"""Terminal input and output. Answers go to stdout, and all other text goes to stderr."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import typer

from hailo_lab.events import Call, Calling, Event, Reply, Text

# C0 and C1 control characters, and the Unicode controls for bidirectional text.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: object) -> str:
    """Return `text` with control characters escaped, as in `\\x1b[2J`. Newlines and tabs are kept."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def escape_json_controls(json_text: str) -> str:
    """Return the same JSON value, with each control code that JSON allows raw written as a `\\u` escape."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", json_text)


def print_note(text: object) -> None:
    """Print dimmed `text` to stderr."""
    typer.secho(escape_control_characters(text), dim=True, err=True)


def print_error(error: object) -> None:
    """Print `error` to stderr in red."""
    typer.secho(f"Error: {escape_control_characters(error)}", fg="red", err=True)


def _format_call(name: str, arguments: dict[str, Any]) -> str:
    from hailo_lab.prompting.results import format_call

    return format_call(Calling(name, arguments))


def ask_confirmation(question: str) -> bool:
    """Print `question`, and return whether the answer is y or yes. The end of input returns False."""
    typer.echo(f"{escape_control_characters(question)} [y/N] ", nl=False, err=True)
    return sys.stdin.readline().strip().lower() in {"y", "yes"}


def ask_approval(name: str, arguments: dict[str, Any]) -> bool:
    """Ask whether a call may run. Return False if stdin is not a terminal, so that piped text cannot approve."""
    if not sys.stdin.isatty():
        print_note(f"{name} needs approval, but stdin is not a terminal.")
        return False
    return ask_confirmation(f"Allow {_format_call(name, arguments)}?")


def print_turn(events: Iterator[Event], debug: bool) -> Reply:
    """Print a turn's events as they arrive, and return its Reply. With `debug`, also print its trace.

    If the turn is interrupted during a call, report that the call may have taken effect.
    """
    is_mid_line, running_call = False, None
    try:
        for event in events:
            if isinstance(event, Text):
                typer.echo(escape_control_characters(event.text if is_mid_line else event.text.lstrip()), nl=False)
                is_mid_line = is_mid_line or bool(event.text)
            elif isinstance(event, Calling):
                running_call = event
            elif isinstance(event, Call):
                if is_mid_line:
                    typer.echo()
                is_mid_line, running_call = False, None
                failure_label = "" if event.result["ok"] else " failed"
                print_note(f"  > {_format_call(event.name, event.arguments)}{failure_label}")
            elif isinstance(event, Reply):
                reply = event
    finally:
        if is_mid_line:
            typer.echo()
        if running_call:
            format_call = _format_call(running_call.name, running_call.arguments)
            print_note(f"  > {format_call} was interrupted, and may have taken effect")
        getattr(events, "close", lambda: None)()
    no_call_label = "" if reply.calls else "no tool ran, "
    credits = "".join(f", {label} ({url})" for label, url in reply.credits.items())
    print_note(f"  {no_call_label}{reply.seconds:.2f} s, {reply.generated_tokens} tokens{credits}")
    if debug:
        from hailo_lab.display.trace import format_trace

        print_note(format_trace(reply.trace))
    return reply
