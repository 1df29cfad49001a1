"""Build scenarios with conditions and triggers."""

import re
from dataclasses import replace
from random import Random

from hailo_lab.routing.labels import Comparison, Intent, Source, Timing, TriggerKind
from training.sentences import Scenario, SentenceSource
from training.templates import (
    Sentence,
    Step,
    Value,
    choose_alternatives,
    strip_markers,
)
from training.timing import TimingBuilder
from training.toolsets import Parameter, ToolSet, ToolSource, parse_range
from training.values import write_quantity

_CONDITION_WORDS = ["if"] * 7 + ["unless"] * 3 + ["only if", "provided", "as long as", "in case", "except if"]
_NEGATION = re.compile(r"not|n't|\bno|\bsome|\bany")
"""A clause with one of these words cannot be negated by adding "not"."""
_NEGATING_WORDS = ("unless", "except if")


class ConditionBuilder:
    """Builds conditions on the readings of tools."""

    def __init__(self, source: SentenceSource, random: Random) -> None:
        self._source, self._random, self._timing = source, random, TimingBuilder(source, random)

    def generate_condition(self) -> tuple[ToolSource, str, str, bool]:
        """Return a reader, a condition about it, one of its results, and whether that result makes the clause true."""
        random = self._random
        while len(states := (tool := self._source.pick_any_tool()).get_templates("state")) < 2:
            pass
        claim, actual = random.choice(states), random.choice(states)
        result = random.choice(actual.suffix.split(";")).strip()
        is_true = result in [part.strip() for part in claim.suffix.split(";")]
        text = strip_markers(self._source.filler.fill(tool, claim, may_repeat=False).text)
        if " is " in text and not _NEGATION.search(text) and random.random() < 0.25:
            text, is_true = text.replace(" is ", random.choice([" is not ", " isn't "]), 1), not is_true
        return tool, f"{self._pick_conjunction()} {text}", result, is_true

    def generate_comparison(self) -> tuple[str, Step]:
        """Return a condition on its own, and its labels."""
        while not (clause := self.fill_clause(self._source.pick_any_tool())):
            pass
        word = self._pick_conjunction()
        return f"{word} {strip_markers(clause.text)}", replace(clause.steps[0], is_negated=word in _NEGATING_WORDS)

    def build_condition(self, toolset: ToolSet, tool: ToolSource, is_trigger: bool = False) -> Scenario | None:
        """Build a command under a condition, which is checked now or, if `is_trigger`, waited for."""
        random = self._random
        readers = [reader for reader in toolset.tools.values() if reader.get_templates("subject", "state")]
        action = self._source.fill_template(tool, "*") if random.random() < 0.75 else self._source.fill_call(tool)
        if not action or (tool.effect != "acts" and not (is_trigger and random.random() < 0.15)):
            return None
        if not readers and not is_trigger:
            return None
        while not (clause := self.fill_clause(random.choice(readers) if readers else self._source.pick_any_tool())):
            pass
        if random.random() < 0.08:
            clause = Sentence(self._source.pick_phrase("event"), [Step(Intent.CHAT)])
        if random.random() < (0.3 if is_trigger else 0.1):
            kinds = [Timing.DURATION] * (4 if is_trigger else 1) + [Timing.DELAY, Timing.INTERVAL]
            action = self._timing.add_timing(action, random.choice(kinds), may_lead=False) or action
        if random.random() < 0.12 and (negative := self.fill_clause(self._source.pick_any_tool())):
            clause = negative
        if random.random() < 0.12 and (second := self._source.fill_template(self._source.pick_tool(toolset), "*")):
            action = action.join(" and", second)
        trigger, word = "NONE", random.choice(_CONDITION_WORDS)
        if is_trigger:
            trigger, word = self._source.pick_phrase("trigger").split(" ", 1)
        is_leading = random.random() < (0.25 if trigger == "UNSUPPORTED" else 0.6)
        clause = clause.wrap("{}", trigger=TriggerKind[trigger])
        sentence = self.join_clause(
            *((clause, action) if is_leading else (action, clause)), is_leading=is_leading, word=word
        )
        if random.random() < 0.15 and (
            other := self._source.fill_template(random.choice([tool, self._source.pick_tool(toolset)]), "*")
        ):
            if random.random() < 0.6:
                connector = self._source.pick_phrase("otherwise")
                sentence = sentence.join(connector, other.wrap("{}", is_otherwise=True))
            else:
                connector = random.choice([", and", ". also", " and"])
                sentence = other.join(connector, sentence) if is_leading else sentence.join(connector, other)
        if is_trigger and random.random() < 0.08:
            frame = self._source.pick_phrase("discussion")
            step = replace(action.steps[0], intent=Intent.CHAT, is_requested=False, may_call_reader=True)
            text = f"{strip_markers(action.text)} {word} {strip_markers(clause.text)}"
            sentence = Sentence(frame.replace("{}", text), [step])
        return Scenario(toolset, sentence)

    def join_clause(self, first: Sentence, second: Sentence, is_leading: bool, word: str = "") -> Sentence:
        """Join a clause and an action with the conjunction `word`. The clause is `first` if `is_leading`."""
        random, word = self._random, word or self._random.choice(_CONDITION_WORDS)
        intent = Intent.LEADING_CONDITION if is_leading else Intent.TRAILING_CONDITION
        clause = (first if is_leading else second).wrap(word + " {}", intent=intent, is_negated=word in _NEGATING_WORDS)
        if is_leading:
            return clause.join(random.choice([",", ",", ",", "", "", ", then", " then"]), second)
        return first.join(random.choice(["", "", "", ",", ", but" if "if" in word else ""]), clause)

    def fill_clause(self, reader: ToolSource) -> Sentence | None:
        """Return a clause such as "the tank is over 30 degrees", labelled as a call of `reader`."""
        random = self._random
        if not (templates := reader.get_templates("subject", "state")):
            return None
        template = random.choice(templates)
        sentence = self._source.filler.fill(reader, template, may_repeat=False)
        for name, parameter in reader.parameters.items():
            if "status" in parameter.values:
                sentence.steps[0].values[name] = Value(Source.OPTION, ("status",))
        if template.prefix == "state":
            if " is " in sentence.text and not _NEGATION.search(sentence.text) and random.random() < 0.15:
                sentence.text = sentence.text.replace(" is ", random.choice([" is not ", " isn't ", " is still "]), 1)
            return sentence.wrap("{}", comparison=Comparison.STATE)
        minimum, maximum, unit = parse_range(template.suffix)
        operator, pattern = self._source.pick_phrase("comparison").split(" ", 1)
        comparatives = [line.split(" ", 2) for line in self._source.phrases["comparative"] if line.split()[1] == unit]
        if comparatives and random.random() < 0.25:
            operator, _, pattern = random.choice(comparatives)
        threshold = write_quantity(Parameter([""], "int", True, "", {}, minimum, maximum, unit), random)
        predicate = choose_alternatives(pattern, random).replace("{}", threshold)
        return sentence.wrap("{} " + predicate, comparison=Comparison[operator])

    def _pick_conjunction(self) -> str:
        if self._random.random() < 0.5:
            return self._random.choice(_CONDITION_WORDS)
        return self._source.pick_phrase("trigger").split(" ", 1)[1]
