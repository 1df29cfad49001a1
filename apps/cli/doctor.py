"""`hailo-lab doctor`."""

import shutil
import textwrap
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from hailo_lab.apps.cli import options
from hailo_lab.apps.cli.terminal import ask_confirmation, escape_control_characters

_STATUS_COLORS = {"ok": "green", "note": "yellow", "FIX": "red"}


def run_doctor(
    model: options.Model = None,
    hardware: options.Hardware = None,
    config: options.Config = None,
    model_only: options.ModelOnly = False,
    exercise: Annotated[
        bool, typer.Option("--exercise", help="Also run the reranker, the model, the LED and, if confirmed, the servo.")
    ] = False,
    report_path: Annotated[
        Path | None,
        typer.Option("--report", metavar="FILE", help="Also test and time the model, and write a report to send us."),
    ] = None,
    debug: options.Debug = False,
) -> None:
    """Check this machine and say how to fix what is missing. Exits with 1 if these settings cannot work."""
    from hailo_lab.apps.cli import doctor_checks, doctor_exercise, doctor_model, doctor_report

    settings = options.load_command_settings(
        config, debug, model=model, hardware=hardware, model_only=model_only or None
    )
    findings: Iterable[doctor_checks.Finding] = chain(
        doctor_checks.run_checks(settings),
        doctor_report.list_versions() if report_path else (),
        doctor_exercise.exercise_models(settings) if exercise or report_path else (),
        doctor_model.measure_model(settings) if report_path else (),
        doctor_exercise.exercise_devices(settings, ask_confirmation) if exercise else (),
    )
    if report_path:
        findings = doctor_report.record_findings(findings, report_path.expanduser(), settings)
    failed_names = []
    for status, name, text in findings:
        typer.secho(f"{status:<5}", fg=_STATUS_COLORS[status], nl=False)
        typer.echo(f"{name:<15}{_format_detail(text, indent=20)}")
        if status == "FIX":
            failed_names.append(name)
    typer.echo(f"\nTo fix: {', '.join(failed_names)}." if failed_names else "\nNothing to fix for these settings.")
    if report_path:
        typer.echo(f"Wrote {escape_control_characters(report_path)}. Read it, and attach it to an issue.")
    elif exercise:
        typer.echo("To report a bug, paste all of the above.")
    raise typer.Exit(1 if failed_names else 0)


def _format_detail(text: str, indent: int) -> str:
    """Wrap `text`, and replace the home directory with ~. Each `command` stays on one line, for copying."""
    parts = escape_control_characters(text).replace(f"{Path.home()}/", "~/").split("`")
    parts[1::2] = [command.replace(" ", "\0") for command in parts[1::2]]
    width = max(shutil.get_terminal_size((120, 0)).columns - indent, 40)
    lines = textwrap.wrap("`".join(parts), width, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * indent).join(lines).replace("\0", " ")
