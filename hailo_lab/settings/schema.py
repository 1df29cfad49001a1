"""The settings model. An argument overrides a `HAILO_LAB_*` variable, which overrides the config file."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from platformdirs import user_cache_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from hailo_lab.errors import InputError
from hailo_lab.runtime import files
from hailo_lab.settings import config_file

_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = rf"(\d+(?:\.\d*)?|\.\d+) ?({'|'.join(_UNIT_SECONDS)}) ?"


def _parse_duration(value: Any) -> Any:
    value = files.parse_numeric_string(value)
    if not isinstance(value, str) or re.fullmatch(r"\s*[\d.]+\s*", value):
        return value
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError('Write a duration such as "500ms", "30s" or "1m30s", or a number of seconds')
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, text))


def _make_list_validator(separator: str) -> BeforeValidator:
    def split_text(value: Any) -> Any:
        if isinstance(value, str | Path):
            return [part.strip() for part in str(value).split(separator) if part.strip()]
        return value

    return BeforeValidator(split_text)


def _normalize_keyword(value: Any) -> Any:
    keyword = value.strip().lower() if isinstance(value, str) else value
    return "warning" if keyword == "warn" else keyword


def _parse_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _validate_devices(devices: dict[str, Any]) -> dict[str, Any]:
    for name, declaration in devices.items():
        if "class" not in declaration:
            raise ValueError(f"Device {name!r} needs a class and its arguments, as in {{class: LED, pin: 23}}")
        for key, value in declaration.items():
            # Only a pin name is text. gpiozero would read `active_high: no` as True.
            if key != "class" and isinstance(value, str) and not any(map(str.isdigit, value)):
                raise ValueError(f"Device {name!r}: {key} must be a number, a pin, true or false; got {value!r}")
    return devices


Duration = Annotated[float, Field(gt=0, le=86_400), BeforeValidator(_parse_duration)]
"""A duration in seconds, given as a number or as a Go duration string such as "1m30s"."""

BuiltinToolName = Literal["rgb_led", "servo", "math", "weather"]

_Path = Annotated[Path, AfterValidator(Path.expanduser)]
_Secret = Annotated[
    SecretStr | None, BeforeValidator(lambda value: str(value) if type(value) is int else value or None)
]
_Keyword = BeforeValidator(_normalize_keyword)


class Settings(BaseSettings):
    """The settings that docs/settings.md lists. Use `load_settings` to read the config file as well."""

    model_config = SettingsConfigDict(
        env_prefix="HAILO_LAB_", env_ignore_empty=True, str_strip_whitespace=True, hide_input_in_errors=True
    )

    model: str | None = None
    models: Annotated[list[str], NoDecode, _make_list_validator(",")] = []
    base_url: str | None = None
    api_key: _Secret = None
    model_timeout: Duration = 120
    context_size: int = Field(default=2048, ge=256)
    threads: int | None = Field(default=None, ge=1)
    model_only: bool = False
    max_iterations: int = Field(default=10, ge=1)
    system_prompt: str | None = None
    prompt: _Path | None = None
    cache_dir: _Path = Field(default_factory=lambda: user_cache_path("hailo_lab", appauthor=False))
    cache_limit_mb: int = Field(default=2000, ge=0)

    tools: Annotated[list[_Path], NoDecode, _make_list_validator(os.pathsep)] = []
    builtin_tools: Annotated[list[Annotated[BuiltinToolName, _Keyword]], NoDecode, _make_list_validator(",")] = list(
        get_args(BuiltinToolName)
    )
    tool_timeout: Duration = 30
    forecast_url: str = "https://api.open-meteo.com/v1/forecast"
    geocoding_url: str = "https://geocoding-api.open-meteo.com/v1/search"

    hardware: Annotated[Literal["simulator", "real"], _Keyword] = "simulator"
    led_count: int = Field(default=8, ge=1)
    spi_bus: int = Field(default=0, ge=0)
    spi_device: int = Field(default=0, ge=0)
    servo_gpio: int = 18
    servo_min_angle: float = Field(default=-90, ge=-180, le=180)
    servo_max_angle: float = Field(default=90, ge=-180, le=180)
    servo_min_pulse_us: int = Field(default=1000, ge=400, le=2600)
    servo_max_pulse_us: int = Field(default=2000, ge=400, le=2600)
    servo_reverse: bool = False
    devices: Annotated[
        dict[str, dict[str, Any]], NoDecode, BeforeValidator(_parse_json), AfterValidator(_validate_devices)
    ] = {}

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8080, ge=0, le=65_535)
    password: _Secret = None

    whisper_model: str | None = None
    voice: str | None = None
    language: Annotated[str, _Keyword] = "en"

    log_level: Annotated[Literal["debug", "info", "warning", "error"], _Keyword] = "warning"
    log_format: Annotated[Literal["text", "json"], _Keyword] = "text"

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        for low, high in [("servo_min_angle", "servo_max_angle"), ("servo_min_pulse_us", "servo_max_pulse_us")]:
            if getattr(self, low) >= getattr(self, high):
                raise ValueError(f"{low} must be below {high}. To reverse the direction, set servo_reverse")
        return self


def load_settings(
    config: str | Path | Mapping[str, Any] | Settings | None = None,
    *,
    confirm_trust: Callable[[str], bool] | None = None,
    **overrides: Any,
) -> Settings:
    """Merge the settings from all sources. An invalid value raises an `InputError` that names its origin.

    Args:
        config: The path of a config file. A dict or `Settings` replaces the file, and overrides the variables.
        confirm_trust: Receives a question, and returns whether the user trusts a discovered config file.
        overrides: Settings that override all other sources. None is ignored.
    """
    names = Settings.model_fields
    variables = {name: (value, f"HAILO_LAB_{name.upper()}") for name, value in EnvSettingsSource(Settings)().items()}
    if isinstance(config, Settings):
        layers = [{name: (getattr(config, name), name) for name in config.model_fields_set}]
    elif isinstance(config, Mapping):
        layers = [variables, config_file.flatten_config(config, names, "config")]
    else:
        layers = [config_file.read_config(config, names, confirm_trust), variables]
    layers.append({name: (value, name) for name, value in overrides.items() if value is not None})

    entries = {name: entry for layer in layers for name, entry in layer.items()}
    try:
        settings = Settings(**{name: value for name, (value, _) in entries.items()})
    except ValidationError as error:
        first_error = error.errors()[0]
        origin = entries[str(first_error["loc"][0])][1] if first_error["loc"] else "Settings"
        raise InputError(f"{origin}: {first_error['msg'].removeprefix('Value error, ')}.") from None

    if settings.models and settings.model not in settings.models:
        precedence = {name: index for index, layer in enumerate(layers) for name in layer}
        if precedence.get("model", -1) == precedence["models"]:
            model_names = ", ".join(settings.models)
            raise InputError(
                f"{entries['model'][1]}: {settings.model} is not among {model_names}. Add it to that list."
            )
        if precedence.get("model", -1) < precedence["models"]:
            settings.model = settings.models[0]
        else:
            settings.models = [str(settings.model), *settings.models]
    return settings
