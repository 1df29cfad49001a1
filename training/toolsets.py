"""Parse the tool set files in training/data. The format is described in training/data/README.md."""

import re
import string
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random

DATA_DIRECTORY = Path(__file__).parent / "data"
UNITS = frozenset(
    "millisecond second minute hour day celsius fahrenheit millimeter centimeter meter kilometer inch foot mile "  # noqa: SIM905
    "milliliter liter gallon milligram gram kilogram pound ounce percent degree volt ampere watt hertz rpm kph mph "
    "bar psi dollar".split()
)
NUMBER_TYPES = ("int", "float", "numbers")
SLOT = re.compile(r"\{([#+!-]?)([\w+]+)(?::([^{}]+))?\}")
ALTERNATIVES = re.compile(r"\(([^()]*\|[^()]*)\)")
_TOOL = re.compile(r"(acts|reads|computes) ([\w. /-]+): (.+)")
_PARAMETER = re.compile(r"([\w?/ ]+): (enums?|bool|int|float|hour|minute|texts?|numbers|message|code)\b ?(.*)")
_TEMPLATE = re.compile(r"([*+>~?!x-]|subject|state) (.+)")
_RANGE = re.compile(r"(-?[\d.]+?)\.\.(-?[\d.]+)(?: (\w+))?")


@dataclass
class Parameter:
    """One parameter. `values` maps each enum or sample value to its synonyms."""

    names: list[str]
    type: str
    is_required: bool
    description: str = ""
    values: dict[str, list[str]] = field(default_factory=dict)
    minimum: float = 0
    maximum: float = 100
    unit: str = ""


@dataclass
class Template:
    """One request line. `target` names the tool that a follow-up calls, and `suffix` is the text after `=>`."""

    prefix: str
    text: str
    suffix: str = ""
    target: str = ""
    line_number: int = 0

    @property
    def assignments(self) -> dict[str, str]:
        """The `name=value` pairs after `=>`."""
        if self.prefix in ("subject", "state"):
            return {}
        return {name: value for name, _, value in (pair.partition("=") for pair in self.suffix.split())}


@dataclass(eq=False)
class ToolSource:
    """One tool with its alternative names and descriptions, and its request templates.

    `weight` is how often the generator picks it.
    """

    effect: str
    names: list[str]
    descriptions: list[str]
    parameters: dict[str, Parameter] = field(default_factory=dict)
    templates: list[Template] = field(default_factory=list)
    weight: float = 0

    @property
    def is_builtin(self) -> bool:
        """Whether it is one of the kit's own tools, whose text never varies."""
        return self.names in (["rgb_led"], ["servo"], ["math"], ["weather"])

    def get_templates(self, *prefixes: str) -> list[Template]:
        """Return the templates that have one of `prefixes`."""
        return [template for template in self.templates if template.prefix in prefixes]


@dataclass(eq=False)
class ToolSet:
    """Tools that one user loads together, by their first name."""

    name: str
    tools: dict[str, ToolSource] = field(default_factory=dict)


def parse_range(text: str) -> tuple[float, float, str]:
    """Parse `0..100 percent` into the minimum, the maximum and the unit."""
    match = _RANGE.fullmatch(text.strip())
    if not match or (match[3] and match[3] not in UNITS) or float(match[1]) > float(match[2]):
        raise ValueError(f"expected 'minimum..maximum' and optionally a listed unit; got {text!r}")
    return float(match[1]), float(match[2]), match[3] or ""


def load_toolsets(path: Path) -> list[ToolSet]:
    """Parse one file, once for each row of a `.tsv` file beside it. Raise ValueError with the invalid lines."""
    return [toolset for row in read_rows(path) for toolset in load_instance(path, row, Random(0))]


def read_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of the `.tsv` file beside `path`, or one empty row if there is none."""
    if not (table_path := path.with_suffix(".tsv")).exists():
        return [{}]
    header, *rows = (line.split("\t") for line in table_path.read_text(encoding="utf-8").splitlines() if line)
    return [dict(zip(header, row, strict=True)) for row in rows]


def load_instance(path: Path, row: dict[str, str], random: Random) -> list[ToolSet]:
    """Parse one file. In a pattern, placeholders take the cells of `row` and random entries of the word lists."""
    text = path.read_text(encoding="utf-8")
    if path.parent.name != "patterns":
        return _parse_toolsets(text, path)
    values: dict[str, str] = {}
    for name, words in _read_word_lists().items():
        first, second, *others = random.sample(words, random.randint(5, 8))
        values |= {name: first, f"{name}2": second, f"{name}_list": "; ".join(others)}
    values |= row
    values = {f"{name}_id": value.replace(" ", "_") for name, value in values.items()} | values
    return _parse_toolsets(string.Template(text).substitute(values), path)


@cache
def _read_word_lists() -> dict[str, list[str]]:
    paths = sorted(DATA_DIRECTORY.with_name("words").glob("*.txt"))
    return {path.stem: path.read_text(encoding="utf-8").splitlines() for path in paths}


def _parse_toolsets(text: str, path: Path) -> list[ToolSet]:
    toolsets: list[ToolSet] = []
    errors = []
    for line_number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                _parse_line(line, line_number, toolsets)
        except ValueError as error:
            errors.append(f"{path}:{line_number}: {error}")
    for toolset in toolsets:
        for tool in toolset.tools.values():
            tool.weight = len(tool.templates) * (4 if tool.is_builtin else 1)
            for template in tool.templates:
                try:
                    _validate_template(template, tool, toolset)
                except ValueError as error:
                    errors.append(f"{path}:{template.line_number}: {error}")
    if errors:
        raise ValueError("\n".join(errors))
    return toolsets


def split_toolsets() -> tuple[list[ToolSet], list[ToolSet]]:
    """Return the training sets, and the sets in the `validation` directory, which are never trained on."""
    training, validation = (
        [toolset for path in sorted(directory.glob("*.txt")) for toolset in load_toolsets(path)]
        for directory in (DATA_DIRECTORY, DATA_DIRECTORY / "validation")
    )
    return training, validation


def _parse_line(line: str, line_number: int, toolsets: list[ToolSet]) -> None:
    if line.startswith("== "):
        toolsets.append(ToolSet(line[3:].strip()))
    elif toolsets and (match := _TOOL.fullmatch(line.rstrip())):
        names = _split(match[2], "/")
        toolsets[-1].tools[names[0]] = ToolSource(match[1], names, _split(match[3], " / "))
    elif not (toolsets and toolsets[-1].tools and line.startswith(" ")):
        raise ValueError("expected '== name', a tool, or an indented line below a tool")
    elif match := _PARAMETER.fullmatch(line.strip()):
        parameter = _parse_parameter(match[1], match[2], match[3])
        next(reversed(toolsets[-1].tools.values())).parameters[parameter.names[0]] = parameter
    elif match := _TEMPLATE.fullmatch(line.strip()):
        text, _, suffix = match[2].partition(" => ")
        target = ""
        if match[1] == ">" and (named := re.match(r"([\w.-]+): ", text)):
            target, text = named[1], text[named.end() :]
        template = Template(match[1], text.strip(), suffix.strip(), target, line_number)
        next(reversed(toolsets[-1].tools.values())).templates.append(template)
    else:
        raise ValueError("expected a parameter or a request")


def _parse_parameter(names: str, type_name: str, details: str) -> Parameter:
    details, _, description = f" {details}".partition(" # ")
    parameter = Parameter(_split(names.replace("?", ""), "/"), type_name, "?" not in names, description.strip())
    if type_name in NUMBER_TYPES:
        parameter.minimum, parameter.maximum, parameter.unit = parse_range(details)
        return parameter
    for item in _split(details, ";"):
        value, _, synonyms = item.partition(" (") if type_name.startswith("enum") else (item, "", "")
        parameter.values[value.strip()] = _split(synonyms.removesuffix(")"), ",")
    if type_name.startswith(("enum", "text")) and len(parameter.values) < 2:
        raise ValueError(f"{type_name} needs at least 2 values separated by ';'")
    return parameter


def _validate_template(template: Template, tool: ToolSource, toolset: ToolSet) -> None:
    if template.target and template.target not in toolset.tools:
        raise ValueError(f"no tool named {template.target!r} in this set")
    parameters = toolset.tools.get(template.target, tool).parameters
    if set(ALTERNATIVES.sub("", SLOT.sub("", template.text))) & set("{}|"):
        raise ValueError("unbalanced or nested '{}' or '(|)'")
    if template.prefix == "subject":
        parse_range(template.suffix)
    if template.prefix == "state" and not template.suffix:
        raise ValueError("a state needs '=> result; result'")
    for operator, names, words in SLOT.findall(template.text):
        for name in names.split("+"):
            if name not in parameters:
                raise ValueError(f"no parameter named {name!r}")
            type_name = parameters[name].type
            if type_name == "bool" or (type_name in ("code", "enum", "enums") and bool(words) != (type_name == "code")):
                raise ValueError(f"write the words, and set {name} after '=>'")
            if operator and type_name not in (
                ("enum", "enums", "int") if operator == "!" else ("int", "float", "hour", "minute")
            ):
                raise ValueError(f"{operator!r} does not apply to the {type_name} parameter {name!r}")
    for name, value in template.assignments.items():
        if name not in parameters:
            raise ValueError(f"no parameter named {name!r}")
        allowed = _get_allowed_assignments(parameters[name])
        if not set(value.split(",")) <= allowed:
            raise ValueError(f"{name}={value}: expected one of {sorted(allowed)}")


def _get_allowed_assignments(parameter: Parameter) -> set[str]:
    allowed = {"none", "write", "result"}
    if parameter.type == "bool":
        return {"none", "true", "false"}
    if parameter.type.startswith("enum"):
        return {"none", "all", *(value.replace(" ", "_") for value in parameter.values)}
    if parameter.type in ("int", "float", "hour", "minute"):
        return allowed | {"min", "max", "0", "up", "down", "all"}
    return allowed


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]
