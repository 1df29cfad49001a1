"""Aquarium tools with type hints and short docstrings only. Held out: do not improve them or train on them."""

from typing import Literal

Tank = Literal["reef", "community", "quarantine"]


def feed_fish(tank: Tank, food: Literal["flakes", "pellets", "bloodworms"]) -> str:
    """Dispense one portion of food."""
    return f"Dispensed {food} in the {tank} tank."


def set_heater(tank: Tank, degrees_celsius: float) -> str:
    """heater target"""
    return f"The {tank} heater is set to {degrees_celsius:g} C."


def set_light_mode(mode: Literal["daylight", "sunset", "moonlight", "off"]) -> str:
    """Changes the lighting."""
    return f"The light mode is {mode}."


def switch_equipment(name: Literal["filter", "skimmer", "air pump", "wavemaker"], on: bool) -> str:
    """Equipment on/off."""
    return f"The {name} is {'on' if on else 'off'}."


def change_water(tank: Tank, litres: int) -> str:
    """Drains and refills."""
    return f"Replaced {litres} litres in the {tank} tank."


def dose_additive(additive: Literal["calcium", "magnesium", "iron", "conditioner"], millilitres: float) -> str:
    """Runs the doser"""
    return f"Dosed {millilitres:g} ml of {additive}."


def clean_glass() -> str:
    """Start the algae scraper."""
    return "The scraper is running."


def add_species(name: str) -> str:
    """Adds a species to the stock list."""
    return f"Added {name}."


def get_water_temperature(tank: Tank) -> float:
    """Current temp."""
    return 25.4


def measure_level(parameter: Literal["ph", "ammonia", "nitrate", "salinity"]) -> float:
    """Water test result."""
    return {"ph": 8.1, "ammonia": 0.02, "nitrate": 12.0, "salinity": 35.0}[parameter]


def get_last_feeding() -> str:
    """when they were last fed"""
    return "Today at 07:40."


def list_species() -> list[str]:
    """The stock list."""
    return ["clownfish", "neon tetra", "cleaner shrimp"]


READ_ONLY = ("get_water_temperature", "measure_level", "get_last_feeding", "list_species")
