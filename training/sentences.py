"""Draw the phrases and the filled templates that scenarios are composed of."""

import re
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from random import Random

from hailo_lab.routing.encoding import split_identifier
from training.templates import (
    Sentence,
    TemplateFiller,
    choose_alternatives,
)
from training.toolsets import Template, ToolSet, ToolSource

PHRASES_DIRECTORY = Path(__file__).parent / "phrases"


@dataclass
class Scenario:
    """One request to a tool set.

    Attributes:
        previous: The request before it.
        distractors: Tools that it mentions and does not call.
        example: A sentence that the user gave as an example of `example.steps[0].tool`.
        is_general: It mentions no tool, so a tool of the set may fit by chance.
    """

    toolset: ToolSet
    sentence: Sentence
    previous: Sentence | None = None
    distractors: list[ToolSource] = field(default_factory=list)
    example: Sentence | None = None
    is_general: bool = False
    is_follow_up: bool = False


class SentenceSource:
    """Draws random sentences for the tools of `toolsets`."""

    def __init__(self, toolsets: list[ToolSet], random: Random) -> None:
        self._random = random
        self.phrases = {
            path.stem: [line for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
            for path in sorted(PHRASES_DIRECTORY.glob("*.txt"))
        }
        tools = [tool for toolset in toolsets for tool in toolset.tools.values()]
        lines = [line.text for tool in tools for line in tool.get_templates("*", "-") if "{" not in line.text]
        messages = [choose_alternatives(line, random) for line in lines + self.phrases["remark"] * 10]
        parameters = [parameter for tool in tools for parameter in tool.parameters.values()]
        texts = [value for parameter in parameters if parameter.type == "text" for value in parameter.values]
        self.filler = TemplateFiller(random, [text for text in messages if "?" not in text], texts)
        self.tools = [(toolset, tool) for toolset in toolsets for tool in toolset.tools.values()]
        self.cumulative_weights = list(accumulate(tool.weight for _, tool in self.tools))
        self._unused_templates: dict[tuple[ToolSource, tuple[str, ...]], list[Template]] = {}

    def pick_phrase(self, name: str) -> str:
        """Return a random line of `phrases/<name>.txt`."""
        return choose_alternatives(self._random.choice(self.phrases[name]), self._random)

    def fill_template(self, tool: ToolSource, *prefixes: str, may_repeat: bool = False) -> Sentence | None:
        """Fill a template of `tool` that has one of `prefixes`, if there is one."""
        template = self.pick_template(tool, *prefixes)
        return self.filler.fill(tool, template, may_repeat) if template else None

    def pick_template(self, tool: ToolSource, *prefixes: str) -> Template | None:
        """Draw without replacement, so that a short training run sees every template."""
        unused = self._unused_templates.setdefault((tool, prefixes), [])
        unused += [] if unused else tool.get_templates(*prefixes)
        return unused.pop(self._random.randrange(len(unused))) if unused else None

    def fill_call(self, tool: ToolSource, may_repeat: bool = False) -> Sentence | None:
        """Return a sentence that calls `tool`, at times in a polite form."""
        if not (template := self.pick_template(tool, "*", "+")):
            return None
        if self._random.random() < 0.1:
            template = self._write_literal_template(tool) or template
        sentence = self.filler.fill(tool, template, may_repeat)
        is_wrapped = template.prefix == "*" and self._random.random() < 0.45
        return sentence.wrap(self.pick_phrase("polite")) if is_wrapped else sentence

    def pick_any_tool(self) -> ToolSource:
        """Return a random tool of any set."""
        return self._random.choices(self.tools, cum_weights=self.cumulative_weights)[0][1]

    def pick_tool(self, toolset: ToolSet) -> ToolSource:
        """Return a random tool of `toolset`."""
        return self._random.choice(list(toolset.tools.values()))

    def _write_literal_template(self, tool: ToolSource) -> Template | None:
        """Return a request made of the tool's own name and values, such as "run cue {number}"."""
        random = self._random
        words = split_identifier(random.choice(tool.names)).lower().split()
        required = {name: parameter for name, parameter in tool.parameters.items() if parameter.is_required}
        verbs = {verb for line in tool.get_templates("*") for verb in re.findall(r"\w+", line.text.split()[0])}
        if len(words) < 2 or words[0] not in verbs or len(required) > 2:
            return None
        for index, (name, parameter) in enumerate(required.items()):
            if parameter.type not in ("enum", "text", "int", "float"):
                return None
            label = split_identifier(random.choice(parameter.names)) if index and not parameter.unit else ""
            words += [label, f"{{{name}}}"] if label else [f"{{{name}}}"]
        return Template("*", " ".join(words))
