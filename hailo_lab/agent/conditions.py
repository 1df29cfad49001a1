"""Decide which condition governs each step, and which reading it needs."""

from collections.abc import Sequence

from hailo_lab.agent.deciding import decide_step
from hailo_lab.agent.generation import Events
from hailo_lab.agent.turn import Turn
from hailo_lab.errors import InputError
from hailo_lab.registry import ValidatedCall
from hailo_lab.routing.effects import has_side_effects, is_query
from hailo_lab.routing.labels import Intent
from hailo_lab.routing.router import RequestStep


def find_requirements(steps: Sequence[RequestStep]) -> dict[int, dict[int, bool]]:
    """Return, for the index of each step that is no condition, the outcome that it needs from each condition."""
    requirements: dict[int, dict[int, bool]] = {}
    active: dict[int, bool] = {}
    latest = -1
    for index, step in enumerate(steps):
        if step.intent == Intent.LEADING_CONDITION:
            active, latest = (active if latest == index - 1 else {}) | {index: True}, index
        elif step.intent == Intent.TRAILING_CONDITION:
            governed = [other for other in requirements if other > latest] or list(requirements)
            for other in governed:
                requirements[other][index] = True
            active, latest = {} if governed else {index: True}, index
        else:
            if latest >= 0 and step.prediction.get_probability("otherwise") > 0.5:
                active = {latest: False}
            requirements[index] = dict(active)
    return requirements


def decide_reading(turn: Turn, step: RequestStep) -> Events[ValidatedCall]:
    """Return the read-only call that a condition needs. Raise InputError if there is none."""
    decision = yield from decide_step(turn, step)
    is_probable = step.is_example or step.relevance >= turn.prompt.run_threshold  # An action depends on it.
    if is_probable and decision.outcome == "run" and len(decision.calls) == 1:
        tool = turn.tools[decision.calls[0].name]
        if not has_side_effects(tool) or is_query(tool, decision.calls[0].arguments):
            return decision.calls[0]
    raise InputError("no tool gives that reading")
