"""Brewery tools with type hints and short docstrings only. Held out: do not improve them or train on them."""

from typing import Literal

Beer = Literal["lager", "stout", "pale ale", "cider"]


def heat_vessel(vessel: Literal["mash tun", "kettle", "hot liquor tank"], degrees_celsius: float) -> str:
    """Heats it to a temperature."""
    return f"The {vessel} is heating to {degrees_celsius:g} C."


def set_valve(valve: Literal["inlet", "drain", "steam", "bypass"], is_open: bool) -> str:
    """open or close a valve"""
    return f"The {valve} valve is {'open' if is_open else 'closed'}."


def set_pump_speed(percent: int) -> str:
    """Wort pump, 0 stops it."""
    return f"The pump is at {percent}%."


def add_hops(variety: str, grams: int) -> str:
    """Hops into the boil."""
    return f"Added {grams} g of {variety}."


def mill_grain(kilograms: float) -> str:
    """Runs the malt mill"""
    return f"Milling {kilograms:g} kg."


def fill_kegs(beer: Beer, keg_count: int) -> str:
    """Kegging."""
    return f"Filling {keg_count} kegs of {beer}."


def start_cleaning(cycle: Literal["rinse", "caustic", "acid", "sanitise"]) -> str:
    """Starts a CIP cycle."""
    return f"The {cycle} cycle is running."


def switch_chiller(on: bool) -> str:
    """Glycol chiller power."""
    return f"The chiller is {'on' if on else 'off'}."


def rename_batch(name: str) -> str:
    """Name for the current batch."""
    return f"The batch is named {name}."


def read_gravity(fermenter_number: int) -> float:
    """SG of a fermenter."""
    return 1.018


def count_kegs(beer: Beer) -> int:
    """full kegs in stock"""
    return 14


def get_boil_minutes_left() -> int:
    """Time left on the boil."""
    return 35


def get_co2_pressure() -> dict[str, float]:
    """Reads the gas gauge."""
    return {"psi": 12.5}


READ_ONLY = ("read_gravity", "count_kegs", "get_boil_minutes_left", "get_co2_pressure")
