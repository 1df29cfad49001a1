"""Build scenarios in which one step or turn depends on the words of another: pronouns, ellipses and reversals."""

import re
from dataclasses import replace
from random import Random

from hailo_lab.routing.encoding import get_stems, split_identifier
from hailo_lab.routing.labels import Intent, Source
from training.conditions import ConditionBuilder
from training.sentences import Scenario, SentenceSource
from training.templates import SLOT_END_MARKER, Sentence, Step, Value, strip_markers
from training.toolsets import ToolSet, ToolSource

_ATTEMPT_COUNT = 12


class ReferenceBuilder:
    """Rewrites filled templates so that they refer to an earlier one."""

    def __init__(self, source: SentenceSource, conditions: ConditionBuilder, random: Random) -> None:
        self._source, self._conditions, self._random = source, conditions, random
        self._opposites = {
            word: (kind, opposite)
            for kind, *pair in map(str.split, source.phrases["opposites"])
            for word, opposite in (pair, reversed(pair))
        }

    def build_pronoun(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build two requests, or a request and its condition, of which the second says "it" or "there"."""
        random, form = self._random, self._random.random()
        for _ in range(_ATTEMPT_COUNT):
            other = self._source.pick_tool(toolset)
            first = self._source.fill_call(tool)
            second = self._conditions.fill_clause(other) if form < 0.4 else self._source.fill_call(other)
            if form < 0.22:
                first, second = second, first
            if not first or not second or (form < 0.4 and tool.effect != "acts"):
                continue
            if not (second := self._replace_with_pronoun(first.steps[0], second, is_carried=form > 0.65)):
                continue
            if form < 0.4:
                return Scenario(toolset, self._conditions.join_clause(first, second, is_leading=form < 0.22))
            if form > 0.65:
                return Scenario(toolset, second, first, is_follow_up=True)
            connector = random.choice([" and", self._source.pick_phrase("connector")])
            return Scenario(toolset, first.join(connector, second), distractors=[tool])
        return None

    def build_reversal(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build a command that first says the opposite of one word, as in "fan on, no wait, off"."""
        sentence = self._source.fill_call(tool) if tool.effect == "acts" else None
        if not sentence or not (match := self._find_reversible_word(sentence)):
            return None
        kind, opposite = self._opposites[match[0].lower()]
        old = sentence.text[: match.start()] + opposite + sentence.text[match.end() :].rstrip(".?!")
        new = match[0] + (self._random.choice(["", " it", " it"]) if kind == "verb" else "")
        text = self._source.pick_phrase("correction").replace("{old}", old).replace("{new}", new)
        return Scenario(toolset, Sentence(text, sentence.steps))

    def build_alternative(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build a condition whose other branch gives only a value, as in "otherwise off" or "else at 40"."""
        random, action = self._random, self._source.fill_call(tool)
        clause = self._conditions.fill_clause(self._source.pick_tool(toolset))
        if tool.effect != "acts" or not action or not clause or not (values := action.steps[0].values):
            return None
        name, value = list(values.items())[-1]
        match = self._find_reversible_word(action)
        if value.source in (Source.TRUE, Source.FALSE) and match and match[0] in ("on", "off"):
            text = random.choice(["", "turn it ", "switch it ", "make sure it's "]) + self._opposites[match[0]][1]
            value = Value(Source.FALSE if value.source == Source.TRUE else Source.TRUE)
        elif value.slot and value.source in (Source.SPAN, Source.OPTION) and tool.parameters[name].type != "hour":
            text, value = self._source.filler.sample_value(tool.parameters[name])
            text = random.choice(["", "", "make it ", "to ", "at ", "use "]) + text
        else:
            return None
        step = replace(action.steps[0], values=values | {name: value}, is_otherwise=True)
        is_leading = random.random() < 0.6
        parts = (clause, action) if is_leading else (action, clause)
        sentence = self._conditions.join_clause(*parts, is_leading=is_leading, word="if")
        return Scenario(toolset, sentence.join(self._source.pick_phrase("otherwise"), Sentence(text, [step])))

    def build_ellipsis(self, toolset: ToolSet, tool: ToolSource) -> Scenario | None:
        """Build two commands for different tools that share a verb, as in "turn off the fan and the light"."""
        first = self._source.fill_template(tool, "*")
        if not first or not (verb := re.match(r"\w+( \w+)? (?=the )", first.text)):
            return None
        for attempt in range(4 * _ATTEMPT_COUNT):
            other = self._source.pick_tool(toolset) if attempt % 2 else self._source.pick_any_tool()
            second = self._source.fill_template(other, "*")
            if other is not tool and second and second.text.startswith(f"{verb[0]}the "):
                return Scenario(toolset, first.join(" and", Sentence(second.text[verb.end() :], second.steps)))
        return None

    def _find_reversible_word(self, sentence: Sentence) -> re.Match[str] | None:
        """Return the one word of a short command that has an opposite, unless it is a preposition or in a value."""
        matches = [match for match in re.finditer(r"[A-Za-z]+", sentence.text) if match[0].lower() in self._opposites]
        if len(matches) != 1 or len(sentence.text.split()) > 7 or sentence.steps[0].intent != Intent.COMMAND:
            return None
        before, after = sentence.text[: matches[0].start()], sentence.text[matches[0].end() :]
        is_in_slot = re.search("[\ue100-\uefff][^\ue001]*$", before)
        is_preposition = matches[0][0] in ("on", "in") and after and not before.endswith(("turn ", "switch "))
        return None if is_in_slot or is_preposition else matches[0]

    def _replace_with_pronoun(self, earlier: Step, sentence: Sentence, is_carried: bool) -> Sentence | None:
        """Replace one value of `sentence` with a pronoun for the value that `earlier` gave the same parameter."""
        random, step = self._random, sentence.steps[0]
        assert step.tool and earlier.tool
        for name, value in step.values.items():
            parameter, antecedent = step.tool.parameters[name], earlier.values.get(name)
            if not antecedent or not value.slot or {value.source, antecedent.source} - {Source.SPAN, Source.OPTION}:
                continue
            if parameter.unit or parameter.type not in ("enum", "text", "int"):
                continue
            if earlier.tool.parameters[name].type != parameter.type or set(antecedent.options) - set(parameter.values):
                continue
            before, after = re.split(f"{value.slot}.*?{SLOT_END_MARKER}", sentence.text, maxsplit=1)
            nouns = get_stems(split_identifier(" ".join(step.tool.names + parameter.names)))
            while len(words := before.split()) > 1 and words[-1].isalpha() and get_stems(words[-1]) <= nouns:
                before = before[: before.rindex(words[-1])]
            if parameter.type == "int" and sentence.text.startswith(before + value.slot):
                continue  # A number with no noun before it is an amount, which "it" cannot stand for.
            before, pronoun = re.sub(r"\b(the|my|our) $", "", before), random.choice(["it", "it", "it", "that one"])
            if after.startswith("'s"):
                pronoun, after = "its", after[2:]
            elif (noun := re.match(r" [a-z]{3,}", after)) and get_stems(noun[0]) <= nouns - {"off", "open"}:
                pronoun = random.choice(["its{}", "the{} there", "that{}"]).format(noun[0])
                after = after[noun.end() :]
            elif preposition := re.search(r"(?<!turn )(?<!switch )\b(in|at|to|on|into) $", before):
                before, pronoun = (before[: preposition.start()], "there") if random.random() < 0.7 else (before, "it")
            if len(strip_markers(before + after).split()) < 1:
                continue
            values = step.values | {name: replace(antecedent, is_carried=is_carried)}
            return Sentence(before + pronoun + after, [replace(step, values=values)])
        return None
