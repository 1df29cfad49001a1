"""The reranker's classes and the layout of its output. Training and inference share this module."""

from enum import IntEnum
from itertools import accumulate


class Intent(IntEnum):
    """What one step of a request is."""

    COMMAND = 0
    QUESTION = 1  # It asks for live or private data.
    CHAT = 2  # A language model can reply to it.
    PROHIBITION = 3  # Includes a withdrawn command.
    YES = 4
    NO = 5
    AGAIN = 6
    LEADING_CONDITION = 7  # It governs the steps after it.
    TRAILING_CONDITION = 8  # It governs the steps before it.


class Timing(IntEnum):
    """The kind of time phrase that a word is part of. A phrase that a parameter of the tool takes is NONE."""

    NONE = 0
    DELAY = 1
    CLOCK = 2
    INTERVAL = 3
    DURATION = 4
    COUNT = 5  # As in "twice".
    SEQUEL = 6  # As in "then", after a timed step.


class TriggerKind(IntEnum):
    """When a condition is checked."""

    NONE = 0  # Once, now: "if".
    REPEATED = 1  # "when", "whenever".
    ONCE = 2  # "as soon as", "next time".
    UNSUPPORTED = 3  # "until", "while".


class Comparison(IntEnum):
    """The operator of a condition. STATE is a condition with no threshold, such as "the door is open"."""

    STATE = 0
    GREATER = 1
    GREATER_OR_EQUAL = 2
    LESS = 3
    LESS_OR_EQUAL = 4
    EQUAL = 5
    NOT_EQUAL = 6


class Effect(IntEnum):
    """What a tool does."""

    ACTS = 0
    READS = 1
    COMPUTES = 2


class Source(IntEnum):
    """Where the value of an argument comes from."""

    ABSENT = 0
    SPAN = 1
    OPTION = 2
    TRUE = 3
    FALSE = 4
    INCREASE = 5
    DECREASE = 6
    MINIMUM = 7
    MAXIMUM = 8
    ZERO = 9
    ALL = 10
    ALL_EXCEPT = 11
    RESULT = 12  # The result of the previous call.
    GENERATED = 13  # The language model must write it.


POINTER_SIZE = 48
_HEAD_SIZES = {
    # Read at the first token.
    "relevance": 1,
    "verified": 1,
    "holds": 1,
    "negated": 1,
    "otherwise": 1,
    "follows": 1,
    "claims": 1,
    "intent": len(Intent),
    "timed": 1,
    "trigger": len(TriggerKind),
    "comparison": len(Comparison),
    "effect": len(Effect),
    # Read at a word of the request, at an option marker and at a parameter marker.
    "boundary": 1,
    "timing": len(Timing),
    "option": 1,
    "source": len(Source),
    # A parameter marker's query times a word's key scores that word as the start or the end of the value.
    "start_query": POINTER_SIZE,
    "start_key": POINTER_SIZE,
    "end_query": POINTER_SIZE,
    "end_key": POINTER_SIZE,
}
OUTPUT_SIZE = sum(_HEAD_SIZES.values())
HEADS = {
    name: slice(end - size, end)
    for (name, size), end in zip(_HEAD_SIZES.items(), accumulate(_HEAD_SIZES.values()), strict=True)
}
"""The columns of each head in the model's output, which has one row for each token."""
