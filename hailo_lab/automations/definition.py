"""The immutable description of an automation, its schedule and its firings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, model_validator

from hailo_lab.events import Call, Result
from hailo_lab.prompting.results import format_call, format_result
from hailo_lab.registry import ValidatedCall
from hailo_lab.routing.conditions import Condition
from hailo_lab.runtime.files import ValidText

MIN_DURATION = 0.01
MIN_INTERVAL = 0.1
MAX_SECONDS = 366 * 86_400
DEFAULT_POLL_INTERVAL = 0.025

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
RunCall = Callable[[str, dict[str, Any]], Result]


def add_seconds(time: datetime, seconds: float) -> datetime:
    """Add elapsed time. `time + timedelta` adds wall-clock time, which differs across a daylight saving change."""
    return (time.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(time.tzinfo)


def format_time(time: datetime) -> str:
    """Format `time` as in "19:30 on Thursday 7 January", with the seconds unless they are 0."""
    return f"{f'{time:%H:%M:%S}'.removesuffix(':00')} on {time:%A} {time.day} {time:%B}"


def format_seconds(seconds: float) -> str:
    """Format a duration as in "1 hour 30 minutes"."""
    parts = []
    for unit, size in (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1)):
        count, seconds = divmod(seconds, size) if size > 1 else (round(seconds, 6), 0)
        if count:
            parts.append(f"{count:g} {unit}{'' if count == 1 else 's'}")
    return " ".join(parts)


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class PlannedCall(_FrozenModel):
    """A call that runs later. Any object with `name` and `arguments` converts to it."""

    model_config = ConfigDict(from_attributes=True)

    name: str
    arguments: dict[str, JsonValue] = {}

    def __str__(self) -> str:
        return format_call(ValidatedCall(self.name, self.arguments))


def format_calls(calls: Iterable[PlannedCall]) -> str:
    """Format `calls` in Python syntax, joined with "and"."""
    return " and ".join(map(str, calls))


class Once(_FrozenModel):
    """A schedule that fires at `time`."""

    kind: Literal["once"] = "once"
    time: AwareDatetime

    def compute_next_time(self, now: datetime) -> datetime | None:
        return self.time.astimezone(now.tzinfo) if self.time.timestamp() > now.timestamp() else None

    def describe(self) -> str:
        return f"At {format_time(self.time)}"


class Interval(_FrozenModel):
    """A schedule that fires every `seconds` from `start`. The default `start` is one interval after it is added."""

    kind: Literal["interval"] = "interval"
    seconds: float = Field(ge=MIN_INTERVAL, le=MAX_SECONDS)
    start: AwareDatetime | None = None

    def compute_next_time(self, now: datetime) -> datetime:
        from apscheduler.triggers.interval import IntervalTrigger

        start = self.start or add_seconds(now, self.seconds)
        trigger = IntervalTrigger(seconds=self.seconds, start_date=start.astimezone(UTC), timezone=UTC)
        next_time: datetime = trigger.get_next_fire_time(None, add_seconds(now, 0.001))
        return next_time.astimezone(now.tzinfo)

    def describe(self) -> str:
        return f"Every {format_seconds(self.seconds)}"


class Daily(_FrozenModel):
    """A schedule that fires at a local time on each of `weekdays`."""

    kind: Literal["daily"] = "daily"
    hour: int = Field(ge=0, le=23)
    minute: int = Field(default=0, ge=0, le=59)
    weekdays: tuple[Weekday, ...] = Field(default=WEEKDAYS, min_length=1)

    def compute_next_time(self, now: datetime) -> datetime:
        from apscheduler.triggers.cron import CronTrigger

        days = ",".join(day[:3] for day in self.weekdays)
        trigger = CronTrigger(day_of_week=days, hour=self.hour, minute=self.minute, timezone=now.tzinfo)
        next_time: datetime = trigger.get_next_fire_time(None, add_seconds(now, 0.001))
        is_repeated_hour = next_time.utcoffset() != next_time.replace(fold=0).utcoffset()
        return self.compute_next_time(next_time) if is_repeated_hour else next_time

    def describe(self) -> str:
        days = "day" if set(self.weekdays) == set(WEEKDAYS) else ", ".join(map(str.title, self.weekdays))
        return f"Every {' and '.join(days.rsplit(', ', 1))} at {self.hour:02}:{self.minute:02}"


class Trigger(_FrozenModel):
    """A schedule that fires when the result of the read-only call `reading` starts to meet `condition`."""

    kind: Literal["trigger"] = "trigger"
    reading: PlannedCall
    condition: Condition
    is_repeating: bool = True
    poll_interval: float = Field(default=DEFAULT_POLL_INTERVAL, ge=MIN_DURATION, le=MAX_SECONDS)

    def describe(self) -> str:
        return f"{'Each' if self.is_repeating else 'The next'} time {self.reading} {self.condition.describe()}"


Schedule = Once | Interval | Daily | Trigger


class Automation(_FrozenModel):
    """A snapshot of an automation.

    Attributes:
        text: The user's request.
        schedule: When `calls` run. None means now.
        duration: The seconds from the start of `calls` to `end_calls`.
        next_time: The time of the next firing, unless there is none or it depends on a trigger.
        end_time: The time of `end_calls`, while the duration runs.
    """

    id: int = Field(default=0, exclude=True)
    text: ValidText = ""
    calls: tuple[PlannedCall, ...] = Field(min_length=1)
    schedule: Annotated[Schedule, Field(discriminator="kind")] | None = None
    duration: float | None = Field(default=None, ge=MIN_DURATION, le=MAX_SECONDS)
    end_calls: tuple[PlannedCall, ...] = ()
    next_time: datetime | None = Field(default=None, exclude=True)
    end_time: datetime | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if (self.duration is None) == bool(self.end_calls):
            raise ValueError("duration and end_calls must be given together")
        if self.schedule is None and self.duration is None:
            raise ValueError("an automation needs a schedule or a duration")
        return self

    def describe(self) -> str:
        """Return one sentence that states what will happen and when."""
        when = self.schedule.describe() if self.schedule else "Now"
        end_time = self.end_time
        if isinstance(self.schedule, Once):
            end_time = end_time or add_seconds(self.next_time or self.schedule.time, self.duration or 0)
        elif self.next_time:
            when += f", next at {format_time(self.next_time)}"
        sentence = f"{when}, run {format_calls(self.calls)}"
        if self.duration:
            sentence += f", then {format_calls(self.end_calls)} after {format_seconds(self.duration)}"
            sentence += f", at {format_time(end_time)}" if end_time else ""
        return f"{sentence}."

    def __repr__(self) -> str:
        return f"{self.id}: {self.describe()}"

    __str__ = __repr__


@dataclass(frozen=True)
class Firing:
    """A log entry. `kind` is "failure" if no call could run, and `error` then gives the reason."""

    time: datetime
    automation: Automation
    kind: Literal["firing", "ending", "failure"]
    calls: tuple[Call, ...] = ()
    error: str = ""

    @property
    def ok(self) -> bool:
        """Whether every call ran and succeeded."""
        return not self.error and all(call.result["ok"] for call in self.calls)

    @property
    def text(self) -> str:
        """The entry as one line."""
        verb = {"firing": "fired", "ending": "ended", "failure": "failed"}[self.kind]
        details = self.error or "; ".join(map(_format_outcome, self.calls))
        return " ".join(f"{self.time:%H:%M:%S} Automation {self.automation.id} {verb}: {details}".split())


def _format_outcome(call: Call) -> str:
    if not call.result["ok"]:
        return f"{format_call(call)} failed: {format_result(call.result)[:200]}"
    has_value = call.result.get("result") is not None
    return format_call(call) + (f" returned {format_result(call.result)[:200]}" if has_value else "")
