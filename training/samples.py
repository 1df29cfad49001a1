"""Pair each scenario with candidate tools and calls, and encode the pairs with their labels."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from random import Random

from hailo_lab.routing.encoding import (
    MAX_OPTIONS,
    Encoder,
    Encoding,
    ParameterText,
    Query,
    ToolText,
    describe_turn,
    describe_value,
    get_stems,
    split_identifier,
)
from hailo_lab.routing.labels import Effect, Intent, Source, Timing
from training.scenarios import ScenarioGenerator
from training.sentences import Scenario
from training.templates import (
    SLOT_END_MARKER,
    Sentence,
    Step,
    Value,
    choose_alternatives,
    remove_markers,
    strip_markers,
)
from training.toolsets import ToolSet, ToolSource

_TYPES = {"enum": "choice", "enums": "choices", "bool": "flag", "text": "text", "texts": "texts", "message": "text"}
_TYPES |= {"numbers": "numbers", "code": "text"} | dict.fromkeys(("int", "float", "hour", "minute"), "number")
_SWITCH_NAMES = {"on", "enabled", "running", "active", "power"}


@dataclass
class Sample:
    """One encoded pair. A head that is missing from `labels` is not trained on it.

    Attributes:
        labels: Head name to class, for the heads at the first token.
        boundaries, timings, options, sources: Pairs of a token index and its class.
        pointers: A parameter marker's index, and the indexes of its value's first and last words. 0 is no span.
        weight: The factor of its loss.
    """

    ids: list[int]
    types: list[int]
    labels: dict[str, int]
    boundaries: list[tuple[int, int]] = field(default_factory=list)
    timings: list[tuple[int, int]] = field(default_factory=list)
    options: list[tuple[int, int]] = field(default_factory=list)
    sources: list[tuple[int, int]] = field(default_factory=list)
    pointers: list[tuple[int, int, int]] = field(default_factory=list)
    weight: float = 1.0


@dataclass
class Variant:
    """One random way to write a tool. `keys` and `options` give the source name of each parameter and option."""

    text: ToolText
    keys: list[str]
    options: list[list[str]]


class SampleGenerator:
    """Generates labelled samples from `toolsets`."""

    def __init__(self, toolsets: list[ToolSet], encoder: Encoder, seed: int) -> None:
        self._random, self._encoder = Random(seed), encoder
        self._scenarios = ScenarioGenerator(toolsets, self._random)
        self._tools = [tool for toolset in toolsets for tool in toolset.tools.values()]
        self._cumulative_weights = list(accumulate(tool.weight for tool in self._tools))
        stems = {tool: get_stems(split_identifier(" ".join(tool.names + tool.descriptions))) for tool in self._tools}
        counts = Counter(stem for tool_stems in stems.values() for stem in tool_stems)
        self._keywords = {tool: {s for s in stems[tool] if counts[s] < 0.06 * len(stems)} for tool in self._tools}
        self._tools_by_keyword: dict[str, list[ToolSource]] = {}
        for tool, keywords in self._keywords.items():
            for keyword in sorted(keywords):
                self._tools_by_keyword.setdefault(keyword, []).append(tool)
        self._keyword_list = list(self._tools_by_keyword)

    def generate(self) -> Iterator[Sample]:
        """Yield samples without end."""
        random = self._random
        while True:
            yield from self._encode_scenario(self._scenarios.generate())
            if random.random() < 0.1:
                tool = random.choices(self._tools, cum_weights=self._cumulative_weights)[0]
                encoding = self._encoder.encode_tool(Query(""), self._create_variant(tool).text)
                yield Sample(encoding.ids, encoding.types, {"effect": Effect[tool.effect.upper()]})
            if random.random() < 0.05:
                sentence, is_claim = self._scenarios.generate_reply()
                encoding = self._encoder.encode_reply(sentence)
                yield Sample(encoding.ids, encoding.types, {"claims": is_claim})
            if random.random() < 0.16:
                tool, clause, result, is_true = self._scenarios.conditions.generate_condition()
                encoding = self._encoder.encode_reading(Query(clause), self._create_variant(tool).text, result)
                yield Sample(encoding.ids, encoding.types, {"holds": is_true})
            if random.random() < 0.16:
                clause, step = self._scenarios.conditions.generate_comparison()
                encoding = self._encoder.encode_tool(Query(clause), ToolText("", ""))
                yield Sample(
                    encoding.ids, encoding.types, {"comparison": step.comparison or 0, "negated": step.is_negated}
                )

    def _create_variant(self, tool: ToolSource) -> Variant:
        random, parameters, keys, options = self._random, [], list(tool.parameters), []
        if random.random() < 0.2:
            random.shuffle(keys)
        is_fixed = tool.is_builtin
        for key in keys:
            source, form = tool.parameters[key], 1 if is_fixed else random.random()
            name, type_name = random.choice(source.names), _TYPES[source.type]
            values = list(source.values) if source.type.startswith("enum") else []
            if source.type == "enum" and form < 0.12:
                type_name, values = "text", []
            elif source.type == "text" and form < 0.15:
                type_name, values = "choice", list(source.values)
            elif source.type == "bool" and key in _SWITCH_NAMES and form < 0.2:
                name, type_name, values = random.choice(["state", "power", "action", "mode"]), "choice", ["on", "off"]
            values = random.sample(values, len(values))[:MAX_OPTIONS]
            description = source.description if random.random() < 0.85 else ""
            parameters.append(ParameterText(name, type_name, source.is_required, description, tuple(values)))
            options.append(values)
        description = random.choice(tool.descriptions) if is_fixed or random.random() < 0.92 else ""
        description = choose_alternatives(description, random)
        name = random.choice(tool.names) if description else tool.names[0]
        if not is_fixed and random.random() < 0.08:  # A careless description is a fragment.
            name, description = tool.names[0], " ".join(description.split()[-random.randint(1, 3) :])
        return Variant(ToolText(name, description, tuple(parameters)), keys, options)

    def _encode_scenario(self, scenario: Scenario) -> Iterator[Sample]:
        random, steps = self._random, scenario.sentence.steps
        mentioned = [step.tool for step in steps if step.tool]
        variants = {tool: self._create_variant(tool) for tool in [*scenario.toolset.tools.values(), *mentioned]}
        if len(steps) == 1 and steps[0].is_requested and random.random() < 0.12:
            self._edit_options(scenario, variants[mentioned[0]])
        self._add_example(scenario, variants)
        text, offsets, spans = remove_markers(scenario.sentence.text)
        context, context_spans = "", dict[str, tuple[int, int]]()
        if scenario.previous and (previous_tool := scenario.previous.steps[0].tool):
            context, context_spans = _describe_sentence(scenario.previous, variants[previous_tool])
            scenario.distractors.append(previous_tool)
        whole, slots = Query(text, None, context), _get_slot_texts(scenario.sentence, scenario.previous)
        if len(steps) > 1:
            for tool in dict.fromkeys(random.sample([*mentioned, *mentioned, random.choice(list(variants))], 2)):
                encoding = self._encoder.encode_tool(whole, variants[tool].text)
                sample = Sample(encoding.ids, encoding.types, {})
                sample.labels["relevance"] = any(step.tool is tool and step.is_requested for step in steps)
                sample.boundaries = _label_boundaries(encoding, offsets[1:])
                yield sample
        for step, start, end in zip(steps, offsets, [*offsets[1:], len(text)], strict=True):
            query = replace(whole, focus=(start, end)) if len(steps) > 1 else whole
            for tool in self._choose_candidates(scenario, step, query):
                variant = variants.get(tool) or self._create_variant(tool)
                encoding = self._encoder.encode_tool(query, variant.text)
                sample = Sample(encoding.ids, encoding.types, _label_step(step, tool))
                if len(steps) == 1 and (tool is step.tool or not step.is_requested):
                    sample.boundaries = _label_boundaries(encoding, [])
                if tool is step.tool and step.is_requested:
                    sample.labels["follows"] = scenario.is_follow_up
                    sample.timings = _label_timings(encoding, step, spans)
                    _label_arguments(
                        sample, encoding, variant, _resolve_values(variant, step, slots), spans, context_spans
                    )
                yield sample
                if random.random() < (0.65 if tool is step.tool else 0.06):
                    values = _describe_values(variant, step, slots)
                    yield self._encode_call(query, variant, values, tool is step.tool and step.is_requested)

    def _choose_candidates(self, scenario: Scenario, step: Step, query: Query) -> list[ToolSource]:
        """Return the step's own tool, tools that the conversation mentions, a sibling, and one from another set."""
        random, siblings = self._random, list(scenario.toolset.tools.values())
        stems = get_stems(query.focus_text)
        weights = [1 + 6 * len(self._keywords[tool] & stems) for tool in siblings]
        others = [other.tool for other in scenario.sentence.steps if other.tool] + scenario.distractors
        tools = random.sample(others, min(len(others), 1)) + random.choices(siblings, weights)
        tools = [random.choice(tools)] if query.focus else tools
        if step.may_call_reader:
            tools = [tool for tool in tools if tool.effect == "acts"]
        if scenario.is_general:
            tools = [tool for tool in tools if len(self._keywords[tool] & stems) == 0] or [random.choice(self._tools)]
        elif (
            random.random() < (0.1 if query.focus else 0.5)
            and (foreign := self._choose_foreign_tool(step, stems)) not in siblings
        ):
            tools += [foreign] if foreign else []
        if step.tool:  # Most negatives that share no word with the request are too easy to learn from.
            tools = [tool for tool in tools if self._keywords[tool] & stems or tool in others or random.random() < 0.6]
        return list(dict.fromkeys([step.tool, *tools] if step.tool else tools))

    def _choose_foreign_tool(self, step: Step, stems: frozenset[str]) -> ToolSource | None:
        """Return a tool of any set, often one that shares a word with the request, unless it may fit the request."""
        random = self._random
        shared = sorted(stems & self._tools_by_keyword.keys())
        if not (shared and random.random() < 0.5):
            tool = random.choices(self._tools, cum_weights=self._cumulative_weights)[0]
        else:
            tool = random.choice(self._tools_by_keyword[random.choice(shared)])
        if not step.is_requested or not step.tool:
            may_fit = step.intent != Intent.PROHIBITION and (step.intent == Intent.COMMAND) == (tool.effect == "acts")
            return None if may_fit and self._keywords[tool] & stems else tool
        own, foreign = self._keywords[step.tool], self._keywords[tool]
        if tool.is_builtin or step.tool.is_builtin:  # A built-in tool has a wide scope.
            return None if own & foreign else tool
        is_distinct = len(own & foreign) <= 1 and (not own & foreign or (own - foreign) & stems)
        return tool if is_distinct or tool.effect != step.tool.effect else None

    def _edit_options(self, scenario: Scenario, variant: Variant) -> None:
        """Remove the requested option, so that the tool does not fit, or give a value a user-defined synonym."""
        random, step = self._random, scenario.sentence.steps[0]
        slots = [key for key, value in step.values.items() if value.slot and not value.is_carried]
        if not slots or step.time_slots:
            return
        key = random.choice(slots)
        index, value = variant.keys.index(key), step.values[key]
        parameter, options = variant.text.parameters[index], variant.options[index]
        match = re.search(f"{value.slot}(.*?){SLOT_END_MARKER}", scenario.sentence.text)
        labels = list(parameter.options)
        if (
            not match
            or value.source not in (Source.OPTION, Source.SPAN)
            or parameter.type in ("choices", "texts", "numbers")
        ):
            return
        option = value.options[0] if value.options else match[1]
        if parameter.type == "choice" and option in options and len(options) > 2 and random.random() < 0.6:
            del labels[options.index(option)], options[options.index(option)]
            step.is_requested = False
        elif (parameter.type == "choice") == (option in options) and len(option) < 25:
            jargon = random.choice(self._keyword_list) + random.choice(["", "y", "er", " mode", " one"])
            scenario.sentence.text = scenario.sentence.text.replace(match[0], jargon)
            if option not in options:
                options.append(option)
                labels.append(option)
            labels[options.index(option)] = f"{option} ({jargon})"
            step.values[key] = Value(Source.OPTION, (option,))
        parameters = list(variant.text.parameters)
        parameters[index] = replace(parameter, options=tuple(labels))
        variant.text = replace(variant.text, parameters=tuple(parameters))

    def _add_example(self, scenario: Scenario, variants: dict[ToolSource, Variant]) -> None:
        """Show the scenario's example with its tool, or at times an example that does not change any label."""
        random, example, step = self._random, scenario.example, scenario.sentence.steps[0]
        if not example and step.tool and random.random() < 0.08 and (lines := step.tool.get_templates("*", "+")):
            example = self._scenarios.filler.fill(step.tool, random.choice(lines), may_repeat=False)
        if example and (tool := example.steps[0].tool):
            variant = variants[tool]
            if random.random() < 0.4:
                example.steps[0].values = {}
            variant.text = replace(variant.text, example=_describe_sentence(example, variant)[0])

    def _encode_call(self, query: Query, variant: Variant, values: dict[str, str], is_correct: bool) -> Sample:
        if is_correct and variant.keys and self._random.random() < 0.5:
            corrupted = self._corrupt_values(query, variant, values)
            values, is_correct = corrupted or values, not corrupted
        elif not is_correct:
            for parameter in variant.text.parameters:
                if parameter.is_required and not values.get(parameter.name):
                    values[parameter.name] = self._sample_wrong_value(query, parameter)
        encoding = self._encoder.encode_call(query, variant.text, values)
        return Sample(encoding.ids, encoding.types, {"verified": is_correct})

    def _corrupt_values(self, query: Query, variant: Variant, values: dict[str, str]) -> dict[str, str] | None:
        """Return the call with one wrong argument, or None if the change might leave it correct."""
        random = self._random
        parameter = random.choice(variant.text.parameters)
        old, form = values.get(parameter.name, ""), random.random()
        peers = [other.name for other in variant.text.parameters if other.type == parameter.type and other != parameter]
        if old == "*":
            return None
        if old and peers and form < 0.3 and values.get(peer := random.choice(peers), "") != old:
            return values | {parameter.name: values.get(peer, ""), peer: old}
        if old and not parameter.is_required and form < 0.45 and list(values.values()).count(old) == 1:
            return values | {parameter.name: ""}
        if old and parameter.type == "number" and form > 0.8:
            amount = old.removeprefix("increase").removeprefix("decrease").strip()
            new = describe_value(random.choice([Source.INCREASE, Source.DECREASE, Source.SPAN]), amount)
            return values | {parameter.name: new} if new.strip() not in ("", old.strip()) else None
        if old and parameter.type == "text" and form > 0.7:  # The span takes in words that are not part of the value.
            longer = re.search(
                rf"{re.escape(old)}[,.]? \w+(?: \w+){{0,{random.randint(0, 3)}}}"
                if form > 0.85
                else rf"\w{{4,}} {re.escape(old)}",
                query.text,
            )
            return values | {parameter.name: longer[0]} if longer and len(old.split()) < 4 else None
        new = self._sample_wrong_value(query, parameter)
        is_overlapping = parameter.type != "choice" and old and (get_stems(new) & get_stems(old))
        return None if new == old or is_overlapping else values | {parameter.name: new}

    def _sample_wrong_value(self, query: Query, parameter: ParameterText) -> str:
        random = self._random
        if parameter.type == "flag":
            return random.choice(["yes", "no"])
        if parameter.options:
            return random.choice([*parameter.options * 4, "all"]).split(" (")[0]
        if parameter.type.startswith("number"):
            numbers = re.findall(r"\d+(?:\.\d+)?", f"{query.text} {query.context}")
            return random.choice([*numbers * 3, str(random.randint(1, 99)), random.choice(["maximum", "minimum"])])
        words = re.findall(r"[\w']+", query.text if random.random() < 0.8 else query.context) or ["none"]
        start = random.randrange(len(words))
        return " ".join(words[start : start + random.randint(1, 3)])


def _get_slot_texts(*sentences: Sentence | None) -> dict[str, str]:
    parts = [remove_markers(sentence.text) for sentence in sentences if sentence]
    return {slot: text[start:end] for text, _, spans in parts for slot, (start, end) in spans.items()}


def _resolve_values(variant: Variant, step: Step, slots: dict[str, str]) -> list[Value]:
    """Return each parameter's label, adapted to the type that the variant gives the parameter."""
    values = []
    for key, parameter, options in zip(variant.keys, variant.text.parameters, variant.options, strict=True):
        value = step.values.get(key, Value(Source.ABSENT))
        if parameter.type == "choice" and value.source in (Source.TRUE, Source.FALSE):
            value = replace(value, source=Source.OPTION, options=("on" if value.source == Source.TRUE else "off",))
        elif parameter.type == "choice" and value.source == Source.SPAN:
            text = slots.get(value.slot, "")
            value = replace(value, source=Source.OPTION if text in options else Source.GENERATED, options=(text,))
        elif (
            parameter.type == "text" and not options and value.source in (Source.OPTION, Source.ALL, Source.ALL_EXCEPT)
        ):
            has_span = value.source == Source.OPTION and (value.slot or value.is_carried)
            value = replace(value, source=Source.SPAN if has_span else Source.GENERATED)
        values.append(value)
    return values


def _describe_values(variant: Variant, step: Step, slots: dict[str, str]) -> dict[str, str]:
    descriptions = {}
    for parameter, value in zip(variant.text.parameters, _resolve_values(variant, step, slots), strict=True):
        labels = {label.partition(" (")[0]: label for label in parameter.options}  # A label may show a synonym.
        options, span = ", ".join(labels.get(option, option) for option in value.options), slots.get(value.slot, "")
        text = (span or options) if value.source == Source.SPAN else (options or span)
        descriptions[parameter.name] = describe_value(value.source, text)
    return descriptions


def _describe_sentence(sentence: Sentence, variant: Variant) -> tuple[str, dict[str, tuple[int, int]]]:
    """Return a past request with its call, and the character range of each value by the parameter's source name."""
    values = _describe_values(variant, sentence.steps[0], _get_slot_texts(sentence))
    for parameter in variant.text.parameters:
        if parameter.type == "number" and values[parameter.name]:  # A real call holds a plain number.
            values[parameter.name] = next(iter(re.findall(r"\d+(?:\.\d+)?", values[parameter.name])), "20")
    arguments = {name: value for name, value in values.items() if value}
    text, spans = describe_turn(strip_markers(sentence.text), variant.text.name, arguments)
    names = zip(variant.keys, variant.text.parameters, strict=True)
    return text, {key: spans[parameter.name] for key, parameter in names if parameter.name in spans}


def _label_step(step: Step, tool: ToolSource) -> dict[str, int]:
    labels = {"relevance": int(tool is step.tool and step.is_requested), "intent": step.intent}
    labels |= {"otherwise": step.is_otherwise, "effect": Effect[tool.effect.upper()]}
    if labels["relevance"]:
        labels["timed"] = bool(step.time_slots)
    if step.intent in (Intent.LEADING_CONDITION, Intent.TRAILING_CONDITION):
        labels["trigger"] = step.trigger
    if step.comparison is not None:
        labels |= {"comparison": step.comparison, "negated": step.is_negated}
    return labels


def _label_boundaries(encoding: Encoding, offsets: list[int]) -> list[tuple[int, int]]:
    words = encoding.request_words
    first_words = {next((word for word in words if word.start >= offset), None) for offset in offsets}
    return [(word.token_index, word in first_words) for word in words]


def _label_timings(encoding: Encoding, step: Step, spans: dict[str, tuple[int, int]]) -> list[tuple[int, int]]:
    timings = {offset: timing for slot, timing in step.time_slots.items() for offset in range(*spans[slot])}
    words = encoding.request_words
    return [(word.token_index, timings.get(word.start, Timing.NONE)) for word in words]


def _label_arguments(
    sample: Sample,
    encoding: Encoding,
    variant: Variant,
    values: list[Value],
    spans: dict[str, tuple[int, int]],
    context_spans: dict[str, tuple[int, int]],
) -> None:
    for index, token_index in enumerate(encoding.parameter_indexes):
        value, options = values[index], variant.options[index]
        sample.sources.append((token_index, value.source))
        option_indexes = zip(encoding.option_indexes[index], options, strict=False)
        sample.options += [(option_index, option in value.options) for option_index, option in option_indexes]
        is_excepted_number = value.source == Source.ALL_EXCEPT and not value.options
        if value.source in (Source.SPAN, Source.INCREASE, Source.DECREASE) or is_excepted_number:
            part = "context" if value.is_carried else "request"
            span = context_spans.get(variant.keys[index]) if value.is_carried else spans.get(value.slot)
            start, end = span or (0, 0)
            words = [w.token_index for w in encoding.words if w.part == part and w.start < end and w.end > start]
            if words or value.source != Source.SPAN:
                sample.pointers.append((token_index, *((words[0], words[-1]) if words else (0, 0))))
