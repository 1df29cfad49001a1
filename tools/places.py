"""Selection of the geocoding result that matches a location string."""

import re
import unicodedata
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from hailo_lab.errors import InputError

# Common country names that ISO 3166 lacks, and words to ignore around a region's name.
_COUNTRY_ALIASES = {"GB": ["britain", "great britain"], "US": ["america"], "NL": ["holland"], "KR": ["korea"]}
_STOP_WORDS = ["in", "the", "of", "city", "county", "state", "province"]


class Place(BaseModel):
    """One result of Open-Meteo's geocoder, which omits empty and zero fields."""

    name: str
    latitude: float = 0
    longitude: float = 0
    country: str = ""
    country_code: str = ""
    admin1: str = ""
    admin2: str = ""
    admin3: str = ""
    admin4: str = ""

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, [self.name, self.admin1, self.country or self.country_code])))


def find_place(location: str, search: Callable[[str], list[Place]]) -> Place:
    """Return the best match for "Town", "Town, Region" or "Town Region". It is always inside the given region."""
    same_name_place = None
    for query, town, region in _generate_queries(location):
        town_name = _normalize_name(town)
        places = search(query)
        # The geocoder ranks by size and matches prefixes, so it may put Enniskillen before Ennis.
        places.sort(key=lambda place: bool(re.match(re.escape(town_name) + r"\w", _normalize_name(place.name))))
        for place in places:
            if not region or _is_in_region(place, region):
                return place
            if not same_name_place and _normalize_name(place.name) == town_name:
                same_name_place = place
    hint = f"Did you mean {same_name_place}?" if same_name_place else "Check the spelling, or try a larger town nearby."
    raise InputError(f"The place {location!r} was not found. {hint}")


def _generate_queries(location: str) -> Iterator[tuple[str, str, str]]:
    """Yield `(query, town, region)` for each way to split `location`, most likely first."""
    town, _, region = (part.strip(" ,?!") for part in " ".join(location.split()).partition(","))
    # Search for the town alone first, since the geocoder may truncate its results before it filters by region.
    yield town, town, region
    if region:
        yield f"{town}, {region}", town, region
    words = town.split()
    for split_index in range(len(words) - 1, 0, -1)[:4]:
        town_prefix = " ".join(words[:split_index])
        yield town_prefix, town_prefix, " ".join([*words[split_index:], region])


def _is_in_region(place: Place, region: str) -> bool:
    """Return whether `region` consists only of names and abbreviations of the areas that contain `place`."""
    import pycountry

    names = ["city", place.country, place.country_code, place.admin1, place.admin2, place.admin3, place.admin4]
    for name in (place.country, place.admin1):  # UK, UAE, DC
        if len(initials := re.findall(r"\b[A-Z]", name)) > 1:
            names.append("".join(initials))
    if country := pycountry.countries.get(alpha_2=place.country_code):
        names += [getattr(country, field, "") for field in ("alpha_3", "name", "official_name")]
        names += _COUNTRY_ALIASES.get(country.alpha_2, [])
        areas = pycountry.subdivisions.get(country_code=country.alpha_2) or []
        state_name = _normalize_name(place.admin1)
        names += [area.code.partition("-")[2] for area in areas if _normalize_name(area.name) == state_name]
    known_names = {_remove_stop_words(name) for name in names}
    words = _remove_stop_words(region)
    matched_offsets = {0}
    for start in range(len(words)):
        if start in matched_offsets:
            matched_offsets |= {start + len(name) for name in known_names if words[start : start + len(name)] == name}
    return len(words) in matched_offsets


def _remove_stop_words(text: str) -> tuple[str, ...]:
    words = _normalize_name(text).split()
    return tuple([word for word in words if word not in _STOP_WORDS] or words)  # Alone, "IN" is Indiana or India.


def _normalize_name(text: str) -> str:
    """Lowercase `text` and remove its accents and punctuation."""
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    return " ".join(re.findall(r"\w+", unaccented.replace(".", "")))
