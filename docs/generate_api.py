"""Write docs/api.md from the signatures and docstrings of the public names.

Usage: python docs/generate_api.py
"""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

OUTPUT_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`python docs/generate_api.py` writes this page from the docstrings. A name that appears nowhere in the manual or
the notebooks is internal, and may change. The [tutorial](tutorial.md) and [recipes](recipes.md) show examples."""

ALL_MEMBERS = "*"
PUBLIC_API = {
    "The lab": {
        "hailo_lab:Lab": f"__init__ {ALL_MEMBERS} tools led servo bench settings agent model",
        "hailo_lab.agent:Agent": "ask route warm",
        "hailo_lab:Prompt": "system descriptions examples no_tool format example_tokens run_threshold "
        "confirm_threshold model_only temperature max_tokens add_example to_yaml save load",
        "hailo_lab.apps.web:launch": "",
        "hailo_lab.apps.web:AppServer": "url wait close",
    },
    "Tools": {
        "hailo_lab:tool": "",
        "hailo_lab:Tool": "name description parameters run examples acts query answer remote simulated approval "
        "credit timeout secrets",
        "hailo_lab.registry:Registry": "names problems add remove load connect call take_late_results",
    },
    "Replies and events": {
        f"hailo_lab.events:{name}": ALL_MEMBERS
        for name in ("Reply", "Trace", "Route", "Call", "Calling", "Text", "Waiting")
    },
    "Evals": {
        "hailo_lab.evals:evaluate": "",
        "hailo_lab.evals:tune": "",
        "hailo_lab.evals:compare_models": "",
        "hailo_lab.evals:Grid": "runs stopped complete differences to_frame to_csv to_json to_html to_text "
        "to_markdown save load",
        "hailo_lab.evals:Run": "model prompt mode report is_reused",
        "hailo_lab.evals:Case": "say start then expect calls tools loose id kind source",
        "hailo_lab.evals:Report": "results stopped score interval false_moves by_kind latency tokens failures "
        "complete compare to_frame to_csv to_json to_html to_text save load",
        "hailo_lab.evals:CaseResult": "case passed why stage calls recorded text output trace",
        "hailo_lab.evals:Comparison": "fixed broken verdict",
        "hailo_lab.evals:Tuning": "candidate held_out trials stopped prompt",
        "hailo_lab.evals:case_from_turns": "",
        "hailo_lab.evals:dump_cases": "",
        "hailo_lab.evals:teach": "",
    },
    "Hardware": {
        "hailo_lab.hardware:Bench": "led servo devices simulated state",
        "hailo_lab:Led": "on color intensity set",
        "hailo_lab:Servo": "angle move_to move_by",
    },
    "Automations": {
        "hailo_lab.automations:Automations": "add cancel cancel_all firings save load add_subscriber poll_triggers",
        "hailo_lab.automations:Automation": "id text calls schedule duration end_calls next_time end_time describe",
        **{f"hailo_lab.automations:{name}": "" for name in ("Once", "Interval", "Daily", "Trigger")},
        "hailo_lab.automations:Firing": "time automation kind calls ok text",
        "hailo_lab.automations:VirtualClock": "__init__ advance",
    },
    "Voice": {
        "hailo_lab.voice:Audio": "rate samples wav",
        "hailo_lab.voice:Speaker": "__init__ follow stop wait close",
    },
    "Backends and testing": {
        "hailo_lab.testing:ScriptedModel": "__init__ requests",
        "hailo_lab.backends:Backend": ALL_MEMBERS,
        "hailo_lab.backends:Request": ALL_MEMBERS,
        "hailo_lab.events:Message": ALL_MEMBERS,
        "hailo_lab.events:Usage": ALL_MEMBERS,
    },
    "Errors": {f"hailo_lab.errors:{name}": "" for name in ("LabError", "InputError", "ModelError", "HardwareError")},
}
"""For each section, the `module:name` of each class or function, with the names of its public members."""

_SECTION_HEADER = re.compile(r"^(Args|Attributes|Raises|Returns|Yields|Examples?):\n", re.M)
_LINE_LENGTH = 100


def parse_definition(target: Any) -> ast.ClassDef | ast.FunctionDef:
    """Return the syntax tree of a class, function or property. Its annotations are as written in the source."""
    node = ast.parse(textwrap.dedent(inspect.getsource(getattr(target, "fget", target)))).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    return node


def split_docstring(node: ast.ClassDef | ast.FunctionDef) -> tuple[str, dict[str, str]]:
    """Return the description of a Google-style docstring, and the dedented text of each section by title."""
    description, *parts = _SECTION_HEADER.split(ast.get_docstring(node) or "")
    return description.strip(), dict(zip(parts[::2], map(textwrap.dedent, parts[1::2]), strict=True))


def parse_entries(section: str) -> dict[str, str]:
    """Return the `name: text` entries of a docstring section. An entry's further lines are indented."""
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", section.strip()) if entry)
    return {name: " ".join(text.split()) for name, _, text in entries}


def format_entries(title: str, entries: dict[str, str]) -> str:
    """Return a list of the entries that have a text, and then the names of the others on one line."""
    lines = [f"- `{name}`: {text}" for name, text in entries.items() if text]
    names = ", ".join(f"`{name}`" for name, text in entries.items() if not text)
    if not lines:
        return f"{title}: {names}" if names else ""
    return "\n".join([f"{title}:", "", *lines, *([f"- Also: {names}"] if names else [])])


def format_section(title: str, text: str) -> str:
    """Return one docstring section as Markdown."""
    if title.startswith("Example"):
        return f"```py\n{text.strip()}\n```"
    if title in ("Returns", "Yields"):
        return f"{title}: {' '.join(text.split())}"
    return format_entries("Arguments" if title == "Args" else title, parse_entries(text))


def format_signature(name: str, node: ast.FunctionDef) -> str:
    """Return a code block with the signature of `node` under `name`, without `self` or `cls`."""
    parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    parameters, returns = (re.sub(r"(?<=[:>] )'([^']+)'", r"\1", text) for text in (parameters, returns))
    parameters = re.sub(r"(?<=\S)=", " = ", parameters)
    if len(name + parameters + returns) > _LINE_LENGTH:
        parameters = "\n    " + re.sub(r", (?=[*/]|\w+: )", ",\n    ", parameters) + ",\n"
    return f"```text\n{name}({parameters}){returns}\n```"


def document_function(name: str, node: ast.FunctionDef) -> list[str]:
    """Return the Markdown blocks of a function or a method."""
    description, sections = split_docstring(node)
    return [format_signature(name, node), description, *(format_section(*item) for item in sections.items())]


def document_class(target: type, node: ast.ClassDef, member_names: list[str]) -> list[str]:
    """Return the Markdown blocks of a class. Raise AttributeError for a name in `member_names` that it lacks."""
    description, sections = split_docstring(node)
    sections.pop("Attributes", None)
    bases = [parse_definition(base) for base in target.__mro__ if base.__module__.startswith("hailo_lab.")]
    documented = parse_entries("\n".join(split_docstring(base)[1].get("Attributes", "") for base in reversed(bases)))
    fields = [ast.unparse(child.target) for base in bases for child in base.body if isinstance(child, ast.AnnAssign)]
    if ALL_MEMBERS in member_names:
        defined = [*documented, *fields, *(child.name for child in node.body if isinstance(child, ast.FunctionDef))]
        member_names = [name for name in member_names if name != ALL_MEMBERS] + [n for n in defined if n[0] != "_"]
    constructor, attributes, methods = list[str](), dict[str, str](), list[str]()
    for name in dict.fromkeys(member_names):
        member = getattr(target, name, None)
        if isinstance(member, property):
            attributes[name] = " ".join(split_docstring(parse_definition(member))[0].split())
        elif inspect.isroutine(member) and isinstance(method := parse_definition(member), ast.FunctionDef):
            if name == "__init__":
                constructor = document_function(node.name, method)
            else:
                methods += [f"#### {node.name}.{name}", *document_function(name, method)]
        elif name in fields or any(re.search(rf"\bself\.{name}\b", ast.unparse(base)) for base in bases):
            attributes[name] = documented.get(name, "")
        else:
            raise AttributeError(f"{node.name} has no member {name!r}. Correct PUBLIC_API in docs/generate_api.py.")
    details = [format_section(*item) for item in sections.items()]
    return [*constructor, description, *details, format_entries("Attributes", attributes), *methods]


def generate_page() -> str:
    """Return the text of api.md."""
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in PUBLIC_API)
    blocks = [INTRODUCTION, " · ".join(links)]
    for title, entries in PUBLIC_API.items():
        blocks.append(f"## {title}")
        for path, member_names in entries.items():
            target = resolve_name(path)
            node = parse_definition(target)
            blocks.append(f"### {path.replace(':', '.')}")
            if isinstance(node, ast.ClassDef):
                blocks += document_class(target, node, member_names.split())
            else:
                blocks += document_function(node.name, node)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_page(), encoding="utf-8")
