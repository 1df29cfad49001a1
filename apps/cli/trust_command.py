"""`hailo-lab trust`."""

from pathlib import Path
from typing import Annotated

import typer

from hailo_lab.apps.cli.terminal import escape_control_characters
from hailo_lab.errors import InputError


def trust_config(revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting the file.")] = False) -> None:
    """Let the config file in the working directory load tools and choose servers."""
    from hailo_lab.settings import Settings, config_file, trust

    if (path := config_file.find_file()) is None:
        names = ", ".join(config_file.DEFAULT_PATHS)
        raise InputError(f"No config file ({names}) in {Path.cwd()}. Change to the directory that has it.")
    if revoke:
        trust.revoke_trust(path)
        typer.echo(escape_control_characters(f"{path.absolute()} is no longer trusted."))
        return
    restricted = trust.select_restricted(config_file.read_config(path, Settings.model_fields, None))
    trust.grant_trust(path, restricted)
    typer.echo(escape_control_characters(f"Trusted {path.absolute()}\n{trust.format_settings(restricted)}".rstrip()))
