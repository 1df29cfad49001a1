"""The identifier form of a device name, which tool names and parameter names use."""

import re


def make_identifier(name: str) -> str:
    """Return `name` in lowercase with underscores: "Hatch switch" becomes "hatch_switch"."""
    return re.sub(r"[\W_]+", "_", name).strip("_").lower()
