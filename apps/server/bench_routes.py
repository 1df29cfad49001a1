"""The REST routes that need no model: the emergency stop, the devices and the automations."""

from collections.abc import Iterable

from fastapi import FastAPI, HTTPException

from hailo_lab.apps.server import rest_bodies as bodies
from hailo_lab.apps.server.resources import AppResources
from hailo_lab.apps.server.tool_threads import run_without_queueing
from hailo_lab.automations import Automation
from hailo_lab.errors import InputError
from hailo_lab.runtime.files import replace_surrogates

MAX_FIRINGS = 100


def add_routes(api: FastAPI, resources: AppResources) -> None:
    """Add the routes to `api`. They use the shared bench and the shared automations."""
    bench, automations = resources.bench, resources.automations

    @api.post("/api/emergency-stop")
    async def run_emergency_stop() -> bodies.StateReply:
        """Switch every output off, and cancel every turn and automation, including those of the page's visitors."""
        await run_without_queueing(bench.emergency_stop)
        return bodies.StateReply(state=bench.state())

    @api.get("/api/devices")
    def list_devices() -> bodies.DeviceList:
        """List the added GPIO devices with their values."""
        devices = [
            bodies.DeviceEntry.model_validate(device, from_attributes=True) for device in bench.gpio_devices.values()
        ]
        return bodies.DeviceList(devices=devices, state=bench.state())

    @api.post("/api/devices/simulate")
    def simulate_input(body: bodies.InputRequest) -> bodies.StateReply:
        """Set a simulated input."""
        try:
            bench.get_gpio_device(body.name)
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        bench.simulate_input(body.name, body.value)
        return bodies.StateReply(state=bench.state())

    @api.get("/api/automations")
    def list_automations() -> bodies.AutomationList:
        """List the pending automations and the latest 100 firings."""
        firings = [
            bodies.FiringEntry(
                automation_id=firing.automation.id,
                time=firing.time,
                kind=firing.kind,
                ok=firing.ok,
                text=replace_surrogates(firing.text),
            )
            for firing in automations.firings[-MAX_FIRINGS:]
        ]
        return bodies.AutomationList(automations=_build_entries(automations), firings=firings)

    @api.delete("/api/automations")
    def cancel_all_automations() -> bodies.CancelReply:
        """Cancel every automation. A duration that is running ends now."""
        return bodies.CancelReply(cancelled=_build_entries(automations.cancel_all()))

    @api.delete("/api/automations/{automation_id}")
    def cancel_automation(automation_id: int) -> bodies.CancelReply:
        """Cancel one automation. If its duration is running, it ends now."""
        try:
            return bodies.CancelReply(cancelled=_build_entries([automations.cancel(automation_id)]))
        except InputError as error:
            raise HTTPException(404, str(error)) from None


def _build_entries(automations: Iterable[Automation]) -> list[bodies.AutomationEntry]:
    return [
        bodies.AutomationEntry(
            id=automation.id,
            text=automation.text,
            description=replace_surrogates(automation.describe()),
            next_time=automation.next_time,
            end_time=automation.end_time,
        )
        for automation in automations
    ]
