"""Renders data as SVG, HTML or text. All front ends share these views."""

from importlib.resources import files

STYLE = files(__name__).joinpath("style.css").read_text(encoding="utf-8")
"""The CSS of the views. It inherits the text color and uses translucent backgrounds, for light and dark themes."""

CONTROLS_SCRIPT = files(__name__).joinpath("controls.js").read_text(encoding="utf-8")
"""The JavaScript that updates the views of `project` and sends the requests of their controls."""
