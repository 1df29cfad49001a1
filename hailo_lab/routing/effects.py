"""Whether a call has side effects, which decides how certain the agent must be before it runs."""

from collections.abc import Mapping
from functools import lru_cache

from hailo_lab.registry import Tool
from hailo_lab.routing.candidates import build_candidate
from hailo_lab.routing.encoding import Query, ToolText
from hailo_lab.routing.labels import Effect
from hailo_lab.routing.reranker import load_reranker

MAX_READ_ONLY_RISK = 0.2
"""An undeclared tool counts as read-only if the reranker's probability that it acts is below this."""


def has_side_effects(tool: Tool) -> bool:
    """Return what `tool` declares. Otherwise return True, unless it is confidently classified as read-only."""
    if tool.acts is not None:
        return tool.acts
    return _predict_action(build_candidate(tool, tool.description, Query("")).text) >= MAX_READ_ONLY_RISK


def is_query(tool: Tool, arguments: Mapping[str, object] | None) -> bool:
    """Return whether these are the arguments with which a tool that has side effects only reports its state."""
    return bool(tool.query and arguments and tool.query.items() <= arguments.items())


@lru_cache(maxsize=1024)
def _predict_action(text: ToolText) -> float:
    reranker = load_reranker()
    return float(reranker.predict(reranker.encoder.encode_tool(Query(""), text)).get_distribution("effect")[Effect.ACTS])
