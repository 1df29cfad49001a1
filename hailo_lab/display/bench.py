"""Renders the bench state as SVG or text."""

import json
import math

from hailo_lab.display.render import render_template
from hailo_lab.events import State
from hailo_lab.hardware import convert_to_rgb

MAX_DRAWN_LEDS = 12


def describe_bench(state: State) -> str:
    """Return `state` as one line of text."""
    devices = "".join(f"; {name} {json.dumps(value)}" for name, value in state.get("devices", {}).items())
    return f"LED {_describe_led(state)}; servo at {state['servo']:g}°{devices}"


def render_bench_svg(
    state: State, *, led_count: int = 8, limits: tuple[float, float] = (-90, 90), caption: str = ""
) -> str:
    """Return an SVG of the LED strip and the servo. It has its own background and needs no style sheet.

    Only attributes and text differ between states, so patching the DOM triggers the transitions in `STYLE`.
    """
    led, count = state["led"], min(led_count, MAX_DRAWN_LEDS)
    low, high = max(limits[0], -179), min(limits[1], 179)
    return render_template(
        "bench.svg",
        label=describe_bench({"led": led, "servo": state["servo"]}),
        caption=caption,
        led_text=_describe_led(state),
        color="#{:02x}{:02x}{:02x}".format(*convert_to_rgb(led["color"])),
        # Perceived brightness is roughly the square root of the intensity.
        opacity=round(math.sqrt(led["intensity"] / 100), 2) if led["on"] else 0,
        led_positions=[round(46 + 228 * (index + 0.5) / count, 1) for index in range(count)],
        size=min(20, 228 // count - 4),
        angle=f"{state['servo']:g}",
        ticks=range(math.ceil(low / 15) * 15, math.floor(high) + 1, 15),
        limit_labels=[(f"{limit:g}", _format_point(limit, 94)) for limit in (low, high)],
        arc=f"M{_format_point(low, 72)}A72 72 0 {int(high - low > 180)} 1 {_format_point(high, 72)}",
    )


def _describe_led(state: State) -> str:
    led = state["led"]
    return f"{led['color']} at {led['intensity']:g}%" if led["on"] else "off"


def _format_point(angle: float, radius: float) -> str:
    return f"{radius * math.sin(math.radians(angle)):.1f} {-radius * math.cos(math.radians(angle)):.1f}"
