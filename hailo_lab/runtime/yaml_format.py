"""YAML 1.2 parsing and serialization. `on`, dates and 007 are strings, and no value is dropped silently."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from hailo_lab.errors import InputError

MAX_VALUES = 1_000_000
"""The limit on keys and values, with every alias expanded. Each 64 characters of text count as one more value."""
MAX_DEPTH = 200

_SYNTAX_HINT = "Use plain spaces, quote text that holds ': ' or '#' or starts with a symbol, and remove any ``` lines."
_QUOTED_VALUE = re.compile(r"(?:(?<=alias)|(?<=tag)|(?<=handle)) ['\"].*", re.DOTALL)
_COMMENT_AS_VALUE = re.compile(r"[ \t]*:?[ \t]+#\S")
_COMMENT_INSIDE_TEXT = re.compile(r" #\S")
_IMPLICIT_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)",
    "float": r"(-?(0|[1-9][0-9]*)(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
_NON_STRING = re.compile("|".join(_IMPLICIT_TYPES.values()))
_RESOLVERS: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {
    None: [(f"tag:yaml.org,2002:{name}", re.compile(f"(?:{pattern})\\Z")) for name, pattern in _IMPLICIT_TYPES.items()]
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = _RESOLVERS

    def construct_document(self, node: yaml.Node) -> Any:
        self._checked_nodes: set[yaml.Node] = set()
        return super().construct_document(node)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuse duplicate keys, then apply `<<`. A node is checked once, since merged keys may repeat its own."""
        keys: set[Hashable] = set()
        for key, _ in () if node in self._checked_nodes else node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    raise ConstructorError(None, None, f"found duplicate key {key.value[:80]!r}", key.start_mark)
                keys.add(key.value)
        self._checked_nodes.add(node)
        super().flatten_mapping(node)


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _RESOLVERS

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Codes and dates are quoted for other YAML parsers. libyaml refuses an unpaired surrogate, even if escaped.
        style = '"' if not data.isprintable() else "'" if re.fullmatch(r"[-+]?\d[\d_.-]*", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data.encode(errors="replace").decode(), style)


_Dumper.add_representer(str, _Dumper.represent_str)


def parse_yaml(text: str, source: object, max_items: int | None = None) -> Any:
    """Return the data in `text`, or raise an `InputError` that names `source` and the line, but no value.

    `max_items` limits a list at the top level, or directly under a top-level key.
    """
    try:
        _check_events(text, source, max_items)
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {min(mark.line, text.rstrip().count('\n')) + 1}" if mark else ""
        problem = _QUOTED_VALUE.sub("", str(getattr(error, "problem", None) or getattr(error, "reason", error)))
        raise InputError(f"{source}{line}: {problem}. {_SYNTAX_HINT}") from None
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError):
        raise InputError(f"{source} has a value that is too long or does not fit its !! tag. Quote it.") from None


def dump_yaml(data: Any) -> str:
    """Return readable YAML in the order of the keys. Data that `parse_yaml` would refuse raises an `InputError`."""
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    _check_events(text, "The data to save", None)
    return text


@dataclass(slots=True, eq=False)
class _Collection:
    """A list or mapping that the parser has not finished. `key` is the most recent key at or above it."""

    is_mapping: bool
    is_flow: bool
    anchor: str | None
    initial_value_count: int
    key: str
    key_end: int = 0
    child_count: int = 0


def _check_events(text: str, source: object, max_items: int | None) -> None:
    """Check the limits and the comments on the parser's events, before any data is built in memory."""
    stack = [_Collection(False, False, None, 0, "")]
    anchor_sizes: dict[str | None, int] = {}
    value_count, can_truncate = 0, "#" in text or "&" in text
    for event in iter(_Loader(text).get_event, None):
        parent = stack[-1]
        if isinstance(event, yaml.ScalarEvent):
            size = anchor_sizes[event.anchor] = 1 + len(event.value) // 64
            value_count += size
            if can_truncate:
                _check_scalar(event, parent, text, source)
        elif isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            stack.append(_Collection(is_mapping, bool(event.flow_style), event.anchor, value_count, parent.key))
            anchor_sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor expands without end.
            value_count += 1
            if len(stack) > MAX_DEPTH:
                raise InputError(f"{source} is nested too deeply: the limit is {MAX_DEPTH} levels. Flatten it.")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor_sizes[parent.anchor] = value_count - stack.pop().initial_value_count
            continue
        elif isinstance(event, yaml.AliasEvent):
            value_count += anchor_sizes.get(event.anchor, 0)
        else:
            continue
        parent.child_count += 1
        if value_count > MAX_VALUES:
            limit = f"the limit of {MAX_VALUES:,} values, counting every use of an alias"
            raise InputError(f"{source} has more than {limit}. Split it, or use fewer aliases.")
        if max_items and parent.child_count > max_items and not parent.is_mapping and parent in stack[1:3]:
            raise InputError(f"{source} has more than the limit of {max_items:,} entries. Split it.")


def _check_scalar(event: yaml.ScalarEvent, parent: _Collection, text: str, source: object) -> None:
    """Refuse an unquoted value that was read as a comment or an anchor, as in `color: #f80` or `say: Join #general`."""
    end: Any = event.end_mark
    is_truncated: object
    if parent.is_mapping and parent.child_count % 2 == 0:
        parent.key, parent.key_end = event.value, end.index
        # In `{color: #f80}` the comment takes the closing bracket, so the value's event may never come.
        is_truncated = parent.is_flow and _COMMENT_AS_VALUE.match(text, parent.key_end)
    elif event.style:
        return
    elif not event.value:
        is_truncated = bool(event.anchor or _COMMENT_AS_VALUE.match(text, parent.key_end or end.index))
    else:
        is_truncated = _COMMENT_INSIDE_TEXT.match(text, end.index) and not _NON_STRING.fullmatch(event.value)
    if is_truncated:
        raise InputError(
            f"{source}, line {end.line + 1}: YAML drops the value of {parent.key[:80] or 'this entry'!r} from its '#' "
            "or '&' onward. Quote the value. If it is a comment, put a space after the '#'."
        )
