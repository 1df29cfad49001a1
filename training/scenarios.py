"""Compose filled templates into whole requests: negations, corrections, conditions, follow-ups and several steps."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

from hailo_lab.routing.labels import Intent, Source, Timing
from training.conditions import ConditionBuilder
from training.references import ReferenceBuilder
from training.sentences import Scenario, SentenceSource
from training.templates import (
    SLOT_END_MARKER,
    Sentence,
    Step,
    Value,
    strip_markers,
)
from training.timing import TimingBuilder
from training.toolsets import SLOT, Template, ToolSet, ToolSource

_NEGATIVE_INTENTS = {"-": Intent.CHAT, "?": Intent.QUESTION, "!": Intent.PROHIBITION, "x": Intent.COMMAND}
_GENERAL_INTENTS = {"chat": Intent.CHAT, "live": Intent.QUESTION, "command": Intent.COMMAND}
_GENERAL_INTENTS |= {"yes": Intent.YES, "no": Intent.NO, "again": Intent.AGAIN}
_INVARIANT_VERBS = ("set ", "put ", "shut ", "cut ", "reset ")
"""Their past tense is spelt like their imperative."""


class ScenarioGenerator:
    """Draws random scenarios from `toolsets`."""

    def __init__(self, toolsets: list[ToolSet], random: Random) -> None:
        self._random, self._source = random, SentenceSource(toolsets, random)
        self.filler, self.conditions = self._source.filler, ConditionBuilder(self._source, random)
        self._timing = TimingBuilder(self._source, random)
        references = ReferenceBuilder(self._source, self.conditions, random)
        self._builders: dict[Callable[[ToolSet, ToolSource], Scenario | None], float] = {
            self._build_call: 50,
            self._build_negative: 24,
            self._build_mention: 11,
            self._build_withdrawal: 2.5,
            self._build_correction: 8,
            self._build_general: 12,
            self._build_sequence: 15,
            references.build_pronoun: 55,
            references.build_reversal: 25,
            references.build_alternative: 14,
            references.build_ellipsis: 6,
            self._build_follow_up: 14,
            self._build_revision: 18,
            self._timing.build_timed: 34,
            self.conditions.build_condition: 9,
            partial(self.conditions.build_condition, is_trigger=True): 9,
            self._build_hint: 60,
            self._build_result_use: 8,
        }

    def generate(self) -> Scenario:
        """Return one scenario. A builder returns None for a tool that does not suit it, so some have large weights."""
        random = self._random
        while True:
            toolset, tool = random.choices(self._source.tools, cum_weights=self._source.cumulative_weights)[0]
            build = random.choices(list(self._builders), list(self._builders.values()))[0]
            if scenario := build(toolset, tool):
                break
        if scenario.previous and scenario.is_follow_up and random.random() < 0.2:
            self._shorten_previous_turn(scenario.previous)
        if not scenario.previous and random.random() < 0.22:
            self._add_unrelated_turn(scenario, tool)
        scenario.sentence.text = self._vary_text(scenario.sentence.text, scenario.is_general)
        return scenario

    def generate_reply(self) -> tuple[str, bool]:
        """Return a sentence of an assistant, and whether it claims an action or a reading."""
        random, is_claim = self._random, self._random.random() < 0.4
        phrase = self._source.pick_phrase("claim" if is_claim else "reply")
        while "{}" in phrase:
            if (tool := random.choice(self._source.tools)[1]).effect == "acts" and (
                command := self._source.fill_template(tool, "*")
            ):
                phrase = phrase.replace("{}", strip_markers(command.text))
        return phrase, is_claim

    def _build_call(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        sentence = self._source.fill_call(tool, may_repeat=True)
        return Scenario(toolset, sentence) if sentence else None

    def _build_negative(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        if not (template := self._source.pick_template(tool, *_NEGATIVE_INTENTS)):
            return None
        sentence = self._source.filler.fill(tool, template, may_repeat=False)
        return Scenario(toolset, sentence.wrap("{}", is_requested=False, intent=_NEGATIVE_INTENTS[template.prefix]))

    def _build_mention(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        if (
            tool.effect != "acts"
            or not (sentence := self._source.fill_template(tool, "*"))
            or sentence.steps[0].intent != Intent.COMMAND
        ):
            return None
        intents = {"prohibition": Intent.PROHIBITION, "discussion": Intent.CHAT, "inquiry": Intent.QUESTION}
        name = self._random.choices(list(intents), [3, 6, 2])[0]
        if sentence.text.startswith(_INVARIANT_VERBS) and self._random.random() < 0.4:
            name, intents = "past_event", {"past_event": Intent.CHAT}
        labels = {"is_requested": False, "intent": intents[name], "may_call_reader": name == "inquiry"}
        return Scenario(toolset, sentence.wrap(self._source.pick_phrase(name), **labels))

    def _build_withdrawal(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        if not (sentence := self._source.fill_call(tool)):
            return None
        if self._random.random() < 0.15 and (first := self._source.fill_template(self._source.pick_tool(toolset), "*")):
            sentence = Sentence(f"{strip_markers(first.text)} and {sentence.text}", sentence.steps)
        labels = {"is_requested": False, "intent": Intent.PROHIBITION}
        return Scenario(toolset, sentence.wrap(self._source.pick_phrase("withdrawal"), **labels))

    def _build_correction(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        random, other_tool = self._random, self._source.pick_tool(toolset)
        if not (sentence := self._source.fill_call(tool)):
            return None
        pattern, values = self._source.pick_phrase("correction"), sentence.steps[0].values
        names = [name for name, value in values.items() if value.slot and value.source in (Source.SPAN, Source.OPTION)]
        names = [name for name in names if tool.parameters[name].type in ("enum", "int", "float", "hour", "text")]
        if names and random.random() < 0.75:
            name = random.choice(names)
            new = re.findall(f"{values[name].slot}.*?{SLOT_END_MARKER}", sentence.text)[0]
            old = strip_markers(self._source.filler.sample_value(tool.parameters[name])[0])
            form = random.random()
            if form < 0.2:
                text = sentence.text.replace(new, pattern.replace("{old}", old).replace("{new}", new))
            elif form < 0.35:
                text = sentence.text.rstrip(".?") + random.choice([", not ", " instead of ", " rather than "]) + old
            else:
                text = pattern.replace("{old}", sentence.text.replace(new, old).rstrip(".?"))
                if tool.parameters[name].unit and random.random() < 0.5:  # A correction often leaves out the unit.
                    new = re.sub(r"^(.[\d.]+) ?[a-zA-Z%°]+(.)$", r"\1\2", new)
                text = text.replace("{new}", new)
            return Scenario(toolset, Sentence(text, sentence.steps))
        if not (withdrawn := self._source.fill_template(other_tool, "*")):
            return None
        pattern = pattern.replace("{old}", strip_markers(withdrawn.text)).replace("{new}", "{}")
        return Scenario(toolset, sentence.wrap(pattern), distractors=[other_tool])

    def _build_general(self, toolset: ToolSet, tool: ToolSource) -> Scenario:
        name = self._random.choices(list(_GENERAL_INTENTS), [12, 2, 2, 3.5, 3.5, 2.5])[0]
        sentence = Sentence(self._source.pick_phrase(name), [Step(_GENERAL_INTENTS[name])])
        previous = self._source.fill_call(tool) if name in ("yes", "no", "again") else None
        return Scenario(toolset, sentence, previous, [tool], is_general=name in ("live", "command"))

    def _build_sequence(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        random, sentence = self._random, None
        for index in range(random.choices([2, 3, 4], [16, 4, 1])[0]):
            tool, form = self._source.pick_tool(toolset) if index and random.random() < 0.8 else tool, random.random()
            tool = self._source.pick_any_tool() if index and random.random() < 0.2 else tool
            if form < 0.05 and (part := self._source.fill_template(tool, "*")):
                part = part.wrap(self._source.pick_phrase("prohibition"), is_requested=False, intent=Intent.PROHIBITION)
            elif form < 0.1 and (part := self._source.fill_template(tool, "x")):
                part = part.wrap("{}", is_requested=False, intent=Intent.COMMAND)
            else:
                part = self._source.fill_template(tool, "*") if form < 0.45 else self._source.fill_call(tool)
            if not part:
                return None
            sentence = sentence.join(self._source.pick_phrase("connector"), part) if sentence else part
        return Scenario(toolset, sentence) if sentence else None

    def _build_follow_up(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        random = self._random
        if not (template := self._source.pick_template(tool, ">")) or not (previous := self._source.fill_call(tool)):
            return None
        target = toolset.tools.get(template.target, tool)
        sentence, previous_values = (
            self._source.filler.fill(target, template, may_repeat=False),
            previous.steps[0].values,
        )
        if any(value.source in (Source.ALL, Source.ALL_EXCEPT) for value in previous_values.values()):
            return None
        is_same_request = random.random() < 0.25 and target is not tool
        if random.random() < 0.12 and (delayed := self._timing.add_timing(sentence, Timing.DELAY)):
            sentence, is_same_request = delayed, random.random() < 0.7
        _carry_values(sentence.steps[0], previous_values, is_same_request)
        if is_same_request:
            return Scenario(toolset, previous.join(self._source.pick_phrase("connector"), sentence))
        return Scenario(toolset, sentence, previous, is_follow_up=True)

    def _build_revision(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build a follow-up that gives only a value: an answer, a correction, another target or a relative change."""
        random = self._random
        names = [
            name for name, part in tool.parameters.items() if part.type in ("enum", "int", "float", "text", "hour")
        ]
        slot_names = {name for template in tool.templates for _, name, _ in SLOT.findall(template.text)}
        names = [name for name in names if name in slot_names]
        if not names or not (previous := self._source.fill_call(tool)):
            return None
        name, previous_values = random.choice(names), previous.steps[0].values
        parameter, is_number = tool.parameters[name], tool.parameters[name].type in ("int", "float")
        if any(
            value.source not in (Source.SPAN, Source.OPTION, Source.TRUE, Source.FALSE)
            for value in previous_values.values()
        ):
            return None
        if name not in previous_values:
            kind = "answer" if parameter.is_required else ""
        elif (
            sum(tool.parameters[other].type in ("int", "float") for other in previous_values) > 1
            and not parameter.unit
            and is_number
        ):
            kind = ""
        elif is_number:
            is_level = tool.effect == "acts" and any(re.search(r"set|level|speed", text) for text in tool.names)
            kind = random.choice(["revision", "increase", "decrease"]) if is_level else "revision"
        else:
            kind = random.choice(["revision", "addition", "addition"])
        if not kind:
            return None
        text, value = self._source.filler.sample_value(parameter, {"increase": "+", "decrease": "-"}.get(kind, ""))
        minutes = [
            other for other, part in tool.parameters.items() if part.type == "minute" and parameter.type == "hour"
        ]
        step = replace(previous.steps[0], values=dict.fromkeys([name, *minutes], value))
        _carry_values(step, previous_values, is_same_request=False)
        return Scenario(
            toolset, Sentence(text, [step]).wrap(self._source.pick_phrase(kind)), previous, is_follow_up=True
        )

    def _build_result_use(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build a command whose number is the result of the step or the turn before it."""
        random = self._random
        sources = [t for t in toolset.tools.values() if t.effect == "computes" or t.get_templates("subject")]
        sources = [source for source in sources if source.effect != "acts"]
        if tool.effect != "acts" or not sources:
            return None
        for _ in range(4):
            if not (first := self._source.fill_call(random.choice(sources))) or not (
                sentence := self._source.fill_template(tool, "*")
            ):
                return None
            values = sentence.steps[0].values
            for name, value in values.items():
                slot = re.search(rf"\b(?:to|at|by) ({value.slot}.*?{SLOT_END_MARKER})", sentence.text)
                if (
                    slot
                    and value.slot
                    and value.source == Source.SPAN
                    and tool.parameters[name].type in ("int", "float")
                ):
                    sentence.text = sentence.text.replace(slot[1], self._source.pick_phrase("result"))
                    values[name] = Value(Source.RESULT)
                    if random.random() < 0.3:
                        return Scenario(toolset, sentence, first, is_follow_up=True)
                    return Scenario(toolset, first.join(self._source.pick_phrase("connector"), sentence))
        return None

    def _build_hint(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build an indirect request, which calls the tool only if the user gave a similar example."""
        random = self._random
        if not (templates := tool.get_templates("~")):
            return None
        template = random.choice(templates)
        if len(paraphrases := template.text.split(" / ")) < 2:
            return None
        sentence, example = (
            self._source.filler.fill(tool, Template("~", text, template.suffix), False)
            for text in random.sample(paraphrases, 2)
        )
        if random.random() < 0.6:
            return Scenario(toolset, sentence, example=example)
        if random.random() < 0.3 and (other := self._build_general(toolset, tool)) and not other.is_general:
            return replace(other, example=example)
        if tool.effect != "acts" or SLOT.search(template.text):
            return None
        return Scenario(toolset, sentence.wrap("{}", is_requested=False, intent=Intent.CHAT, may_call_reader=True))

    def _shorten_previous_turn(self, previous: Sentence) -> None:
        """Make the previous request a follow-up too, so that only its call names the tool."""
        slots = re.findall(f"[\ue100-\uefff].*?{SLOT_END_MARKER}", previous.text)
        if len(slots) == 1:
            previous.text = self._source.pick_phrase(self._random.choice(["addition", "revision"])).replace(
                "{}", slots[0]
            )

    def _add_unrelated_turn(self, scenario: Scenario, tool: ToolSource) -> None:
        """Add a previous turn, unless the request could take a missing value from it."""
        previous_tool = tool if self._random.random() < 0.3 else self._source.pick_tool(scenario.toolset)
        if not (previous := self._source.fill_call(previous_tool)):
            return
        for step in scenario.sentence.steps:
            parameters = step.tool.parameters if step.tool and step.is_requested else {}
            if any(
                part.is_required and name not in step.values and name in previous.steps[0].values
                for name, part in parameters.items()
            ):
                return
        scenario.previous = previous

    def _vary_text(self, text: str, is_general: bool) -> str:
        """Add neutral words, and vary punctuation and spelling."""
        random = self._random
        if random.random() < 0.12:
            text = re.sub(r"\bthe (?=\S)", "", text)
        if random.random() < 0.1:
            text = f"{self._source.pick_phrase('opener')} {text}"
        if random.random() < 0.07 and not text.endswith(SLOT_END_MARKER):
            text = f"{text.rstrip('.')}{random.choice(['', ','])} {self._source.pick_phrase('closer')}"
        if random.random() < 0.05 and not is_general:
            remark, mark = self._source.pick_phrase("remark"), random.choice(",.;")
            is_last = random.random() < 0.4 and not text.endswith(SLOT_END_MARKER)
            text = f"{text.rstrip('.')}{mark} {remark}" if is_last else f"{remark}{mark} {text}"
        if random.random() < 0.08 and (words := list(re.finditer(r"[a-z]{5,}", text))):
            index = random.choice(words).start() + random.randint(1, 3)
            first, second = text[index], text[index + 1]
            text = text[:index] + random.choice([second, first * 2 + second, second + first]) + text[index + 2 :]
        form = random.random()
        if form < 0.2:
            text = re.sub(r"[,.?!;](?= |$)", "", text)
        elif form < 0.4:
            text = text.rstrip("?.")
        elif form < 0.7 and text[-1] not in ".?!":
            text += random.choice(".....!")
        return text.replace("'", "") if random.random() < 0.05 else text


def _carry_values(step: Step, previous_values: dict[str, Value], is_same_request: bool) -> None:
    """Give `step` the previous call's value for each parameter that it does not set."""
    assert step.tool
    for name, value in previous_values.items():
        is_absolute = value.source not in (Source.INCREASE, Source.DECREASE, Source.RESULT)
        if (
            name in step.tool.parameters
            and is_absolute
            and set(value.options) <= set(step.tool.parameters[name].values)
        ):
            step.values.setdefault(name, replace(value, is_carried=not is_same_request))
