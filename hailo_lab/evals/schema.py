"""The parts of the case format that apply to any tool."""

import json
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator, model_validator

from hailo_lab.events import Calling
from hailo_lab.prompting.results import format_call

OMITTED = ""
"""The accepted value that makes an argument optional."""

AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple | None) else [value])


class CaseModel(BaseModel):
    """A mapping in a case file. Keys are case-insensitive, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    unknown_key_hint: ClassVar[str] = ""

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        """Convert a short form of the mapping to its full form."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, data: Any) -> Any:
        data = cls.expand_shorthand(data)
        if not isinstance(data, dict):
            return data
        data = {str(key).strip().lower(): value for key, value in data.items()}
        for key in data.keys() - cls.model_fields.keys():
            # YAML reads `{say: Hi, there}` as a second key, `there`, with no value.
            hint = "quote text that contains a comma" if data[key] is None else f"use {', '.join(cls.model_fields)}"
            raise ValueError(f"unknown key {key[:80]!r}; {hint}{cls.unknown_key_hint}")
        return {key: value for key, value in data.items() if value is not None}


class ExpectedCall(CaseModel):
    """A tool name and each argument's accepted values. Short forms: `fan: {speed: 2}`, and `fan` for any arguments."""

    name: str
    accept: dict[str, Annotated[list[Any], AsList]] | None = None

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {"name": data} if isinstance(data, str) else data
        lowercase = {str(key).lower(): value for key, value in data.items()}
        if lowercase.keys() == {"name", "arguments"}:
            name, arguments = lowercase["name"], lowercase["arguments"]
        elif len(data) == 1 and not isinstance(lowercase.get("name"), str):
            ((name, arguments),) = data.items()
        else:
            return data
        if not isinstance(arguments, dict | None):
            raise ValueError(f"write the arguments by name, as in `{name}: {{speed: 2}}`")
        return {"name": name, "accept": {key: [value] for key, value in (arguments or {}).items()}}

    @field_validator("accept")
    @classmethod
    def _convert_to_json(cls, accept: Any) -> Any:
        # A case built in Python may contain a date, which a model writes as text.
        return json.loads(json.dumps(accept, default=str))

    @property
    def arguments(self) -> dict[str, Any] | None:
        """One set of accepted arguments, or None if any arguments are accepted."""
        if self.accept is None:
            return None
        return {key: values[0] for key, values in self.accept.items() if values and OMITTED not in values}

    def __str__(self) -> str:
        return f"{self.name}(...)" if self.arguments is None else format_call(Calling(self.name, self.arguments))


class CaseTool(CaseModel):
    """A tool that exists for one case only."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
