"""The state that a running tool call shares with the devices and connections that it uses."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType


@dataclass(eq=False)
class CallScope:
    """The state of one tool call.

    Attributes:
        is_stopped: Returns whether the bench has had an emergency stop since the call started.
        is_abandoned: Whether the call timed out or was cancelled. Its thread may still be running.
        rollbacks: Callbacks that run when the call is abandoned. Each returns a message for the user, or None.
        refused_devices: The names of the devices that ignored a command after the call was abandoned or stopped.
        loop_headers: The code object and line number of each loop at which the abandoned call may be interrupted.
    """

    is_stopped: Callable[[], bool] = lambda: False
    is_abandoned: bool = False
    rollbacks: set[Callable[["CallScope"], str | None]] = field(default_factory=set)
    refused_devices: set[str] = field(default_factory=set)
    loop_headers: set[tuple[CodeType, int]] = field(default_factory=set)


current_scope: ContextVar[CallScope | None] = ContextVar("current_scope", default=None)
