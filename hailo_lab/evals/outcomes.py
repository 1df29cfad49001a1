"""The `start` and `expect` keys of a case.

The stored format names the built-in devices and tools here. No other module in `evals` knows them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pydantic import Field, FiniteFloat, model_validator

from hailo_lab.evals.matching import is_same_number
from hailo_lab.evals.schema import CaseModel
from hailo_lab.events import Call, State
from hailo_lab.hardware import convert_to_rgb
from hailo_lab.prompting.results import format_call

TOOL_BY_DEVICE = {"led": "rgb_led", "servo": "servo"}
TOOL_BY_OUTCOME = TOOL_BY_DEVICE | {"number": "math", "weather": "weather"}

Number = int | FiniteFloat


class Range(CaseModel):
    """An open interval."""

    above: FiniteFloat | None = None
    below: FiniteFloat | None = None

    @model_validator(mode="after")
    def _require_bound(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("expected a number, `above` or `below`")
        return self

    def __contains__(self, value: float) -> bool:
        return (self.above is None or value > self.above) and (self.below is None or value < self.below)

    def __str__(self) -> str:
        return " and ".join(f"{key} {bound:g}" for key, bound in self if bound is not None)


class IntensityRange(Range):
    """A range that excludes 0, so that a dark LED does not count as dimmed."""

    def __contains__(self, value: float) -> bool:
        return value > 0 and super().__contains__(value)


class LedState(CaseModel):
    """`led: off` is short for `led: {on: false}`."""

    on: bool | None = None
    color: str | None = None
    intensity: Number | None = None

    @classmethod
    def expand_shorthand(cls, data: Any) -> Any:
        return {"on": data} if isinstance(data, str | bool) else data


class ExpectedLed(LedState):
    intensity: Number | IntensityRange | None = None  # type: ignore[assignment]


class ExpectedWeather(CaseModel):
    place: str = Field(min_length=1)
    day: int = 0


class Start(CaseModel):
    """The bench state before the first turn. An omitted value keeps its default."""

    led: LedState = LedState()
    servo: Number | None = None


class Expect(CaseModel):
    """The outcome after the last turn. An omitted device value must not change."""

    unknown_key_hint = ". For your own tool, write `calls:` instead of `expect:`"

    led: ExpectedLed | None = None
    servo: Number | Range | None = None
    number: Number | None = None
    weather: ExpectedWeather | None = None


def find_bench_mismatches(expect: Expect, before: State, after: State) -> Iterator[str]:
    """Yield a message for each device value that differs from `expect`, or from `before` if `expect` omits it."""
    # The color and intensity of an LED that is off are not visible, so they may change.
    expected_led = dict(before["led"]) if after["led"]["on"] else {"on": before["led"]["on"]}
    expected_led |= {key: value for key, value in expect.led or () if value is not None}
    checks = [(f"led.{key}", after["led"][key], expected) for key, expected in expected_led.items()]
    checks.append(("servo", after["servo"], before["servo"] if expect.servo is None else expect.servo))
    for label, actual, expected in checks:
        is_equal = convert_to_rgb(actual) == convert_to_rgb(expected) if label == "led.color" else actual == expected
        if not (actual in expected if isinstance(expected, Range) else is_equal):
            yield f"{label} is {actual}, expected {expected}"


def find_answer_mismatches(expect: Expect, calls: Sequence[Call], loose: bool) -> Iterator[str]:
    """Yield a message for `expect.number` and for `expect.weather` if `calls` do not satisfy it."""
    if expect.number is not None:
        results = [call.result["result"] for call in calls if call.name == "math" and call.result["ok"]]
        actual = results[-1] if results else "nothing"
        if not is_same_number(actual, expect.number, loose):
            yield f"math gave {actual}, expected {expect.number}"
    if expect.weather is not None:
        place, day = expect.weather.place, expect.weather.day
        last_call = next((call for call in reversed(calls) if call.name == "weather"), None)
        arguments = last_call.arguments if last_call else {}
        location = str(arguments.get("location", "")).casefold()
        # `weekday` overrides `future_days`, unless it is part of the location, as in Friday Harbor.
        has_weekday = arguments.get("weekday", "") not in location
        if place.casefold() not in location or has_weekday or arguments.get("future_days", 0) != day:
            yield f"called {format_call(last_call) if last_call else 'no weather'}, expected {place} on day {day}"
