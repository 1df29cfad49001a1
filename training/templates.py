"""Fill one request template with random values, and label the steps and arguments in it."""

import re
from dataclasses import dataclass, field, replace
from random import Random

from hailo_lab.routing.labels import Comparison, Intent, Source, Timing, TriggerKind
from training.toolsets import ALTERNATIVES, SLOT, Parameter, Template, ToolSource
from training.values import sample_number, write_clock_time, write_duration, write_number, write_quantity

# Private-use characters mark positions in a text until `remove_markers` converts them to offsets.
STEP_MARKER, SLOT_END_MARKER, _FIRST_SLOT_MARKER = "\ue000", "\ue001", 0xE100
_MARKERS = re.compile("[\ue000-\uefff]")
_ASSIGNED_SOURCES = {"true": Source.TRUE, "false": Source.FALSE, "all": Source.ALL, "min": Source.MINIMUM}
_ASSIGNED_SOURCES |= {"max": Source.MAXIMUM, "0": Source.ZERO, "up": Source.INCREASE, "down": Source.DECREASE}
_ASSIGNED_SOURCES |= {"result": Source.RESULT, "write": Source.GENERATED, "none": Source.ABSENT}
_INTENT_BY_EFFECT = {"acts": Intent.COMMAND, "reads": Intent.QUESTION, "computes": Intent.CHAT}
_READING_OPTIONS = {"status", "get", "read", "list", "check", "query", "state"}


@dataclass(frozen=True)
class Value:
    """One labelled argument. `slot` is the marker of its text, and a carried value is in the previous call."""

    source: Source
    options: tuple[str, ...] = ()
    slot: str = ""
    is_carried: bool = False


@dataclass
class Step:
    """The labels of one step. `tool` is the tool that it mentions, which it calls only if `is_requested`."""

    intent: Intent
    tool: ToolSource | None = None
    is_requested: bool = False
    values: dict[str, Value] = field(default_factory=dict)
    time_slots: dict[str, Timing] = field(default_factory=dict)
    trigger: TriggerKind = TriggerKind.NONE
    comparison: Comparison | None = None
    is_negated: bool = False
    is_otherwise: bool = False
    may_call_reader: bool = False


@dataclass
class Sentence:
    """Text with markers, and one Step for each part between step markers."""

    text: str
    steps: list[Step]

    def wrap(self, pattern: str, **labels: object) -> "Sentence":
        """Return the text in place of the `{}` in `pattern`, with `labels` changed in every step."""
        return Sentence(pattern.replace("{}", self.text), [replace(step, **labels) for step in self.steps])  # type: ignore[arg-type]

    def join(self, connector: str, other: "Sentence") -> "Sentence":
        """Return both sentences. The first word of `connector` or of `other` starts a step."""
        punctuation = connector[: len(connector) - len(connector.lstrip(",.;"))]
        words = connector.removeprefix(punctuation).strip()
        first = self.text.rstrip(".!?") if punctuation else self.text.rstrip(".!")
        return Sentence(f"{first}{punctuation} {STEP_MARKER}{words} {other.text}", self.steps + other.steps)


def choose_alternatives(text: str, random: Random) -> str:
    """Replace each `(a|b)` with one alternative."""
    return ALTERNATIVES.sub(lambda match: random.choice(match[1].split("|")), text)


def strip_markers(text: str) -> str:
    """Return `text` with no markers."""
    return _MARKERS.sub("", text)


def remove_markers(marked: str) -> tuple[str, list[int], dict[str, tuple[int, int]]]:
    """Return the plain text, the offset of each step, and the character range of each slot."""
    text, step_offsets, spans, slot, start = "", [0], {}, "", 0
    for part in re.split("([\ue000-\uefff])", marked):
        if part == STEP_MARKER:
            step_offsets.append(len(text))
        elif part == SLOT_END_MARKER:
            spans[slot] = (start, len(text))
        elif _MARKERS.match(part):
            slot, start = part, len(text)
        else:
            text += part
    return text, step_offsets, spans


class TemplateFiller:
    """Fills templates. `messages` are sentences for free text, and `texts` are other parameters' sample values."""

    def __init__(self, random: Random, messages: list[str], texts: list[str]) -> None:
        self._random, self._messages, self._texts = random, messages, texts
        self._slot_count = 0

    def fill(self, tool: ToolSource, template: Template, may_repeat: bool = True) -> Sentence:
        """Return a sentence that calls `tool`. A repeated part gives one step for each repetition."""
        random, text = self._random, choose_alternatives(template.text, self._random)
        values = {name: _parse_assignment(tool.parameters[name], value) for name, value in template.assignments.items()}
        match = re.search(r"\[([^][]*\{[^][]*)\]", text)
        before, part, after = (text[: match.start()], match[1], text[match.end() :]) if match else (text, "", "")
        count = random.choice([1, 1, 2, 2, 3]) if match and may_repeat else 1
        if not match and may_repeat and random.random() < 0.2:
            slots = [
                slot for slot in re.finditer(r"\{(\w+)\}", text) if tool.parameters[slot[1]].type in ("enum", "text")
            ]
            if slots and (slot := random.choice(slots)):
                before, part, after = text[: slot.start()], slot[0], text[slot.end() :]
                count = random.choice([2, 2, 3])
        is_specific = len(SLOT.sub("", text).split()) >= 4 and len(tool.parameters) == 1
        before, after = (self._fill_slots(tool, piece, values, is_specific) for piece in (before, after))
        parts: dict[str, Sentence] = {}
        for _ in range(count):
            step_values = dict(values)
            filled = self._fill_slots(tool, part, step_values, is_specific)
            is_reading = any(_READING_OPTIONS & set(value.options) for value in step_values.values())
            intent = Intent.QUESTION if is_reading else _INTENT_BY_EFFECT[tool.effect]
            parts.setdefault(strip_markers(filled), Sentence(filled, [Step(intent, tool, True, step_values)]))
        sentence, *others = parts.values()
        if len(others) == 1 and "{" not in part[1:] and random.random() < 0.15:
            before = re.sub(r"(the )?$", r"both \1", before, count=1)
        for other in others:
            last = random.choice([" and", " and", " and", ", and", " and also", " as well as", " plus", " and"])
            article = " the" if before.endswith("the ") and random.random() < 0.5 else ""
            sentence = sentence.join((last if other is others[-1] else ",") + article, other)
        return Sentence(before + sentence.text + after, sentence.steps)

    def mark_slot(self, text: str) -> tuple[str, str]:
        """Return a new slot marker, and `text` enclosed in it."""
        self._slot_count = (self._slot_count + 1) % 2048
        marker = chr(_FIRST_SLOT_MARKER + self._slot_count)
        return marker, f"{marker}{text}{SLOT_END_MARKER}"

    def sample_value(self, parameter: Parameter, operator: str = "", is_specific: bool = False) -> tuple[str, Value]:
        """Return the marked text of a random value, and its label."""
        random, options = self._random, list[str]()
        if parameter.type.startswith("enum"):
            is_list = parameter.type == "enums" or (operator == "!" and len(parameter.values) > 3)
            options = random.sample(list(parameter.values), random.choice([1, 1, 2]) if is_list else 1)
            text = " and ".join(self._write_option(parameter, option) for option in options)
        elif operator == "!":
            numbers = {write_number(sample_number(parameter, random), random) for _ in range(random.choice([1, 1, 2]))}
            text = " and ".join(sorted(numbers))
        elif parameter.type == "text":
            text = random.choice(self._texts if is_specific and random.random() < 0.3 else list(parameter.values))
        elif parameter.type == "texts":
            text = self._write_list(
                random.sample(list(parameter.values), random.randint(1, min(3, len(parameter.values))))
            )
        elif parameter.type == "numbers":
            text = self._write_list([f"{sample_number(parameter, random):g}" for _ in range(random.randint(2, 6))])
        elif parameter.type == "message":
            text = random.choice(
                list(parameter.values) if parameter.values and random.random() < 0.6 else self._messages
            )
        elif parameter.type in ("hour", "minute"):
            is_clock = parameter.type == "hour" and not operator
            text = write_clock_time(random) if is_clock else str(random.randint(1, 12))
        else:
            text = write_quantity(replace(parameter, unit="") if operator == "#" else parameter, random)
            text = (
                text.removeprefix("-").removeprefix("minus ").removeprefix("negative ")
                if operator in ("+", "-")
                else text
            )
        sources = {"+": Source.INCREASE, "-": Source.DECREASE, "!": Source.ALL_EXCEPT}
        slot, marked = self.mark_slot(text)
        if parameter.type in ("text", "message") and random.random() < 0.06:
            marked = random.choice(['"{}"', "'{}'"]).format(marked)
        return marked, Value(sources.get(operator, Source.OPTION if options else Source.SPAN), tuple(options), slot)

    def _fill_slots(self, tool: ToolSource, text: str, values: dict[str, Value], is_specific: bool) -> str:
        def fill_slot(match: re.Match[str]) -> str:
            operator, names, words = match[1], match[2].split("+"), match[3]
            parameter = tool.parameters[names[0]]
            if words or len(names) > 1:
                slot, marked = self.mark_slot(words or write_duration(self._random))
                source = {"+": Source.INCREASE, "-": Source.DECREASE}.get(operator, Source.SPAN)
                value = Value(Source.GENERATED) if parameter.type == "code" else Value(source, slot=slot)
            else:
                marked, value = self.sample_value(parameter, operator, is_specific)
            if parameter.type == "hour":
                names += [name for name, other in tool.parameters.items() if other.type == "minute"]
            values.update(dict.fromkeys(names, value))
            return marked

        if "{" not in text and any(value.source == Source.GENERATED for value in values.values()):
            return re.sub(r"\b\d{1,4}\b", self._vary_number, text)
        return SLOT.sub(fill_slot, text)

    def _vary_number(self, match: re.Match[str]) -> str:
        return write_number(self._random.randrange(2, 10 ** len(match[0]) + 2), self._random)

    def _write_option(self, parameter: Parameter, option: str) -> str:
        synonyms = parameter.values[option]
        return self._random.choice(synonyms) if synonyms and self._random.random() < 0.5 else option.replace("_", " ")

    def _write_list(self, items: list[str]) -> str:
        return self._random.choice([" and ", ", and ", ", "]).join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _parse_assignment(parameter: Parameter, text: str) -> Value:
    options = tuple(value for value in parameter.values if value.replace(" ", "_") in text.split(","))
    return Value(Source.OPTION, options) if options else Value(_ASSIGNED_SOURCES[text])
