"""The tools that list and cancel automations from the chat."""

import re

from text_to_num import alpha2digit

from hailo_lab.automations.collection import Automations, format_automations
from hailo_lab.automations.definition import Automation, Trigger, format_calls
from hailo_lab.errors import InputError
from hailo_lab.registry import Tool, tool

_GENERIC_WORDS = {"the", "a", "my", "that", "it", "number", "no", "id", "automation", "timer", "schedule", "trigger"}


def create_automation_tools(automations: Automations) -> list[Tool]:
    """Return the tools that list and cancel the entries of `automations`."""

    def list_automations() -> str:
        """List the pending automations: timed, scheduled, repeating and triggered commands."""
        return repr(automations)

    def cancel_automation(name: str = "") -> str:
        """Cancel one pending automation: a timed, scheduled, repeating or triggered command.

        Args:
            name: Its number, or words from it.
        """
        cancelled = automations.cancel(_find_automation(list(automations), name))
        return f"Cancelled automation {cancelled!r}{_describe_endings([cancelled])}"

    def cancel_all_automations() -> str:
        """Cancel every pending automation."""
        if not (cancelled := automations.cancel_all()):
            return format_automations([])
        return f"Cancelled {len(cancelled):,} automation{'s' * (len(cancelled) > 1)}.{_describe_endings(cancelled)}"

    return [
        tool(list_automations, acts=False),
        tool(cancel_automation, acts=True),
        tool(cancel_all_automations, acts=True),
    ]


def _describe_endings(cancelled: list[Automation]) -> str:
    calls = [call for automation in cancelled if automation.end_time for call in automation.end_calls]
    summary = format_calls(calls) if len(calls) <= 5 else f"{len(calls):,} end calls"
    return f" Started {summary} early." if calls else ""


def _split_words(text: str) -> list[str]:
    words = re.findall(r"\d+|[^\W\d_]+", alpha2digit(text, "en", 0).casefold())
    return [word.removesuffix("s") for word in words if word.removesuffix("s") not in _GENERIC_WORDS]


def _find_automation(pending: list[Automation], name: str) -> Automation:
    if not pending:
        raise InputError(format_automations([]))
    # "one" is a pronoun in "the pump one", and a number in "number one".
    words = _split_words(re.sub(r"(?i)^((?:the|that) .*)\bone\W*$", r"\1", name.strip()))
    if not words:
        return pending[-1]
    if len(words) == 1 and words[0].isdecimal():
        matches = [automation for automation in pending if str(automation.id) == words[0]]
    else:
        matches = [
            automation for automation in pending if set(words) <= set(_split_words(_get_search_text(automation)))
        ]
    if len(matches) != 1:
        problem = f"{len(matches):,} automations match" if matches else "No automation matches"
        raise InputError(f'{problem} "{name}". Give one of these numbers:\n{format_automations(matches or pending)}')
    return matches[0]


def _get_search_text(automation: Automation) -> str:
    reading = automation.schedule.reading if isinstance(automation.schedule, Trigger) else ""
    return f"{automation.text}; {format_calls(automation.calls + automation.end_calls)}; {reading}"
