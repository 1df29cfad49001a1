"""Sentence splitting for streamed text, so that speech can start before the reply is complete."""

import re

MAX_SENTENCE_LENGTH = 300
# A terminator needs whitespace after it, because "3." may continue as "3.14".
# Initials, titles, list numbers and factorials do not end a sentence.
_SENTENCE_END = re.compile(
    r"""(?<!\b[A-Za-z]\.[A-Za-z])(?<!\b(?:Mr|Ms|Dr|St|Mt|vs))(?<!\bMrs)(?<!^\d)[.!?…](?<!\d!)["')\]]*\s|[\n。！？]"""
)


class SentenceSplitter:
    """Splits text into sentences of at most `MAX_SENTENCE_LENGTH` characters, independent of chunk boundaries."""

    def __init__(self) -> None:
        self._buffer = ""

    def add_text(self, chunk: str) -> list[str]:
        """Append `chunk` to the buffer, and return the sentences that it completes."""
        text, sentences = (self._buffer + chunk).lstrip(), []
        while (match := _SENTENCE_END.search(text[:MAX_SENTENCE_LENGTH])) or len(text) > MAX_SENTENCE_LENGTH:
            split_index = match.end() if match else text.rfind(" ", 0, MAX_SENTENCE_LENGTH) + 1 or MAX_SENTENCE_LENGTH
            sentences.append(text[:split_index].strip())
            text = text[split_index:].lstrip()
        self._buffer = text
        return [sentence for sentence in sentences if any(map(str.isalnum, sentence))]

    def flush_buffer(self) -> list[str]:
        """Return the remaining text as sentences, and clear the buffer."""
        return self.add_text("\n")
