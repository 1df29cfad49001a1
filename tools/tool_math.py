"""The calculator."""

from typing import Any

from hailo_lab.errors import InputError

name = "math"
description = "Calculate an arithmetic expression: sums, products, powers, roots, percentages and factorials."
schema = {
    "type": "object",
    "properties": {"expression": {"type": "string", "description": "The whole calculation, such as (2 + 3) * 4."}},
    "required": ["expression"],
}
TOOLS_SCHEMA = [{"type": "function", "function": {"name": name, "description": description, "parameters": schema}}]
acts = False
answer = "{expression} = {result!s}"  # `!s` keeps every digit that the calculator gives.
examples = [
    ("what's 12 times 7 plus 2", {"expression": "12*7+2"}),
    ("work out 5 percent of 60", {"expression": "5% of 60"}),
    ("square root of eighty one", {"expression": "sqrt(81)"}),
    ("take 6 from 31", {"expression": "31-6"}),
    ("cosine of 60 degrees", {"expression": "cos(60°)"}),
    ("mean of 4 9 and 20", {"expression": "(4+9+20)/3"}),
    ("three fifths of six hundred and ten", {"expression": "3/5*610"}),
    ("remainder of 2 to the power 5 over 7", {"expression": "2^5%7"}),
]


def run(input: dict[str, Any]) -> dict[str, Any]:
    """Evaluate `input["expression"]`. An angle, or a value with more digits than a float holds, is a string."""
    from hailo_lab.tools.calculator import calculate  # The parser library is slow to import.

    try:
        return {"ok": True, "result": calculate(input["expression"])}
    except InputError as error:
        return {"ok": False, "error": str(error)}
