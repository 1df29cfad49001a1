"""Reduce generated tokens: prefill the known start of a call, and draft the rest for speculative decoding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hailo_lab.prompting.formats import CallFormat
from hailo_lab.registry import Tool

_PLACEHOLDER = "\x7f"  # Marks an unknown value in a drafted call.
_NUMBER = r"\d+(?:\.\d+)?"


@dataclass(frozen=True)
class CallPrefill:
    """A call to `tool` for `request`, with the drafted `values` and the parameters that are still `unknown`."""

    call_format: CallFormat
    tool: Tool
    request: str
    values: dict[str, Any]
    unknown: Sequence[str]

    @property
    def opening(self) -> str:
        """The prefilled text. If no value is unknown, it has no values, so that the model chooses independently."""
        if not self.unknown:
            return self.call_format.write_opening(self.tool)
        opening = self._write_draft().partition(f'"{_PLACEHOLDER}')[0].rstrip()
        return self.call_format.write_opening(self.tool) if opening.endswith("(") else opening

    def predict_continuation(self, output: str) -> str:
        """Predict the text after `output`. A wrong prediction costs time, but does not change the output."""
        draft = self._write_draft()
        if draft.startswith(output):
            return draft[len(output) :].partition(_PLACEHOLDER)[0].rstrip(" ")
        if output.count('"') % 2:  # The output ends inside a string.
            return self._copy_number(output.rpartition('"')[2], draft.rpartition(_PLACEHOLDER)[2])
        return ""

    def _write_draft(self) -> str:
        return self.call_format.write_call(self.tool, self.values | dict.fromkeys(self.unknown, _PLACEHOLDER))

    def _copy_number(self, value: str, ending: str) -> str:
        """Continue a string `value` with the rest of a number from the request, or with the next one."""
        numbers: list[str] = re.findall(_NUMBER, self.request)
        prefix = value[len(value.rstrip("0123456789.")) :]
        unused = [number for number in numbers if number not in re.findall(_NUMBER, value.removesuffix(prefix))]
        number = next((number for number in unused if number.startswith(prefix)), None)
        if number is None or not (prefix or value.endswith(tuple("+-*/^("))):
            return ""
        return number.removeprefix(prefix) + (ending if len(unused) == 1 and "(" not in value else "")
