"""The weather anywhere, from Open-Meteo."""

from typing import Any

from hailo_lab.errors import LabError
from hailo_lab.settings import load_settings

_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]

name = "weather"
description = "Get the weather forecast for a place: conditions, temperature and rain."
schema = {
    "type": "object",
    "properties": {
        "location": {
            "type": "string",
            "description": "A town, with its region or country if given.",
            "minLength": 1,
            "maxLength": 200,
        },
        "future_days": {
            "type": "integer",
            "description": "0 is today, 1 is tomorrow.",
            "minimum": 0,
            "maximum": 15,
            "default": 0,
        },
        "weekday": {
            "type": "string",
            "description": "In place of future_days: the next such day, today included.",
            "enum": _WEEKDAYS,
        },
        "settings": {"system": True, "device": "settings"},
    },
    "required": ["location"],
}
TOOLS_SCHEMA = [{"type": "function", "function": {"name": name, "description": description, "parameters": schema}}]
acts = False
remote = True
answer = "{result}"
credit = {"Weather data by Open-Meteo.com": "https://open-meteo.com/"}
examples = [
    ("is it raining in Bergen", {"location": "Bergen"}),
    ("tomorrow's forecast for Salem, Oregon", {"location": "Salem, Oregon", "future_days": 1}),
    ("Will it get chilly near Fort Ross State Park today?", {"location": "Fort Ross State Park"}),
]


def run(input: dict[str, Any]) -> dict[str, Any]:
    """Return one sentence with the resolved location, its weather and the data source."""
    from hailo_lab.tools.open_meteo import describe_weather  # The HTTP library is slow to import.

    settings = input.get("settings") or load_settings()
    location, weekday = input["location"], input.get("weekday", "")
    try:
        # In "Friday Harbor", the day is part of the place.
        weekday_index = None if weekday in location.lower() else _WEEKDAYS.index(weekday)
        return {"ok": True, "result": describe_weather(location, input.get("future_days", 0), settings, weekday_index)}
    except LabError as error:
        return {"ok": False, "error": str(error)}
