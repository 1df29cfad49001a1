"""`doctor --exercise`: a short run of the reranker, the model and each device."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from threading import Event
from time import monotonic, sleep

from hailo_lab.apps.cli.doctor_checks import Finding, run_check
from hailo_lab.backends import Request, get_model_name, open_model, split_model_name
from hailo_lab.errors import HardwareError, ModelError
from hailo_lab.events import Message, Usage
from hailo_lab.hardware import Bench, open_bench
from hailo_lab.lab import Lab
from hailo_lab.runtime.hefs import fetch_hef
from hailo_lab.settings import Settings
from hailo_lab.testing import ScriptedModel

ConfirmCallback = Callable[[str], bool]

_REQUEST = "Turn the servo to 30 degrees."
# The prefix must be long enough for the Hailo backend to snapshot it.
_PREFIX = [Message("system", "Answer each request with one call to servo.", "instructions")]
for _angle in range(-85, 90, 25):
    _PREFIX += [
        Message("user", f"Please turn the arm of the servo until it stands at {_angle} degrees.", "examples"),
        Message("assistant", f"servo({_angle})", "examples"),
    ]


def exercise_models(settings: Settings) -> Iterator[Finding]:
    """Yield a Finding for the reranker and for the language model. No generated call runs."""
    if settings.model_only:
        yield Finding("note", "Reranker", "Not tried: model-only mode does not use it.")
    else:
        yield run_check("Reranker", lambda: _route_request(settings))

    if split_model_name(get_model_name(settings))[0] == "hailo":
        # With an empty cache, the first load must save a snapshot and the second must restore it.
        with tempfile.TemporaryDirectory() as directory:
            yield (first_finding := run_check("Forced call", lambda: _generate_on_hailo(settings, Path(directory))))
            if first_finding.status == "ok":
                yield run_check(
                    "Snapshot", lambda: _generate_on_hailo(settings, Path(directory), expects_snapshot=True)
                )
    else:
        yield run_check("Forced call", lambda: _generate_call(settings))


def exercise_devices(settings: Settings, confirm: ConfirmCallback) -> Iterator[Finding]:
    """Yield a Finding for each real device. The servo moves only if `confirm` returns True."""
    if settings.hardware != "real":
        yield Finding("note", "Devices", "Not tried. Add `--hardware real` to try the LED and the servo.")
        return
    yield run_check("LED", lambda: _run_on_bench(settings, _cycle_led_colors, confirm))
    if confirm("The servo will swing up to 30 degrees each way. Is it free to move?"):
        yield run_check("Servo", lambda: _run_on_bench(settings, _sweep_servo, confirm))
    else:
        yield Finding("note", "Servo", "Not moved.")


def _route_request(settings: Settings) -> str:
    """Route `_REQUEST` with the default prompt and the servo tool. Load no language model, and run no call."""
    defaults = settings.model_copy(update={"tools": [], "prompt": None})
    with Lab(ScriptedModel(), ["servo"], "simulator", defaults) as lab:
        start_time = monotonic()
        route = lab.agent.route(_REQUEST)[0]
    summary = f"Loaded and routed {_REQUEST!r} in {monotonic() - start_time:.2f} s: {route.outcome} ({route.reason})."
    if route.tools != ("servo",):
        raise ModelError(f"{summary} Expected the servo tool. Reinstall hailo_lab, or report this.")
    return summary


def _generate_on_hailo(settings: Settings, snapshot_directory: Path, expects_snapshot: bool = False) -> str:
    # The HEF goes into the permanent cache, so that it is downloaded only once.
    _, hef = fetch_hef(split_model_name(get_model_name(settings))[1], settings.cache_dir)
    overrides = {"model": f"hailo:{hef}", "cache_dir": snapshot_directory, "cache_limit_mb": 2000}
    return _generate_call(settings.model_copy(update=overrides), expects_snapshot)


def _generate_call(settings: Settings, expects_snapshot: bool = False) -> str:
    start_time = monotonic()
    with closing(open_model(None, settings)) as model:
        load_end_time = monotonic()
        opening = "servo(" if model.backend.supports_prefill else ""
        messages = (*_PREFIX, Message("user", _REQUEST, "request"))
        chunks = list(model.stream(Request(messages, len(_PREFIX), opening, ("\n",), max_tokens=16), Event()))
        seconds = monotonic() - load_end_time
    output = opening + "".join(chunk for chunk in chunks if isinstance(chunk, str))
    usage = next(chunk for chunk in chunks if isinstance(chunk, Usage))
    summary = (
        f"{model.name} loaded in {load_end_time - start_time:.1f} s and wrote {output!r} in {seconds:.2f} s: "
        f"{usage.prompt_tokens} tokens in, {usage.cached_tokens} of them cached, {usage.generated_tokens} out."
    )
    if "servo(30)" not in output:
        raise ModelError(f"{summary} Expected servo(30). Try another model, or report this.")
    if expects_snapshot and not usage.cached_tokens:
        raise ModelError(f"{summary} No snapshot was restored, so every start reads the prompt again. Report this.")
    return summary


def _run_on_bench(settings: Settings, action: Callable[[Bench, ConfirmCallback], str], confirm: ConfirmCallback) -> str:
    with closing(open_bench(settings)) as bench:
        return action(bench, confirm)


def _cycle_led_colors(bench: Bench, confirm: ConfirmCallback) -> str:
    for color in ("red", "lime", "blue"):
        bench.led.set(on=True, color=color, intensity=20)
        sleep(1)
    bench.led.set(on=False)
    if not confirm("Did every LED show red, then green, then blue?"):
        raise HardwareError(
            "Red, green and blue were sent, but not confirmed. Check that the data wire goes to DIN, that the grounds "
            "are joined, that the strip is a WS2812B, and led_count."
        )
    return "Showed red, green and blue."


def _sweep_servo(bench: Bench, confirm: ConfirmCallback) -> str:
    angles = []
    for angle in (0, 30, -30, 0):
        angles.append(f"{bench.servo.move_to(angle):g}°")
        sleep(1)
    if not confirm("Did the arm turn right, then left, then back?"):
        raise HardwareError(
            f"{', '.join(angles)} were sent, but not confirmed. If it went left first, change servo_reverse. "
            "If it stood still, check its supply, the signal wire, and that the grounds are joined."
        )
    return f"Turned to {', '.join(angles)}."
