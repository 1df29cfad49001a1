"""The live view of the bench and the automations, with their controls and the emergency stop."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from comm import get_comm_manager
from IPython.core.getipython import get_ipython
from IPython.display import display

from hailo_lab.agent import Agent
from hailo_lab.backends.model import LAB_CLOSED_MESSAGE
from hailo_lab.display import CONTROLS_SCRIPT, STYLE
from hailo_lab.display.bench import describe_bench, render_bench_svg
from hailo_lab.display.project import STOP_MESSAGE, ControlRequest, render_automations_html, render_devices_html
from hailo_lab.display.render import render_template
from hailo_lab.errors import InputError, LabError


class LiveBench(anywidget.AnyWidget):
    """A widget that redraws after each change of a device or an automation.

    The controls send custom messages and the traits are read-only, so a stale trait update cannot move a device.

    Args:
        controls: Whether to show controls for the LED and the servo.
        emergency_stop: The action of the stop button. The default stops the bench of `agent`.
    """

    _esm = CONTROLS_SCRIPT + Path(__file__).with_name("bench.js").read_text(encoding="utf-8")
    _css = STYLE + Path(__file__).with_name("panels.css").read_text(encoding="utf-8")

    svg = traitlets.Unicode(read_only=True).tag(sync=True)
    devices_html = traitlets.Unicode(read_only=True).tag(sync=True)
    automations_html = traitlets.Unicode(read_only=True).tag(sync=True)
    values = traitlets.Dict(read_only=True).tag(sync=True)
    error_message = traitlets.Unicode(read_only=True).tag(sync=True)
    controls = traitlets.Bool().tag(sync=True)
    widget_id = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, agent: Agent, *, controls: bool = False, emergency_stop: Callable[[], object] | None = None
    ) -> None:
        super().__init__(controls=controls)
        self.widget_id = self.model_id
        self._bench, self._draw_lock = agent.bench, threading.RLock()
        self._emergency_stop = emergency_stop or self._bench.emergency_stop
        # The automations reference the agent. A strong reference would keep the model of a replaced Lab loaded.
        self._get_automations = weakref.ref(agent.automations)
        # A control may run a slow gpiozero callback or end call, which must not delay an emergency stop message.
        self._control_executor = ThreadPoolExecutor(1)
        self.caption = f"{agent.model.name} · {'real' if self._bench.is_real else 'simulated'} hardware"
        self._unsubscribe = self._bench.add_subscriber(self._draw_bench)
        agent.automations.add_subscriber(self._draw_automations)  # Its unsubscribe function is a strong reference.
        self.on_msg(self._handle_request)
        get_comm_manager().register_target(f"hailo_lab.emergency_stop.{self.widget_id}", self._handle_stop_comm)
        self._draw_bench()
        self._draw_automations()

    def close(self) -> None:
        """Unsubscribe from changes and close the widget."""
        self._unsubscribe()
        get_comm_manager().targets.pop(f"hailo_lab.emergency_stop.{self.widget_id}", None)
        super().close()

    def display_still_picture(self) -> None:
        """Display a picture that is hidden while this widget is live, and shows after its kernel has stopped."""
        if get_ipython():
            html = render_template("still.html", widget_id=self.model_id, svg=self.svg, devices_html=self.devices_html)
            display({"text/html": html}, raw=True, metadata={"hailo_lab": "still"})

    def _draw_bench(self) -> None:
        led, servo = self._bench.led, self._bench.servo
        with self._draw_lock, self.hold_sync():
            state = self._bench.state()
            self.set_trait(
                "svg", render_bench_svg(state, led_count=led.count, limits=servo.limits, caption=self.caption)
            )
            color = "#" + bytes(led.rgb).hex()
            self.set_trait("values", {**state["led"], "color": color, "angle": state["servo"], "limits": servo.limits})
            self.set_trait("devices_html", render_devices_html(self._bench))

    def _draw_automations(self) -> None:
        with self._draw_lock:
            if self.comm is not None and (automations := self._get_automations()) is not None:
                self.set_trait("automations_html", render_automations_html(automations))

    def _handle_request(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        if "control" in request:
            self._control_executor.submit(self._run_action, lambda: self._apply_control(request["control"]))
        elif "emergency_stop" in request:
            self._run_action(self._emergency_stop, STOP_MESSAGE)
        else:
            self._run_action(lambda: self._bench.restore_state(request))

    def _handle_stop_comm(self, comm: Any, _message: object) -> None:
        """Run the stop that bench.js sends on a kernel subshell, so that it does not wait for a busy cell."""
        self._run_action(self._emergency_stop, STOP_MESSAGE)
        comm.close()

    def _apply_control(self, fields: dict[str, Any]) -> None:
        if (automations := self._get_automations()) is None:
            raise InputError(LAB_CLOSED_MESSAGE)
        ControlRequest(**fields).apply_to(self._bench, automations)

    def _run_action(self, action: Callable[[], object], success_message: str = "") -> None:
        try:
            action()
            self.set_trait("error_message", success_message)
        except LabError as error:
            self.set_trait("error_message", str(error))
        except Exception as error:  # noqa: BLE001 - A user's gpiozero callback has no cell to display it.
            self.set_trait("error_message", f"{type(error).__name__}: {error}")


def build_bench_bundle(agent: Agent) -> dict[str, Any]:
    """Return a MIME bundle with the live widget, and a static SVG for a saved notebook."""
    bench = LiveBench(agent)
    bench.display_still_picture()
    view = {"version_major": 2, "version_minor": 0, "model_id": bench.model_id}
    return {
        "application/vnd.jupyter.widget-view+json": view,
        "image/svg+xml": bench.svg,
        "text/plain": f"{bench.caption}: {describe_bench(agent.bench.state())}",
    }
