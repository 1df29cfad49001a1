"""The events of a turn, which every front end consumes, and the turn's reply and trace."""

from dataclasses import dataclass, field
from typing import Any, Literal

Result = dict[str, Any]
"""`{"ok": True, "result": ...}` or `{"ok": False, "error": "..."}`."""

State = dict[str, Any]
"""The device state: `{"led": {"on": ..., "color": ..., "intensity": ...}, "servo": angle}`."""

Part = Literal["instructions", "examples", "history", "request", "result"]
Outcome = Literal["run", "confirm", "ask", "decline", "chat"]
Ending = Literal["answered", "asked", "cancelled", "length", "repeated", "max_iterations", "rejected", "error"]


@dataclass(frozen=True)
class Message:
    """A chat message. `part` names its section of the prompt, for display and for token counts."""

    role: Literal["system", "user", "assistant"]
    content: str
    part: Part = "history"


@dataclass(frozen=True)
class Call:
    """A completed tool call. `arguments` contains no hidden parameter."""

    name: str
    arguments: dict[str, Any]
    result: Result


@dataclass(frozen=True)
class Usage:
    """The token counts of one generation. `prompt` is the exact text sent, of which `cached_chars` were cached."""

    prompt: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    cached_chars: int = 0
    generated_tokens: int = 0
    finish: Literal["stop", "length", "cancelled"] = "stop"


@dataclass(frozen=True)
class Route:
    """The decision on one step of a request.

    Attributes:
        tools: The chosen tool, if there is one.
        sure: The call runs without a confirmation.
        scores: The reranker's score for each candidate tool, from 0 to 1.
        reason: Why the step has this outcome.
        verification: The reranker's score for the complete call, if it was verified.
    """

    text: str
    tools: tuple[str, ...] = ()
    sure: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    outcome: Outcome = "chat"
    verification: float | None = None


@dataclass(frozen=True)
class Step:
    """One generation. `output` is the raw text, including the prefilled `opening`."""

    format: str
    messages: tuple[Message, ...]
    opening: str
    output: str
    usage: Usage


@dataclass(frozen=True)
class Rejection:
    """A call that did not run, with the `stage` that rejected it and the `reason`."""

    name: str
    arguments: dict[str, Any]
    stage: Literal["route", "parse", "arguments", "approval"]
    reason: str


@dataclass
class Trace:
    """The record of a turn. `seconds` has the duration of each stage: route, wait, read, generate and tools.

    `run_threshold` and `confirm_threshold` are those of the turn's prompt.
    """

    request: str
    model: str = ""
    routes: list[Route] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    automations: list[str] = field(default_factory=list)
    before: State = field(default_factory=dict)
    after: State = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    dropped_turns: int = 0
    context_used: int = 0
    context_capacity: int = 0
    ending: Ending = "answered"
    run_threshold: float | None = None
    confirm_threshold: float | None = None

    @property
    def prompt(self) -> str:
        """The exact prompt of the first generation."""
        return self.steps[0].usage.prompt if self.steps else ""

    @property
    def output(self) -> str:
        """The raw output of all generations."""
        return "\n".join(step.output for step in self.steps)


@dataclass(frozen=True)
class Reply:
    """The outcome of a turn.

    Attributes:
        credits: Attribution links, by label, that must be displayed with the text.
        pending_calls: The calls that run if the next message is a yes.
    """

    text: str
    seconds: float
    trace: Trace = field(repr=False)
    credits: dict[str, str] = field(default_factory=dict, repr=False)
    pending_calls: "tuple[Calling, ...]" = field(default=(), repr=False)

    @property
    def calls(self) -> list[Call]:
        """The calls that ran, in order."""
        return self.trace.calls

    @property
    def generated_tokens(self) -> int:
        """The number of tokens generated in the turn."""
        return sum(step.usage.generated_tokens for step in self.trace.steps)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Waiting:
    """The request is queued for the model. `place` is its position in the queue, from 1."""

    place: int


@dataclass(frozen=True)
class Text:
    """The next chunk of the answer. The chunks concatenate to `Reply.text`."""

    text: str


@dataclass(frozen=True)
class Calling:
    """A validated call is about to run. The `Call` event follows."""

    name: str
    arguments: dict[str, Any]


Event = Waiting | Text | Calling | Call | Reply
"""A turn ends with exactly one `Reply`, or raises a `LabError`."""
