"""Split a model's raw output into text and tool calls.

A call is recognized inside a tag or on its own line. It is not recognized in a sentence, inline code or `<think>`.
"""

import re
import string
from dataclasses import dataclass, field

from hailo_lab.prompting.call_syntax import (
    CallSyntaxError,
    ParsedCall,
    Schemas,
    bind_json_arguments,
    extract_json_calls,
    parse_json,
    parse_python_call,
)
from hailo_lab.prompting.cursor import Cursor, Resumable

FENCE = "```"
TAG_NAMES = ("tool_call", "tool_calls", "tools", "tool", "function", "function-call", "function_call")
# These tags are followed by the tool name and then by a JSON object of arguments.
NAME_TAGS = ("✿FUNCTION✿:", "<function=", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>")
TAGS = (*(f"<{name}>" for name in TAG_NAMES), *NAME_TAGS, "<|python_tag|>", "<｜tool▁calls▁begin｜>", "[TOOL_CALLS]")
CLOSING_TAGS = (*(f"</{name}>" for name in TAG_NAMES), "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>")
END_TOKENS = (
    *(f"<|{name}|>" for name in ("im_end", "im_start", "endoftext", "eot_id", "eom_id", "end_of_text", "end")),
    *("<｜end▁of▁sentence｜>", "<end_of_turn>", "✿RESULT✿"),
)
MARKERS = (*TAGS, *CLOSING_TAGS, *END_TOKENS, FENCE, "<think>", "</think>")
INLINE_SPACE, WHITESPACE = " \t\r", " \t\r\n"
NAME_CHARS = frozenset(string.ascii_letters + string.digits + "_.-")
JSON_CALL = re.compile(
    r"""[\[\s]*\{\s*["']?name["']?\s*:\s*["']?([\w.-]*)(["']?\s*,\s*["']?(?:arguments|parameters))?"""
)


@dataclass
class ParsedOutput:
    """The text and calls of an output. `broken` is True if a call is truncated or cannot be parsed."""

    text: str = ""
    calls: list[ParsedCall] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    broken: bool = False


def parse(text: str, schemas: Schemas, finish: str = "stop") -> ParsedOutput:
    """Parse a complete model output.

    Args:
        text: The raw output.
        schemas: The JSON Schema of each tool by name, used to bind positional arguments.
        finish: The finish reason. Any value but "stop" means that the output is truncated.
    """
    parser = StreamParser(schemas)
    parser.add_text(text)
    return parser.finish_parsing(finish)[1]


class StreamParser:
    """An incremental parser. It takes linear time, and gives the same result for any chunking.

    The returned chunks concatenate to `Parsed.text`, except that text before an unmatched `</think>` has already been
    returned when that tag arrives.
    """

    def __init__(self, schemas: Schemas) -> None:
        self._schemas, self._cursor, self._parsed = schemas, Cursor(), ParsedOutput()
        self._text: list[str] = []
        self._pending_text: list[str] = []
        self._pending_spaces: list[str] = []
        self._is_truncated = False
        self._coroutine = self._parse_output()

    def add_text(self, chunk: str) -> str:
        """Append `chunk` to the output, and return the new text that cannot be part of a call."""
        self._cursor.chars.extend(chunk)
        next(self._coroutine, None)
        text, self._pending_text = "".join(self._pending_text), []
        return text

    def finish_parsing(self, finish: str = "stop") -> tuple[str, ParsedOutput]:
        """End the output, which is truncated unless `finish` is "stop". Return the remaining text and the result."""
        self._cursor.is_ended, self._is_truncated = True, finish != "stop"
        rest = self.add_text("")
        self._parsed.text = "".join(self._text)
        return rest, self._parsed

    def _emit_text(self, text: str) -> None:
        """Append `text`. Buffer whitespace until another character follows, so that the result is stripped."""
        for char in text:
            if not char.isspace():
                self._text += [*self._pending_spaces, char]
                self._pending_text += [*self._pending_spaces, char]
                self._pending_spaces = []
            elif self._text:
                self._pending_spaces.append(char)

    def _parse_output(self) -> Resumable[None]:
        cursor, is_line_start, in_code, in_fence = self._cursor, True, False, False
        while char := (yield from cursor.peek_char()):
            start = cursor.index
            marker = "" if in_code else (yield from cursor.peek_option((FENCE, *END_TOKENS) if in_fence else MARKERS))
            if marker in END_TOKENS:
                return
            is_consumed = False
            if marker in ("<think>", "</think>"):
                is_consumed = yield from self._skip_thinking(marker, is_line_start)
            elif not in_fence and (marker in (*TAGS, FENCE) or (is_line_start and char not in WHITESPACE)):
                is_consumed = yield from self._parse_block()
            if is_consumed:
                is_line_start = True
                continue
            cursor.index = max(cursor.index, start + (len(marker) or 1))
            text = cursor.get_text_since(start)
            self._emit_text(text)
            in_fence ^= text.count(FENCE) % 2 == 1
            in_code = char != "\n" and not in_fence and in_code != (text == "`")
            is_line_start = text.rstrip(INLINE_SPACE).endswith("\n") or (is_line_start and text.isspace())

    def _skip_thinking(self, marker: str, is_line_start: bool) -> Resumable[bool]:
        """Skip a `<think>` block and return True. An unclosed `<think>` in the middle of a line is plain text."""
        if marker == "</think>":  # The opening tag was in the prompt, so discard all output so far.
            self._parsed, self._text, self._pending_spaces = ParsedOutput(), [], []
        elif not (yield from self._cursor.skip_to("</think>")):
            return is_line_start
        yield from self._cursor.consume_option(["</think>"])
        return True

    def _parse_block(self) -> Resumable[bool]:
        """Parse calls with their tags or code fence. If there are none, return False with the cursor after the text."""
        cursor, block, tag, fence_count = self._cursor, ParsedOutput(), "", 0
        while tag not in NAME_TAGS:
            opener = yield from cursor.consume_option(TAGS if fence_count else (*TAGS, FENCE))
            if not opener:
                break
            if opener == FENCE:
                fence_count = 1
                yield from cursor.consume_option(["json", "JSON", "python", "xml", "tool_call", "tool_code"])
            else:
                tag = opener
            yield from cursor.consume_chars(WHITESPACE)

        body_start, end = cursor.index, None
        spaces = WHITESPACE if tag or fence_count else INLINE_SPACE
        while (yield from self._parse_call(block, tag, is_fenced=bool(fence_count))):
            yield from cursor.consume_chars(spaces + ",;.]})")
            if (yield from cursor.consume_option(["#", "//"])):
                yield from cursor.skip_to("\n")
            end = cursor.index
            yield from cursor.consume_option(["and ", "then "])
            yield from cursor.consume_chars(spaces)
        if end is None:
            is_started = self._is_truncated or (cursor.index == body_start and not self._text)
            broken = bool(tag) and is_started and not (yield from cursor.peek_char())
            self._parsed.broken |= broken
            return broken
        cursor.index, scanned_index = end, cursor.index
        if not tag:
            yield from cursor.consume_chars(WHITESPACE if fence_count else INLINE_SPACE)
            if (yield from cursor.peek_char()) and not (yield from cursor.peek_option(("\n", *MARKERS))):
                cursor.index = max(cursor.index, scanned_index)
                return False

        fence_count |= tag == NAME_TAGS[-1]
        yield from cursor.consume_chars(WHITESPACE)
        while closer := (yield from cursor.consume_option((*CLOSING_TAGS, FENCE) if fence_count else CLOSING_TAGS)):
            fence_count -= closer == FENCE
            yield from cursor.consume_chars(WHITESPACE)
        self._parsed.calls += block.calls
        self._parsed.repairs += block.repairs
        self._parsed.broken |= block.broken
        return True

    def _parse_call(self, block: ParsedOutput, tag: str, *, is_fenced: bool) -> Resumable[bool]:
        """Parse one call or list of calls into `block`. Return False if the input is plain text."""
        cursor, schemas, repairs = self._cursor, self._schemas, list[str]()
        start = cursor.index
        if is_list := (yield from cursor.consume_option("[")):
            yield from cursor.consume_chars(WHITESPACE)
        name = yield from cursor.consume_chars(NAME_CHARS)
        if name and tag in NAME_TAGS:
            yield from cursor.consume_chars(WHITESPACE + ">")
            yield from cursor.consume_option(["✿ARGS✿:", FENCE + "json"])
            yield from cursor.consume_chars(WHITESPACE)
        bracket = yield from cursor.peek_char()
        is_python = bracket == "(" and name[:1].isidentifier()
        if is_python:
            # Text often contains code such as `print(x)`. So an unknown name or a fenced call must start the output.
            is_intended = bool(tag) or (name in schemas and not (is_fenced and self._text))
            if not is_intended and (is_fenced or self._text or not schemas):
                return False
        elif bracket in (("{", "]") if is_list else ("{",)) and (not name or tag in NAME_TAGS):
            cursor.index = cursor.index if name else start
        else:
            return False

        stops = MARKERS if tag or not is_python or name in schemas else ("\n", *MARKERS)
        group = yield from cursor.consume_group(stops)
        is_truncated = self._is_truncated and not group.is_closed and not (yield from cursor.peek_char())
        if not is_python:
            match = JSON_CALL.match(group.source)
            is_call = match and (match[2] or is_truncated or (match[1] in schemas and not group.is_closed))
            is_intended = bool(tag or is_call)
        try:
            # Accept an object that lacks only its outer brace, unless the output is truncated.
            if not group.is_closed and (is_python or is_truncated or not group.source.rstrip().endswith("}")):
                raise CallSyntaxError
            if is_python:
                calls = [parse_python_call(name, group.items, schemas, repairs)]
            elif name:
                calls = [bind_json_arguments(name, parse_json(group.source, repairs), schemas, repairs)]
            else:
                calls = extract_json_calls(parse_json(group.source, repairs), schemas, repairs, is_tagged=bool(tag))
        except CallSyntaxError:
            broken = is_intended or (is_truncated and is_python)
            block.broken |= broken
            return broken
        if is_python and repairs and not is_intended:
            return False
        block.calls += calls
        block.repairs += repairs
        return True
