"""Connect the automations of a conversation to its tools, its approver and its bench."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from hailo_lab.automations import Automation, Automations, Clock, Trigger, create_automation_tools
from hailo_lab.errors import InputError
from hailo_lab.events import Result
from hailo_lab.hardware import Bench
from hailo_lab.registry import Registry, Tool
from hailo_lab.registry.approval import Approver, request_approval
from hailo_lab.routing.effects import has_side_effects, is_query

_MAX_REPORTED_FIRINGS = 3


class Owner(Protocol):
    """The attributes of an `Agent` that its automations read each time that they need them."""

    tools: Registry
    bench: Bench
    approve: Approver | None
    disabled: set[str]


class AgentAutomations(Automations):
    """The automations of `owner`. While there are any, they follow its bench's changes and emergency stops."""

    def __init__(self, owner: Owner, clock: Clock | None = None) -> None:
        super().__init__(self._run_owner_call, self._check_loaded_automation, clock)
        self._owner = owner
        self._subscription_lock = threading.Lock()
        self._unsubscribers: list[Callable[[], object]] = []
        self.add_subscriber(self._update_subscriptions)

    @cached_property
    def tools(self) -> list[Tool]:
        """The tools that list and cancel these automations from the chat."""
        return create_automation_tools(self)

    def take_unreported_lines(self) -> list[str]:
        """Return a few lines on what happened since the last call: the latest failures, or else the latest firings."""
        firings = self.take_unreported_firings()
        shown = ([firing for firing in firings if not firing.ok] or firings)[-_MAX_REPORTED_FIRINGS:]
        omitted_count = len(firings) - len(shown)
        return [firing.text for firing in shown] + [f"({omitted_count:,} more in the log.)"] * bool(omitted_count)

    def _run_owner_call(self, name: str, arguments: dict[str, Any]) -> Result:
        return self._owner.tools.call(name, arguments)

    def _check_loaded_automation(self, automation: Automation) -> None:
        tools = self._owner.tools
        readings = [automation.schedule.reading] if isinstance(automation.schedule, Trigger) else []
        for planned in [*readings, *automation.calls, *automation.end_calls]:
            call = tools.validate_call(planned.name, planned.arguments)
            tool = tools[call.name]
            if tool.name in self._owner.disabled:
                raise InputError(f"Cannot load an automation that calls {tool.name}, which is switched off.")
            if planned in readings and has_side_effects(tool) and not is_query(tool, call.arguments):
                raise InputError(f"A trigger cannot poll {tool.name}, which may have side effects. Declare acts=False.")
            if tool.approval and not request_approval(self._owner.approve, tool.name, call.arguments):
                raise InputError(f"{tool.name} needs approval, which was not given, so nothing was loaded.")

    def _update_subscriptions(self) -> None:
        with self._subscription_lock:
            if self and not self._unsubscribers:
                bench = self._owner.bench
                self._unsubscribers = [bench.add_subscriber(self.poll_triggers), bench.add_stop_handler(self._stop_all)]
            while self._unsubscribers and not self:
                self._unsubscribers.pop()()

    def _stop_all(self) -> None:
        """Cancel everything. An end call that switches something back on, after "off for a minute", does not run."""
        for automation in self:
            if any(value is True for call in automation.end_calls for value in call.arguments.values()):
                with suppress(InputError):  # It has just ended.
                    self.cancel(automation, run_end_calls=False)
        self.cancel_all()
