"""The model's part of `doctor --report`: token rates, a short eval, and the assumptions about every backend."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from threading import Event
from time import perf_counter
from typing import Any, Literal

from hailo_lab.apps.cli import doctor_hailo
from hailo_lab.apps.cli.doctor_checks import Finding, run_check
from hailo_lab.backends import Model, Request, get_model_name, open_model, split_model_name
from hailo_lab.errors import ModelError
from hailo_lab.events import Message, Usage
from hailo_lab.lab import Lab
from hailo_lab.settings import Settings

_LONG_PROMPT_TOKENS = 830
"""The size of the default prefix, which hailo-ollama must read within its 10 s timeout."""


def read_oven_celsius() -> float:
    """Read the temperature of the oven."""
    return 165.0


def run_mixer(minutes: float) -> str:
    """Run the dough mixer."""
    return f"The mixer runs for {minutes:g} minutes."


def set_shelf_light(shelf: Literal["top", "bottom"], on: bool) -> str:
    """Switch the light of a shelf on or off."""
    return f"The {shelf} light is {'on' if on else 'off'}."


_PLAIN_FUNCTIONS = [read_oven_celsius, run_mixer, set_shelf_light]
_PLAIN_CASES: list[dict[str, Any]] = [
    {"say": "Run the mixer for 4 minutes", "calls": [{"run_mixer": {"minutes": 4}}]},
    {"say": "How hot is the oven?", "calls": ["read_oven_celsius"]},
    {"say": "Who invented the dough mixer?", "calls": []},
    {"say": "Mix the dough for 90 seconds", "calls": [{"run_mixer": {"minutes": 1.5}}]},
    {"say": "Turn on the top shelf light", "calls": [{"set_shelf_light": {"shelf": "top", "on": True}}]},
    {"say": "Bottom shelf light off, please", "calls": [{"set_shelf_light": {"shelf": "bottom", "on": False}}]},
    {"say": "Do not start the mixer", "calls": []},
]
_BUILTIN_CASES: list[dict[str, Any]] = [
    {"say": "Point the servo at 25 degrees", "expect": {"servo": 25}},
    {"say": "Light the LED strip in purple", "expect": {"led": {"on": True, "color": "purple"}}},
    {"say": "What is 37 times 21?", "expect": {"number": 777}},
]


def measure_model(settings: Settings) -> Iterator[Finding]:
    """Yield a Finding for each measurement and assumption. The model loads once, and the bench is simulated."""
    settings = settings.model_copy(update={"tools": [], "prompt": None, "system_prompt": None, "model_only": False})
    checks: dict[str, Callable[[Model], str]] = {
        "Reading rate": _measure_reading_rate,
        "Generation": _measure_generation_rate,
        "Cancellation": _check_cancellation,
        "Eval: plain": partial(_run_eval, settings, _PLAIN_FUNCTIONS, _PLAIN_CASES, False),
        "Eval: built-in": partial(_run_eval, settings, ["servo", "rgb_led", "math"], _BUILTIN_CASES, False),
        "Eval: model": partial(_run_eval, settings, _PLAIN_FUNCTIONS, _PLAIN_CASES[:3], True),
    }
    uses_hailo = split_model_name(get_model_name(settings))[0] == "hailo"
    if uses_hailo:  # These bypass the backend and invalidate its record of the context, so they run last.
        checks |= {name: partial(doctor_hailo.run_probe, probe) for name, probe in doctor_hailo.PROBES.items()}
    models: list[Model] = []

    def load_model() -> str:
        start_time = perf_counter()
        models.append(model := open_model(None, settings))
        seconds = perf_counter() - start_time
        return f"{model.name} ({model.backend.family}) in {seconds:.1f} s; context of {model.capacity} tokens."

    def unload_model() -> str:
        models.pop().close()
        return "The model was released."

    try:
        yield run_check("Load", load_model)
        for name, check in checks.items():
            yield (
                run_check(name, partial(check, models[0]))
                if models
                else Finding("note", name, "Not checked: the model did not load.")
            )
        if models:
            yield run_check("Unload", unload_model)
    finally:
        for model in models:
            model.close()
    for name in () if uses_hailo else doctor_hailo.PROBES:
        yield Finding("note", name, "Not checked: it needs `--model hailo`.")
    for name, reason in doctor_hailo.UNCHECKED.items():
        yield Finding("note", name, f"Not checked: {reason}")


def _time_request(model: Model, text: str, max_tokens: int) -> tuple[float, Usage]:
    start_time = perf_counter()
    outputs = list(model.stream(Request((Message("user", text),), max_tokens=max_tokens), Event()))
    return perf_counter() - start_time, next(output for output in outputs if isinstance(output, Usage))


def _measure_reading_rate(model: Model) -> str:
    _time_request(model, "Hi", 1)  # A server loads its model on the first request.
    sentence = "The bench has a strip of lights and a servo. "
    repeat_count = 20 * min(_LONG_PROMPT_TOKENS, model.capacity * 3 // 4) // model.count(sentence * 20)
    # The random start makes every cache miss.
    seconds, usage = _time_request(model, f"{secrets.token_hex(4)} {sentence * repeat_count}", 1)
    token_count = usage.prompt_tokens - usage.cached_tokens
    return f"{token_count / seconds:.1f} tokens/s: {token_count} uncached tokens in {seconds:.2f} s."


def _measure_generation_rate(model: Model) -> str:
    _time_request(model, doctor_hailo.COUNT_REQUEST, 1)  # The next two requests then find the same cache.
    first_token_seconds, _ = _time_request(model, doctor_hailo.COUNT_REQUEST, 1)
    total_seconds, usage = _time_request(model, doctor_hailo.COUNT_REQUEST, 33)
    token_count, seconds = usage.generated_tokens - 1, total_seconds - first_token_seconds
    if token_count < 8 or seconds <= 0:
        raise ModelError(
            f"No rate was measured: the reply had {usage.generated_tokens} tokens in {total_seconds:.2f} s."
        )
    return f"{token_count / seconds:.1f} tokens/s: {token_count} tokens in {seconds:.2f} s, after the first."


def _check_cancellation(model: Model) -> str:
    with closing(
        model.stream(Request((Message("user", doctor_hailo.COUNT_REQUEST),), max_tokens=64), Event())
    ) as outputs:
        next((output for output in outputs if output and isinstance(output, str)), None)
    seconds, _ = _time_request(model, "Hi", 1)
    return f"The request after a cancelled one was answered in {seconds:.2f} s."


def _run_eval(settings: Settings, tools: list[Any], cases: list[dict[str, Any]], model_only: bool, model: Model) -> str:
    """Evaluate `cases` in a Lab that shares the loaded `model`."""
    with Lab(None, tools, "simulator", settings) as lab:
        lab.prompt.model_only, lab.prompt.max_tokens = model_only, 24
        report = lab.evaluate(cases, live=True, progress=False)
    summary = (
        f"{report.passed} of {report.total} right {'in model-only mode' if model_only else 'in assisted mode'}, "
        f"{report.false_moves} unintended actions, median {report.latency[50]:.2f} s a command."
    )
    summary += "".join(f" Failed {result.case.say[0]!r}: {result.why}." for result in report.failures)
    if not report.complete:
        if report.stopped == "interrupted":
            raise KeyboardInterrupt
        raise ModelError(f"{summary} Stopped after {len(report.results)} cases: {report.stopped}")
    return summary
