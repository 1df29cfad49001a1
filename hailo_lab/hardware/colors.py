"""Color parsing for CSS names and hex codes."""

import difflib
import re
import reprlib

import webcolors

from hailo_lab.errors import InputError

Rgb = tuple[int, int, int]

# CSS has no names for these color temperatures.
_WHITES = {"warm white": (255, 200, 140), "cool white": (220, 235, 255)}
_NAMES = {name.replace(" ", ""): name for name in [*webcolors.names(webcolors.CSS4), *_WHITES]}
_HEX_CODE = re.compile(r"#[0-9a-f]{3}|#?[0-9a-f]{6}")


def normalize_color(color: str) -> str:
    """Return the canonical form: "Light Blue" is "lightblue", "#F00" is "red", and "#FF8800" is "#ff8800"."""
    key = re.sub(r"[\s_-]", "", color).lower() if isinstance(color, str) else ""
    if key in _NAMES:
        return _NAMES[key]
    if _HEX_CODE.fullmatch(key):
        code = webcolors.normalize_hex("#" + key.removeprefix("#"))
        try:
            return webcolors.hex_to_name(code)
        except ValueError:
            return code
    close_matches = difflib.get_close_matches(key[:40], _NAMES, n=1, cutoff=0.7)
    suggestion = f" Did you mean {_NAMES[close_matches[0]]}?" if close_matches else ""
    raise InputError(
        f"{reprlib.repr(color)} is not a colour.{suggestion} "
        "Use a CSS name such as red, green, blue, orange, purple or white, or a hex code such as #ff8800."
    )


def convert_to_rgb(color: str) -> Rgb:
    """Return the red, green and blue components (0-255) of a color name or hex code."""
    name = normalize_color(color)
    if name in _WHITES:
        return _WHITES[name]
    red, green, blue = webcolors.hex_to_rgb(name if name[0] == "#" else webcolors.name_to_hex(name, webcolors.CSS4))
    return red, green, blue
