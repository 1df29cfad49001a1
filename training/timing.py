"""Build scenarios with delays, clock times, intervals, durations and repetitions."""

import re
from dataclasses import replace
from random import Random

from hailo_lab.routing.labels import Intent, Timing
from training.sentences import Scenario, SentenceSource
from training.templates import (
    Sentence,
    Step,
)
from training.toolsets import ToolSet, ToolSource
from training.values import TIME_UNITS, write_clock_time, write_duration, write_number

_SCHEDULING_WORDS = re.compile(r"schedul|remind|alarm|timer|book|log|record|calendar|delay|plan|reserv|day|date", re.I)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_WEIGHTS = {Timing.DELAY: 5, Timing.CLOCK: 5, Timing.INTERVAL: 4, Timing.DURATION: 6, Timing.COUNT: 2}
_READER_TIMINGS = (Timing.DELAY, Timing.INTERVAL)
"""In a question, a clock time or a duration usually says which reading is meant."""


class TimingBuilder:
    """Adds time phrases to requests, and labels each phrase in the steps that it governs."""

    def __init__(self, source: SentenceSource, random: Random) -> None:
        self._source, self._random = source, random

    def build_timed(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build a request with a time phrase, at times with a duration as well or with a second step."""
        random, timing, form = self._random, self._pick_timing(), self._random.random()
        sentence = self._fill_command(tool)
        if not sentence or (tool.effect != "acts" and random.random() < 0.4):
            return None
        if form < 0.18 and timing in (Timing.DELAY, Timing.CLOCK, Timing.INTERVAL):
            sentence = self.add_timing(sentence, Timing.DURATION, may_lead=False) or sentence
        elif form < 0.3 and (other := self._fill_command(self._source.pick_tool(toolset))):
            sentence = self._join_steps(sentence, other, timing)
            return Scenario(toolset, sentence) if sentence else None
        if not (sentence := self.add_timing(sentence, timing)):
            return None
        if 0.3 < form < 0.42 and len(sentence.steps) == 1:
            intents = {"prohibition": Intent.PROHIBITION, "withdrawal": Intent.PROHIBITION, "discussion": Intent.CHAT}
            name = random.choice(list(intents))
            if tool.effect != "acts" or not (command := self._source.fill_template(tool, "*")):
                return None
            if not (sentence := self.add_timing(command, timing, may_lead=False)):
                return None
            sentence = sentence.wrap(self._source.pick_phrase(name), is_requested=False, intent=intents[name])
        return Scenario(toolset, sentence)

    def add_timing(
        self, sentence: Sentence, timing: Timing, may_lead: bool = True, must_lead: bool = False
    ) -> Sentence | None:
        """Return `sentence` with a phrase that governs every step, or None if a parameter could take that phrase."""
        random = self._random
        if not all(_accepts_timing(step, timing) for step in sentence.steps):
            return None
        slots: dict[str, Timing] = {}
        phrase, text = self._write_phrase(timing, slots), sentence.text.rstrip(".?!")
        if timing == Timing.DURATION and random.random() < 0.3:
            verb, state = random.choice(["keep", "leave", "have"]), random.choice(["on", "on", "running", "going"])
            text = re.sub(r"^(?:turn on|switch on|start|run) (the \D+)$", rf"{verb} \1 {state}", text)
        lead_probability = {Timing.COUNT: 0, Timing.DURATION: 0.1}.get(timing, 0.45)
        if timing == Timing.DELAY and may_lead and random.random() < 0.12:
            slots.clear()
            phrase = self._mark_phrase("{duration}", timing, slots)
            verb = random.choice(["wait", "wait", "wait for", "give it", "hold off for"])
            text = f"{verb} {phrase}{random.choice([', then', ' then', ' and', ' and then'])} {text}"
        elif must_lead or (may_lead and random.random() < lead_probability):
            text = f"{phrase}{random.choice([',', ',', '', ':'])} {text}"
        else:
            text = f"{text}{random.choice(['', '', '', '', '', ',', ', but'])} {phrase}"
        return Sentence(text, [replace(step, time_slots=step.time_slots | slots) for step in sentence.steps])

    def _pick_timing(self) -> Timing:
        return self._random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0]

    def _fill_command(self, tool: ToolSource) -> Sentence | None:
        if tool.effect == "acts" and self._random.random() < 0.35:
            return self._source.fill_call(tool, may_repeat=True)
        return self._source.fill_template(tool, "*", may_repeat=True)

    def _join_steps(self, first: Sentence, second: Sentence, timing: Timing) -> Sentence | None:
        """Join two commands. The phrase governs both, or the second, or the first with the second as its sequel."""
        random, form = self._random, self._random.random()
        if form < 0.3 and timing not in (Timing.DURATION, Timing.COUNT):
            return self.add_timing(first.join(" and", second), timing, must_lead=True)
        if form < 0.6:
            timed = self.add_timing(second, timing)
            return first.join(self._source.pick_phrase("connector"), timed) if timed else None
        if not (timed := self.add_timing(first, timing, may_lead=False)):
            return None
        if form < 0.8 or timing == Timing.COUNT:
            other = self.add_timing(second, self._pick_timing(), may_lead=False) if random.random() < 0.6 else second
            return timed.join(random.choice([" and", ", and", ". also"]), other) if other else None
        if random.random() < 0.4:
            second = self.add_timing(second, random.choice([Timing.DURATION, Timing.DELAY])) or second
        connector = self._source.pick_phrase("sequel")
        words = connector.lstrip(",. ")
        slot, marked = self._source.filler.mark_slot(words)
        steps = [replace(step, time_slots=step.time_slots | {slot: Timing.SEQUEL}) for step in second.steps]
        return timed.join(connector.replace(words, marked), Sentence(second.text, steps))

    def _write_phrase(self, timing: Timing, slots: dict[str, Timing]) -> str:
        random = self._random
        if timing == Timing.COUNT:
            return self._mark_phrase(random.choice(["twice", "{count} times", "{count} times"]), timing, slots)
        if timing == Timing.INTERVAL and random.random() < 0.3:
            parts = [self._mark_phrase(self._source.pick_phrase("days"), timing, slots)]
            parts += [self._mark_phrase("at {clock}", Timing.CLOCK, slots)] if random.random() < 0.85 else []
            return " ".join(parts if random.random() < 0.6 else reversed(parts))
        return self._mark_phrase(self._source.pick_phrase(timing.name.lower()), timing, slots)

    def _mark_phrase(self, pattern: str, timing: Timing, slots: dict[str, Timing]) -> str:
        """Fill the placeholders of `pattern`, and add its slot to `slots`."""
        random = self._random
        writers = {
            "duration": lambda: write_duration(random),
            "clock": lambda: write_clock_time(random),
            "number": lambda: write_number(random.choice([2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 45, 90]), random),
            "count": lambda: write_number(random.randint(2, 9), random),
            "weekday": lambda: random.choice(_WEEKDAYS),
        }
        slot, marked = self._source.filler.mark_slot(
            re.sub(r"\{(\w+)\}", lambda match: writers[match[1]](), pattern).strip()
        )
        slots[slot] = timing
        return marked


def _accepts_timing(step: Step, timing: Timing) -> bool:
    """Return whether a phrase of kind `timing` after the step's request can only say when or how long to call."""
    if not (tool := step.tool) or not step.is_requested or tool.effect == "computes":
        return False
    parameters = tool.parameters.values()
    if _SCHEDULING_WORDS.search(" ".join([*tool.names, *tool.descriptions, *tool.parameters])):
        return False
    if any(parameter.type in ("hour", "code", "message") for parameter in parameters):
        return False
    if step.intent != Intent.COMMAND:
        return timing in _READER_TIMINGS
    if timing == Timing.DURATION:
        return not any(parameter.unit in TIME_UNITS for parameter in parameters)
    return timing != Timing.COUNT or not any(parameter.type == "int" and not parameter.unit for parameter in parameters)
