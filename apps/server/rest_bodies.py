"""The request and response bodies of the REST API. They also generate its OpenAPI document."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hailo_lab.events import Call, Ending, State
from hailo_lab.hardware.gpio_device import Kind
from hailo_lab.runtime.files import ValidText

MAX_MESSAGES = 1_000
MAX_CALLS = 50


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class CallRequest(_StrictModel):
    """A tool and its arguments."""

    name: str = Field(examples=["servo"])
    arguments: dict[str, Any] | None = Field(None, examples=[{"mode": "absolute", "angle": 40}])


class ChatMessage(_StrictModel):
    """One message of a conversation."""

    role: Literal["system", "user", "assistant"]
    content: ValidText
    pending_calls: list[CallRequest] | None = Field(
        default=None,
        max_length=MAX_CALLS,
        exclude_if=lambda calls: not calls,
        description="In an assistant message, the calls that run if the next message is a yes.",
    )


class ChatRequest(_StrictModel):
    """One `message`, or the `messages` of a conversation that ends with the user's."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"message": "Make the light orange"}]})

    model: str | None = Field(None, description="One of /api/models. The default if left out.")
    message: ValidText | None = None
    messages: list[ChatMessage] | None = Field(None, max_length=MAX_MESSAGES)
    stream: bool = Field(False, description="Answer with server-sent events.")

    @property
    def conversation(self) -> list[ChatMessage]:
        """`messages`, then `message`."""
        last = [] if self.message is None else [ChatMessage(role="user", content=self.message)]
        return [*(self.messages or []), *last]

    @model_validator(mode="after")
    def _validate_conversation(self) -> Self:
        if not self.conversation:
            raise ValueError("Give a `message`, or `messages` that end with the user's")
        if any(message.role == "system" for message in self.conversation[1:]):
            raise ValueError("Only the first of `messages` can be a system message")
        return self


class ToolEntry(BaseModel):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]
    approval: bool = Field(description="It needs a user's approval, so it cannot be called here.")


class ToolList(BaseModel):
    """The tools, and the files that could not be loaded."""

    tools: list[ToolEntry]
    problems: list[str]


class ModelList(BaseModel):
    """The models that a chat request may name."""

    models: list[str]
    default: str


class CallReply(BaseModel):
    """A tool's result. `credits` are attribution links to show beside it."""

    ok: Literal[True]
    result: Any
    credits: dict[str, str]


class ChatReply(BaseModel):
    """A finished turn. `messages` is the conversation so far, to send again with the next message."""

    ok: Literal[True]
    model: str
    text: str
    calls: list[Call]
    refused: list[str] = Field(description="Why each call that did not run was refused, or needs a confirmation.")
    state: State
    ending: Ending
    credits: dict[str, str]
    seconds: float
    generated_tokens: int
    messages: list[ChatMessage]


class InputRequest(_StrictModel):
    """A simulated input and its new value."""

    name: str = Field(examples=["hatch switch"])
    value: bool | float = Field(description="1 or 0, a distance in meters, or an ADC level from 0 to 1.")


class DeviceEntry(BaseModel):
    """An added GPIO device. `limits` is null if `value` is a boolean."""

    name: str
    kind: Kind
    value: bool | float | None
    unit: str
    limits: tuple[float, float] | None
    pins: tuple[str, ...]
    is_input: bool
    is_simulated_input: bool


class DeviceList(BaseModel):
    """The added devices, and the `state` of the whole bench."""

    devices: list[DeviceEntry]
    state: State


class StateReply(BaseModel):
    """The state of the bench after a request."""

    ok: Literal[True] = True
    state: State


class AutomationEntry(BaseModel):
    """An automation. `text` is the request, and `description` states what will happen and when."""

    id: int
    text: str
    description: str
    next_time: datetime | None
    end_time: datetime | None


class FiringEntry(BaseModel):
    """A firing, an ending or a failure of an automation."""

    automation_id: int
    time: datetime
    kind: Literal["firing", "ending", "failure"]
    ok: bool
    text: str


class AutomationList(BaseModel):
    """The pending automations and the latest firings, both oldest first."""

    automations: list[AutomationEntry]
    firings: list[FiringEntry]


class CancelReply(BaseModel):
    """The automations that a request cancelled."""

    ok: Literal[True] = True
    cancelled: list[AutomationEntry]


class Failure(BaseModel):
    """An error response. `error` states the cause and the fix."""

    ok: Literal[False]
    error: str
