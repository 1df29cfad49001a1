"""Three tools with minimal descriptions, no parameter descriptions and no examples."""

from typing import Literal

from hailo_lab import tool


@tool
def water(bed: Literal["herbs", "tomatoes", "seedlings"], seconds: int = 30) -> str:
    """Pump."""
    return f"Watering the {bed} for {seconds} seconds."


@tool
def vent(percent: int) -> str:
    """Roof vent."""
    return f"The vent is {percent}% open."


@tool(acts=False)
def sensor(quantity: Literal["temperature", "humidity", "soil", "co2"]) -> str:
    """Sensor."""
    return f"The {quantity} reading is normal."
