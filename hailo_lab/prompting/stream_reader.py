"""Parse a streamed output that continues a prefilled opening."""

from hailo_lab.prompting.call_syntax import Schemas
from hailo_lab.prompting.parser import ParsedOutput, StreamParser, parse


class OutputReader:
    """A streaming parser that also removes the call format's `text_prefix`. `output` is the raw text so far."""

    def __init__(self, schemas: Schemas, text_prefix: str, opening: str) -> None:
        self._schemas, self._text_prefix, self._opening = schemas, text_prefix, opening
        self._parser = StreamParser(schemas)
        self._fed_length = 0
        self.output = opening

    def add_text(self, chunk: str) -> str:
        """Append `chunk` to the output, and return the new text to display."""
        self.output += chunk
        text = self.output.lstrip()
        if self._text_prefix.startswith(text):
            return ""
        new_text = text.removeprefix(self._text_prefix)[self._fed_length :]
        self._fed_length += len(new_text)
        return self._parser.add_text(new_text)

    def finish_parsing(self, finish: str) -> tuple[str, ParsedOutput]:
        """End the output, and return the remaining text to display and the parse result."""
        rest, parsed = self._parser.finish_parsing(finish)
        if self._opening and parsed.broken:
            # Some servers start a new answer and do not continue the opening.
            without_opening = parse(self.output.removeprefix(self._opening), self._schemas, finish)
            if without_opening.calls and not without_opening.broken:
                return "", without_opening
        return rest, parsed

    def is_call_complete(self, output: str) -> bool:
        """Return whether `output` contains a complete call, so that generation can stop."""
        if not output.rstrip().endswith((")", "]", "}", ">")):
            return False
        parsed = parse(output, self._schemas, "length")
        return bool(parsed.calls) and not parsed.broken
