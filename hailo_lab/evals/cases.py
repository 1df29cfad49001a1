"""An eval case: the user's messages and the expected result."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from hailo_lab.evals.outcomes import TOOL_BY_DEVICE, TOOL_BY_OUTCOME, Expect, Number, Range, Start
from hailo_lab.evals.schema import AsList, CaseModel, CaseTool, ExpectedCall
from hailo_lab.registry.device_tools import get_setter_name

# An absent `devices` or `then` is not serialized, so that the `key` of a stored case does not change.
_OmittedIfNone = Field(exclude_if=lambda value: value is None)
Seconds = Annotated[float, Field(ge=0, le=7 * 86_400, strict=True)]


class StartWithDevices(Start):
    """`devices` maps the name of an added device to its value."""

    devices: Annotated[dict[str, bool | Number | None] | None, _OmittedIfNone] = None


class ExpectWithDevices(Expect):
    """`devices` maps the name of an added device to its expected value or range."""

    devices: Annotated[dict[str, bool | Number | Range | None] | None, _OmittedIfNone] = None


class Case(CaseModel):
    """A test of one conversation. It needs `expect`, `calls` or both.

    Attributes:
        id: A label, as are `kind` and `source`. A report groups its results by `kind`.
        say: The user's messages, in order.
        start: The bench state before the first turn.
        then: Events after the last turn: seconds that pass on a virtual clock, or values of simulated inputs by name.
        expect: The outcome after the last turn and `then`.
        calls: The calls of the last turn and of the automations that fire during `then`, in any order.
        tools: Tools that replace the lab's for this case.
        loose: Ignore punctuation in text and small differences in numbers.
    """

    id: str = ""
    kind: str = ""
    say: Annotated[list[Annotated[str, Field(min_length=1)]], AsList, Field(min_length=1)]
    start: StartWithDevices = StartWithDevices()
    then: Annotated[list[Seconds | dict[str, bool | Number]] | None, _OmittedIfNone] = None
    expect: ExpectWithDevices | None = None
    calls: Annotated[list[ExpectedCall] | None, AsList, Field(max_length=20)] = None
    tools: list[CaseTool] | None = None
    source: str = ""
    loose: bool = False

    @field_validator("calls", mode="before")
    @classmethod
    def _parse_none(cls, calls: Any) -> Any:
        return [] if isinstance(calls, str) and calls.lower() in ("none", "nothing") else calls

    @field_validator("then", mode="before")
    @classmethod
    def _parse_single_event(cls, events: Any) -> Any:
        return events if events is None or isinstance(events, list) else [events]

    @model_validator(mode="after")
    def _require_expectation(self) -> Self:
        if self.expect is None and self.calls is None:
            raise ValueError("`expect` or `calls` is required; write `expect: {}` if nothing must happen")
        return self

    @cached_property
    def key(self) -> str:
        """A digest that identifies the case across runs. It ignores the labels and `loose`."""
        content = self.model_dump(mode="json", exclude={"id", "kind", "source", "loose"})
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def expected_tool_names(self) -> list[str]:
        """The sorted names of the expected tools. It is empty if no tool must run."""
        if self.calls:
            return sorted({call.name for call in self.calls})
        keys = [key for key, value in self.expect or () if key in TOOL_BY_OUTCOME and value is not None]
        return sorted([TOOL_BY_OUTCOME[key] for key in keys] + list(map(get_setter_name, self.expected_device_values)))

    @property
    def expected_device_values(self) -> dict[str, Any]:
        """The expected value or range of each added device that `expect` names."""
        return (self.expect and self.expect.devices) or {}

    @property
    def expected_devices(self) -> set[str]:
        """The names of the devices whose final state `expect` gives."""
        builtin_names = {key for key, value in self.expect or () if key in TOOL_BY_DEVICE and value is not None}
        return builtin_names.union(self.expected_device_values)

    @property
    def group(self) -> str:
        """`kind`, or else the names of the expected tools."""
        return self.kind or " + ".join(self.expected_tool_names) or "no tool"
