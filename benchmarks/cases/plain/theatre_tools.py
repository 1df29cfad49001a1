"""Theatre tools with type hints and short docstrings only. Held out: do not improve them or train on them."""

from typing import Literal

Performer = Literal["host", "soprano", "tenor", "narrator"]


def set_house_lights(percent: int) -> str:
    """Auditorium light level."""
    return f"The house lights are at {percent}%."


def move_curtain(action: Literal["open", "close"]) -> str:
    """Main curtain."""
    return f"The curtain is {'open' if action == 'open' else 'closed'}."


def aim_spotlight(position: Literal["left", "centre", "right", "balcony"]) -> str:
    """points the spot"""
    return f"The spotlight position is {position}."


def mute_microphone(performer: Performer, muted: bool) -> str:
    """Mutes or unmutes a mic."""
    return f"The {performer} microphone is {'muted' if muted else 'live'}."


def play_sound(effect: Literal["thunder", "doorbell", "applause", "gunshot", "rain"]) -> str:
    """Sound effects."""
    return f"Playing {effect}."


def release_fog(seconds: int) -> str:
    """Runs the fog machine"""
    return f"Releasing fog for {seconds} seconds."


def show_surtitle(text: str) -> str:
    """Text on the screen above the stage."""
    return f"Showing: {text}"


def reserve_seats(surname: str, seat_count: int) -> str:
    """Book seats for tonight."""
    return f"Reserved {seat_count} seats for {surname}."


def count_free_seats(section: Literal["stalls", "circle", "gallery"]) -> int:
    """Unsold seats tonight."""
    return 23


def get_microphone_battery(performer: Performer) -> dict[str, int]:
    """battery left"""
    return {"percent": 64}


def get_interval_time() -> str:
    """When the interval starts."""
    return "20:45"


def get_ticket_revenue() -> dict[str, float]:
    """Box office total for tonight."""
    return {"pounds": 4310.5}


READ_ONLY = ("count_free_seats", "get_microphone_battery", "get_interval_time", "get_ticket_revenue")
