"""Turn a request and one candidate into the reranker's input. Training and inference share this module.

The input is `[CLS] request [SEP] previous turn [SEP] candidate [SEP]`. A token's type says which part it is in and
whether its word also occurs on the other side. Marker tokens stand before each parameter and option.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from hailo_lab.routing.labels import Source

PARAMETER_TYPES = ("choice", "choices", "flag", "number", "numbers", "text", "texts", "other")
_MARKERS = ("tool", "call", "reading", "reply", "example", "option", "optional", "value", *PARAMETER_TYPES)
FOCUS_TYPE, REQUEST_TYPE, CONTEXT_TYPE, CANDIDATE_TYPE, MARKER_TYPE = range(0, 10, 2)
TYPE_COUNT = MARKER_TYPE + len(_MARKERS)
MAX_PARAMETERS = 12
MAX_OPTIONS = 16
_MAX_REQUEST_TOKENS, _MAX_CONTEXT_TOKENS, _MAX_TOKENS = 200, 64, 512
_CLS_ID, _SEP_ID, _MARKER_ID = 101, 102, 1
_WORD = re.compile(r"\d+|[^\W\d_]+|[^\s_]")
_SOURCE_PHRASES = {
    Source.ABSENT: "",
    Source.TRUE: "yes",
    Source.FALSE: "no",
    Source.INCREASE: "increase {}",
    Source.DECREASE: "decrease {}",
    Source.MINIMUM: "minimum",
    Source.MAXIMUM: "maximum",
    Source.ZERO: "zero",
    Source.ALL: "all",
    Source.ALL_EXCEPT: "all except {}",
    Source.RESULT: "previous result",
    Source.GENERATED: "*",
}


@dataclass(frozen=True)
class Query:
    """A request, the character range of the step to judge (None is all of it), and the previous turn."""

    text: str
    focus: tuple[int, int] | None = None
    context: str = ""

    @property
    def focus_text(self) -> str:
        """The step to judge."""
        return self.text[slice(*self.focus)] if self.focus else self.text


@dataclass(frozen=True)
class ParameterText:
    """A parameter as the reranker reads it. `type` is one of PARAMETER_TYPES."""

    name: str
    type: str
    is_required: bool = True
    description: str = ""
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class ToolText:
    """A tool as the reranker reads it, optionally with one of the user's examples."""

    name: str
    description: str
    parameters: tuple[ParameterText, ...] = ()
    example: str = ""


class Word(NamedTuple):
    """A word of the request or the context: its character range there, and its first token's index."""

    part: Literal["request", "context"]
    start: int
    end: int
    token_index: int


@dataclass
class Encoding:
    """The model's input, and the token index of each word, parameter marker and option marker."""

    ids: list[int] = field(default_factory=list)
    types: list[int] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    parameter_indexes: list[int] = field(default_factory=list)
    option_indexes: list[list[int]] = field(default_factory=list)
    is_truncated: bool = False

    @property
    def request_words(self) -> list[Word]:
        """The words of the request, without those of the previous turn."""
        return [word for word in self.words if word.part == "request"]


def split_identifier(name: str) -> str:
    """Return `setLampLevel` or `set_lamp_level` as words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_.]", " ", name)


@lru_cache(maxsize=4096)
def get_stems(text: str) -> frozenset[str]:
    """Return the stems of the words in `text`, for exact matching."""
    return frozenset(_get_stem(word) for word in _WORD.findall(text) if word.isalnum())


def describe_value(source: Source, text: str = "") -> str:
    """Return an argument in words. `text` is the span or the options that it uses."""
    return _SOURCE_PHRASES.get(source, "{}").format(text)


def describe_turn(
    user_text: str, tool_name: str, arguments: Mapping[str, str]
) -> tuple[str, dict[str, tuple[int, int]]]:
    """Return a request and its call as text, and the character range of each argument's value in that text."""
    text, spans = " ".join(user_text.split()[-24:]), {}
    if tool_name:
        text += f" > {split_identifier(tool_name)}"
    for name, value in arguments.items():
        text += f"; {split_identifier(name)}: "
        spans[name] = (len(text), len(text) + len(value))
        text += value
    return text, spans


class Encoder:
    """Builds inputs. `tokenize` returns the WordPiece ids of one word."""

    def __init__(self, tokenize: Callable[[str], Sequence[int]]) -> None:
        self._tokenize = lru_cache(maxsize=50_000)(lambda word: tuple(tokenize(word))[:8] or (100,))

    def encode_tool(self, query: Query, tool: ToolText) -> Encoding:
        """Encode the question of whether the step asks for `tool`, and with which arguments."""
        segments = [("tool", _describe_tool(tool))]
        if tool.example:
            segments.append(("example", _truncate(tool.example, 40)))
        for parameter in tool.parameters:
            segments.append((parameter.type, _describe_parameter(parameter)))
            segments += [] if parameter.is_required else [("optional", "")]
            segments += [("option", _truncate(split_identifier(option), 8)) for option in parameter.options]
        return self._encode(query, segments)

    def encode_call(self, query: Query, tool: ToolText, values: Mapping[str, str]) -> Encoding:
        """Encode the question of whether the step asks for exactly this call. `values` are from `describe_value`."""
        segments = [("call", _describe_tool(tool))]
        if tool.example:
            segments.append(("example", _truncate(tool.example, 40)))
        for parameter in tool.parameters:
            segments.append((parameter.type, _describe_parameter(parameter)))
            if value := values.get(parameter.name):
                words = value.split()
                segments.append(("value", " ".join(words if len(words) <= 30 else words[:20] + words[-10:])))
        return self._encode(query, segments)

    def encode_reading(self, query: Query, tool: ToolText, result: str) -> Encoding:
        """Encode the question of whether `result`, which `tool` returned, makes the step's clause true."""
        return self._encode(query, [("reading", _describe_tool(tool)), ("value", _truncate(result, 60))])

    def encode_reply(self, sentence: str) -> Encoding:
        """Encode the question of whether a sentence of the language model claims an action or a reading."""
        return self._encode(Query(sentence), [("reply", "")])

    def _encode(self, query: Query, segments: Sequence[tuple[str, str]]) -> Encoding:
        encoding = Encoding([_CLS_ID], [FOCUS_TYPE])
        candidate_stems = frozenset[str]().union(*(get_stems(text) for _, text in segments))
        focus_start, focus_end = query.focus or (0, len(query.text))
        request, encoding.is_truncated = self._select_words(query.text, _MAX_REQUEST_TOKENS)
        for match in request:
            encoding.words.append(Word("request", *match.span(), len(encoding.ids)))
            token_type = FOCUS_TYPE if focus_start <= match.start() < focus_end else REQUEST_TYPE
            self._append_words(encoding, [match[0]], token_type, candidate_stems)
        _append_token(encoding, _SEP_ID, FOCUS_TYPE)
        if query.context:
            for match in self._select_words(query.context, _MAX_CONTEXT_TOKENS)[0]:
                encoding.words.append(Word("context", *match.span(), len(encoding.ids)))
                self._append_words(encoding, [match[0]], CONTEXT_TYPE, candidate_stems)
            _append_token(encoding, _SEP_ID, CONTEXT_TYPE)
        request_stems = get_stems(query.focus_text)
        for marker, text in segments:
            if len(encoding.ids) >= _MAX_TOKENS - 1:
                encoding.is_truncated = True
                break
            if marker in PARAMETER_TYPES:
                encoding.parameter_indexes.append(len(encoding.ids))
                encoding.option_indexes.append([])
            elif marker == "option":
                encoding.option_indexes[-1].append(len(encoding.ids))
            _append_token(encoding, _MARKER_ID, MARKER_TYPE + _MARKERS.index(marker))
            self._append_words(encoding, _WORD.findall(text), CANDIDATE_TYPE, request_stems)
        del encoding.ids[_MAX_TOKENS - 1 :], encoding.types[_MAX_TOKENS - 1 :]
        _append_token(encoding, _SEP_ID, CANDIDATE_TYPE)
        return encoding

    def _select_words(self, text: str, max_tokens: int) -> tuple[list[re.Match[str]], bool]:
        """Return the words at both ends of `text` that fit in `max_tokens`, and whether any were left out."""
        matches = list(_WORD.finditer(text))
        token_count, is_truncated = sum(len(self._tokenize(match[0])) for match in matches), False
        while token_count > max_tokens:
            token_count -= len(self._tokenize(matches.pop(len(matches) // 2)[0]))
            is_truncated = True
        return matches, is_truncated

    def _append_words(self, encoding: Encoding, words: Iterable[str], token_type: int, stems: frozenset[str]) -> None:
        for word in words:
            ids = self._tokenize(word)
            encoding.ids += ids
            encoding.types += [token_type + (_get_stem(word) in stems)] * len(ids)


def _append_token(encoding: Encoding, token_id: int, token_type: int) -> None:
    encoding.ids.append(token_id)
    encoding.types.append(token_type)


def _get_stem(word: str) -> str:
    word = word.lower()
    return word if word.isdigit() or len(word) <= 3 else word.removesuffix("s")[:6]


def _truncate(text: str, word_count: int) -> str:
    return " ".join(text.split()[:word_count])


def _describe_tool(tool: ToolText) -> str:
    return f"{split_identifier(tool.name)}: {_truncate(tool.description, 40)}"


def _describe_parameter(parameter: ParameterText) -> str:
    name = split_identifier(parameter.name)
    return f"{name}: {_truncate(parameter.description, 16)}" if parameter.description else name
