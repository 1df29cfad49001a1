"""The views of the added devices and the automations, and the requests that their controls send.

`CONTROLS_SCRIPT` sends the requests. The notebook widget and the page differ only in the transport.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

from hailo_lab.automations import Automations
from hailo_lab.display.render import render_template
from hailo_lab.hardware import Bench, GpioDevice

MAX_VISIBLE_AUTOMATIONS = 50
MAX_VISIBLE_FIRINGS = 50
STOP_MESSAGE = "Emergency stop: outputs are off, and turns and automations are cancelled."

_BOOLEAN_LABELS = {
    "button": ("released", "pressed"),
    "digital_input": ("inactive", "active"),
    "motion": ("no motion", "motion"),
}


class ControlRequest(BaseModel):
    """A request to set the simulated `input` to `value`, to `cancel` one automation by id, or to `cancel_all`."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    input: str | None = None
    value: float = 0
    cancel: int | None = None
    cancel_all: bool = False

    def apply_to(self, bench: Bench, automations: Automations) -> None:
        """Run the request, or raise an `InputError`."""
        if self.input is not None:
            bench.simulate_input(self.input, self.value)
        if self.cancel is not None:
            automations.cancel(self.cancel)
        if self.cancel_all:
            automations.cancel_all()


def render_devices_html(bench: Bench) -> str:
    """Return a card for each added device, with a control for each simulated input. Return "" if there is none."""
    return render_template("devices.html", cards=[_build_card(device) for device in bench.gpio_devices.values()])


def render_automations_html(automations: Automations, note: str = "") -> str:
    """Return the pending automations with cancel buttons, then the latest firings. Return "" if there is neither."""
    pending, firings = list(automations), automations.firings
    failures = [firing for firing in firings[:-MAX_VISIBLE_FIRINGS] if not firing.ok]
    return render_template(
        "automations.html",
        automations=pending[:MAX_VISIBLE_AUTOMATIONS],
        pending_count=len(pending),
        # A frequent automation must not displace the last failure.
        firings=[*failures[-1:], *firings[-MAX_VISIBLE_FIRINGS:]][::-1],
        note=note,
    )


def _build_card(device: GpioDevice) -> dict[str, Any]:
    """Return the template values of `device`. `level` is from 0 to 1, and `angle` is that of a servo's arm."""
    value, limits = device.value, device.limits
    if value is None:
        text, level = "no reading" if device.is_input else "no pulses", 0.0
    elif limits is None:
        text, level = _BOOLEAN_LABELS.get(device.kind, ("off", "on"))[bool(value)], float(value)
    elif device.kind == "servo":
        text, level = f"{value:g}°", 1.0
    else:
        level = abs(value) / limits[1]
        text = f"{value:g} m" if device.kind == "distance" else f"{round(level * 100, 1):g}%"
        text += " backward" if value < 0 else ""
    angle = value - sum(limits) / 2 if device.kind == "servo" and limits and value is not None else 0
    return {"device": device, "value": value, "text": text, "level": round(level, 3), "angle": angle}
