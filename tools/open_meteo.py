"""A client for Open-Meteo's geocoding and forecast APIs, which need no API key."""

import datetime
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel, FiniteFloat, ValidationError

from hailo_lab.errors import LabError
from hailo_lab.settings import Settings
from hailo_lab.tools.places import Place, find_place

REQUEST_TIMEOUT = 8

_RETRY_TIMES = {"Daily API": "tomorrow", "Hourly API": "in the next hour", "concurrent requests": "in a few seconds"}
"""When to retry after a 429, by a phrase of its `reason`. The remaining limit is per minute."""

_WMO_CODES = {
    (0,): "clear",
    (1,): "mainly clear",
    (2,): "partly cloudy",
    (3,): "overcast",
    (45, 48): "fog",
    (51, 53, 55): "drizzle",
    (56, 57): "freezing drizzle",
    (61,): "light rain",
    (63,): "rain",
    (65,): "heavy rain",
    (66, 67): "freezing rain",
    (71, 77): "light snow",
    (73,): "snow",
    (75,): "heavy snow",
    (80, 81, 82): "rain showers",
    (85, 86): "snow showers",
    (95, 96, 99): "thunderstorms",
}


class _GeocodingResponse(BaseModel):
    results: list[Place] = []


class _Conditions(BaseModel):
    """The current conditions or one day's forecast. Any number may be null."""

    time: str = ""
    weather_code: int | None = None
    temperature_2m: FiniteFloat | None = None
    temperature_2m_min: FiniteFloat | None = None
    temperature_2m_max: FiniteFloat | None = None
    precipitation_probability_max: FiniteFloat | None = None
    precipitation_sum: FiniteFloat | None = None

    @property
    def description(self) -> str:
        return next((words for codes, words in _WMO_CODES.items() if self.weather_code in codes), "")


class _ForecastResponse(BaseModel):
    current: _Conditions = _Conditions()
    daily: dict[str, list[Any]] = {}

    def get_day(self, index: int) -> _Conditions:
        return _Conditions(**{name: values[index] for name, values in self.daily.items() if index < len(values)})


def describe_weather(location: str, future_days: int, settings: Settings, weekday: int | None = None) -> str:
    """Return a one-sentence forecast for `future_days` from the local date. `weekday` (Monday is 0) overrides it."""
    place = find_place(
        location, lambda name: _fetch_response(settings.geocoding_url, _GeocodingResponse, name=name, count=100).results
    )
    forecast = _fetch_response(
        settings.forecast_url,
        _ForecastResponse,
        latitude=place.latitude,
        longitude=place.longitude,
        timezone="auto",
        forecast_days=future_days + 1 if weekday is None else 7,
        current="temperature_2m,weather_code",
        daily="weather_code,temperature_2m_min,temperature_2m_max,precipitation_probability_max,precipitation_sum",
    )
    if weekday is not None:
        future_days = (weekday - datetime.date.fromisoformat(forecast.get_day(0).time).weekday()) % 7
    now, day = forecast.current, forecast.get_day(future_days)
    if future_days:
        phrases = [day.description]
    else:
        phrases = [
            now.description or day.description,
            "" if now.temperature_2m is None else f"{round(now.temperature_2m)}°C now",
        ]
    if not (text := ", ".join(filter(None, [*phrases, _format_temperature_range(day), _format_precipitation(day)]))):
        raise LabError(f"Open-Meteo has no forecast for {place} on that day. Try another day or a town nearby.")
    return f"{place} {_format_day(day, future_days)}: {text} (Open-Meteo)."


def _format_day(day: _Conditions, future_days: int) -> str:
    if future_days < 2:
        return "tomorrow" if future_days else "today"
    date = datetime.date.fromisoformat(day.time)
    return f"on {date:%A} {date.day} {date:%B}"


def _format_temperature_range(day: _Conditions) -> str:
    low, high = day.temperature_2m_min, day.temperature_2m_max
    if low is not None and high is not None:
        return f"{round(low)} to {round(high)}°C"
    return "" if high is None else f"up to {round(high)}°C"


def _format_precipitation(day: _Conditions) -> str:
    kind = "snow" if "snow" in day.description else "rain"
    if day.precipitation_probability_max is not None:
        return f"{round(day.precipitation_probability_max)}% chance of {kind}"
    return "" if day.precipitation_sum is None else f"{day.precipitation_sum:g} mm of precipitation"


def _fetch_response[M: BaseModel](url: str, response_type: type[M], **query: str | float) -> M:
    # Errors name only the host, since the URL of a paid plan holds a key.
    service = f"The weather service at {urlsplit(url).hostname}"
    try:
        response = requests.get(url, params=query, timeout=REQUEST_TIMEOUT)
    except requests.RequestException:
        raise LabError(f"{service} cannot be reached. Weather needs the internet: check the connection.") from None
    if response.status_code == 429:
        retry_time = next((time for phrase, time in _RETRY_TIMES.items() if phrase in response.text), "in a minute")
        raise LabError(f"{service} has had too many requests from this address. Try again {retry_time}.")
    if not response.ok:
        raise LabError(f"{service} answered with error {response.status_code}. Try again later.")
    try:
        return response_type.model_validate_json(response.content)
    except ValidationError:
        raise LabError(f"{service} sent an answer that cannot be read. Sign in to the network, or try again.") from None
