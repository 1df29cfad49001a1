"""Timed and triggered calls."""

from hailo_lab.automations.clocks import Clock, RealClock, VirtualClock
from hailo_lab.automations.collection import Automations
from hailo_lab.automations.definition import Automation, Daily, Firing, Interval, Once, PlannedCall, Schedule, Trigger
from hailo_lab.automations.phrases import parse_duration, parse_schedule
from hailo_lab.automations.tools import create_automation_tools

__all__ = [
    "Automation",
    "Automations",
    "Clock",
    "Daily",
    "Firing",
    "Interval",
    "Once",
    "PlannedCall",
    "RealClock",
    "Schedule",
    "Trigger",
    "VirtualClock",
    "create_automation_tools",
    "parse_duration",
    "parse_schedule",
]
