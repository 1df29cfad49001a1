"""A tool to start from. Copy it to tool_<name>.py, or run `hailo-lab tools new NAME`."""

from typing import Any

name = "TEMPLATE"

# The reranker chooses a tool by this sentence, so use the words that a user would say.
description = "Repeat a word a number of times."

# JSON Schema. Arguments are coerced and checked against it before run() sees them.
schema = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "description": "The word to repeat."},
        "times": {"type": "integer", "minimum": 1, "maximum": 10, "default": 2},
    },
    "required": ["word"],
}

# The rest is optional. Examples teach phrases that the description does not cover.
examples = [
    ("Repeat hello three times", {"word": "hello", "times": 3}),
    ("Say ping twice", {"word": "ping", "times": 2}),
    ("Echo the word robot", {"word": "robot"}),
]
acts = False  # True if a call changes something.
approval = False  # True if a person must agree to each call.
answer = "{result}"  # The reply to the user. Without it, the result is shown after the description.


def run(input: dict[str, Any]) -> dict[str, Any]:
    """Do the work. To report a failure, return {"ok": False, "error": "..."} or raise."""
    return {"ok": True, "result": " ".join([input["word"]] * input["times"])}
