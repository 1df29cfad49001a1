"""Boat tools to load beside the built-in tools. Held out: do not improve them or train on them."""

from typing import Literal


def switch_lamp(name: Literal["cabin", "deck", "mast", "cockpit"], on: bool) -> str:
    """One of the boat's lamps, on or off."""
    return f"The {name} lamp is {'on' if on else 'off'}."


def lower_anchor(metres: float) -> str:
    """Lets out anchor chain."""
    return f"Let out {metres:g} metres of chain."


def run_bilge_pump(seconds: int) -> str:
    """Pumps the bilge."""
    return f"The bilge pump is running for {seconds} seconds."


def set_heater(degrees_celsius: float) -> str:
    """heater target"""
    return f"The heater is set to {degrees_celsius:g} C."


def set_engine_speed(rpm: int) -> str:
    """Engine revs."""
    return f"The engine is at {rpm} rpm."


def set_alarm(hour: int, minute: int = 0) -> str:
    """Alarm clock, 24 hour time."""
    return f"The alarm is set for {hour:02}:{minute:02}."


def get_depth_metres() -> float:
    """Water depth under the keel."""
    return 6.5


def get_battery_percent() -> int:
    """Battery charge."""
    return 72


READ_ONLY = ("get_depth_metres", "get_battery_percent")
