"""The versioned YAML file of automations."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from hailo_lab.automations.definition import Automation
from hailo_lab.errors import InputError
from hailo_lab.runtime import files, yaml_format

FORMAT_VERSION = 1


class _AutomationsFile(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    automations: list[Automation]


def write_automations(path: Path, automations: list[Automation]) -> None:
    """Write `automations` atomically, as JSON if `path` ends in `.json`."""
    data = {"version": FORMAT_VERSION, **_AutomationsFile(automations=automations).model_dump(mode="json")}
    files.write_text(
        path, json.dumps(data, indent=2) if path.suffix.lower() == ".json" else yaml_format.dump_yaml(data)
    )


def read_automations(path: Path) -> list[Automation]:
    """Return the automations in `path`, or raise an InputError that names the invalid entry."""
    data = files.read_data(path)
    if not isinstance(data, dict) or "version" not in data:
        raise InputError(f"{path} is not a file of automations: expected the keys 'version' and 'automations'.")
    files.check_version(data.pop("version"), FORMAT_VERSION, path)
    automations = files.validate_model(_AutomationsFile, data, path).automations
    for index, automation in enumerate(automations):
        if automation.schedule is None:
            raise InputError(f"{path}: automations.{index} has no schedule, so it would run at once. Add one.")
    return [automation.model_copy(update={"next_time": None, "end_time": None}) for automation in automations]
