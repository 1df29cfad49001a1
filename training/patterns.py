"""Assemble tool sets from random instances of the patterns in training/patterns."""

import re
from pathlib import Path
from random import Random

from hailo_lab.routing.encoding import get_stems, split_identifier
from training.toolsets import ToolSet, load_instance, read_rows

PATTERNS_DIRECTORY = Path(__file__).parent / "patterns"
_SET_COUNT = 1000
_PATTERNS_PER_SET = 4
_TOOL_WEIGHT = 4
"""The weight of each tool of a pattern. Together they make about 40% of the scenarios."""
_GENERIC_STEMS = get_stems("set get is read status state level on to of")


def assemble_toolsets(seed: int) -> list[ToolSet]:
    """Return sets that each join a few patterns. Two tools that may be about one thing are never joined.

    Patterns that use the word lists are drawn more often, because their instances never repeat.
    """
    random = Random(seed)
    rows = {path: read_rows(path) for path in sorted(PATTERNS_DIRECTORY.glob("*.txt"))}
    weights = [3 if re.search(r"\${?(machine|level|item)", path.read_text(encoding="utf-8")) else 1 for path in rows]
    toolsets = [ToolSet(f"patterns_{index}") for index in range(_SET_COUNT)]
    for toolset in toolsets:
        for path in random.choices(list(rows), weights, k=_PATTERNS_PER_SET):
            instance = random.choice(load_instance(path, random.choice(rows[path]), random))
            if not _get_subject_stems(instance) & _get_subject_stems(toolset):
                toolset.tools |= instance.tools
        for tool in toolset.tools.values():
            tool.weight = _TOOL_WEIGHT
    return toolsets


def _get_subject_stems(toolset: ToolSet) -> frozenset[str]:
    names = [name for tool in toolset.tools.values() for name in tool.names]
    options = [value for tool in toolset.tools.values() for part in tool.parameters.values() for value in part.values]
    return get_stems(split_identifier(" ".join(names + options))) - _GENERIC_STEMS
