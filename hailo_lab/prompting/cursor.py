"""A cursor over streamed text.

Each reading method is a generator that yields when it needs more input. A parser that composes them with
`yield from` therefore gives the same result for any chunking.
"""

from collections.abc import Container, Generator, Iterable
from dataclasses import dataclass
from itertools import pairwise

type Resumable[T] = Generator[None, None, T]

MAX_DEPTH = 32
OPENING_BRACKETS = {")": "(", "]": "[", "}": "{"}


@dataclass(frozen=True)
class BracketGroup:
    """A bracketed span of text. If `is_closed`, `items` are its top-level comma-separated parts."""

    source: str
    items: list[str]
    is_closed: bool


class Cursor:
    """An index into `chars`. The caller appends input to `chars`, and sets `is_ended` after the last chunk."""

    def __init__(self) -> None:
        self.chars: list[str] = []
        self.index = 0
        self.is_ended = False

    def get_text_since(self, start: int) -> str:
        """Return the text from `start` to the current index."""
        return "".join(self.chars[start : self.index])

    def peek_char(self, offset: int = 0) -> Resumable[str]:
        """Return the character at `offset` from the current index, or "" at the end of the input."""
        while self.index + offset >= len(self.chars):
            if self.is_ended:
                return ""
            yield
        return self.chars[self.index + offset]

    def peek_option(self, options: Iterable[str]) -> Resumable[str]:
        """Return the option at the current index, or "". Wait for input only while an option can still match."""
        offset = 0
        while options:
            char = yield from self.peek_char(offset)
            options = [option for option in options if option[offset] == char]
            offset += 1
            for option in options:
                if len(option) == offset:
                    return option
        return ""

    def consume_option(self, options: Iterable[str]) -> Resumable[str]:
        """Consume and return the option at the current index, or return ""."""
        match = yield from self.peek_option(options)
        self.index += len(match)
        return match

    def consume_chars(self, allowed: Container[str]) -> Resumable[str]:
        """Consume and return consecutive `allowed` characters."""
        start = self.index
        while (char := (yield from self.peek_char())) and char in allowed:
            self.index += 1
        return self.get_text_since(start)

    def skip_to(self, marker: str) -> Resumable[bool]:
        """Advance to the next `marker` and return True, or to the end of the input and return False."""
        while char := (yield from self.peek_char()):
            if char == marker[0] and (yield from self.peek_option([marker])):
                return True
            self.index += 1
        return False

    def consume_group(self, stops: Iterable[str]) -> Resumable[BracketGroup]:
        """Consume the bracketed text at the current index. Any of `stops` outside a string ends it early."""
        start = self.index
        separators, stack = [start], list[str]()
        while (
            (char := (yield from self.peek_char()))
            and len(stack) <= MAX_DEPTH
            and not (yield from self.peek_option(stops))
        ):
            self.index += 1
            if char in "([{":
                stack.append(char)
            elif char == "," and len(stack) == 1:
                separators.append(self.index - 1)
            elif OPENING_BRACKETS.get(char) in stack:
                while stack.pop() != OPENING_BRACKETS[char]:  # Also close any unclosed inner bracket.
                    pass
                if not stack:
                    items = ["".join(self.chars[a + 1 : b]).strip() for a, b in pairwise([*separators, self.index - 1])]
                    return BracketGroup(self.get_text_since(start), [item for item in items if item], is_closed=True)
            elif char in "\"'" and not self.chars[self.index - 2].isalnum():
                yield from self._skip_string(char)
        return BracketGroup(self.get_text_since(start), [], is_closed=False)

    def _skip_string(self, quote: str) -> Resumable[None]:
        while char := (yield from self.peek_char()):
            self.index += 1
            if char == "\\" and (yield from self.peek_char()):
                self.index += 1
            elif char == quote and not (quote == "'" and (yield from self.peek_char()).isalpha()):  # 'L'Aquila'
                return
