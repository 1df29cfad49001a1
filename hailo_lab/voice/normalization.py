"""Text normalization for speech. Piper's phonemizer skips or mispronounces most arithmetic operators."""

import re

# Markdown syntax, control characters, and square brackets, whose content Piper parses as phonemes.
_MARKUP = re.compile(r"\*\*|^#+ |[`_\[\]\x00-\x1f\ud800-\udfff]")
_URL = re.compile(r"https?://\S*[\w/]")
_OPERATORS = {
    r"(?<=\d)e(?:\+|(?=-))(?=-?\d)": "times 10 to the power of",
    r"(?<=[\w)])(?:\*\*(?=-?[\d(])| \*\* | ?\^ ?)": "to the power of",
    r"(?<=[\d)]) ?\* ?(?=-?[\d(])": "times",
    r"(?<![\w)%°-])-(?=\.?\d)": "minus",
    r"(?<=\d)²": "squared",
    r"(?<=\d)³": "cubed",
    r"(?<=\d) ?<(?= *(?:\d|minus))": "is less than",
    r"(?<=\d) ?>(?= *(?:\d|minus))": "is greater than",
}
# These apply only to a sentence with "=". Elsewhere the symbols mean a range, a date, a unit or an exclamation.
_EQUATION_OPERATORS = {
    r"(?<=[\d)])!(?= ?[-+*/=)a-z])": "factorial",
    r"(?<=\d) ?% ?(?=[\d(])": "modulo",
    r"(?<=[\w)])\*\*(?=\w)": "to the power of",
    r"(?<=[\w)%°]) ?\* ?(?=[\w(])": "times",
    r"(?<=[\w)%°]) ?/+ ?": "divided by",
    r"(?<![A-Za-z])-(?=.*=)|-(?= ?[\d(])": "minus",
    r"\bsqrt\b": "the square root of",
}


def normalize_text(sentence: str) -> str:
    """Spell out the arithmetic operators in `sentence`, and remove URLs and markup."""
    sentence = re.sub(r"^[*-] ", "", _URL.sub(" ", sentence))
    for pattern, words in (_OPERATORS | _EQUATION_OPERATORS if "=" in sentence else _OPERATORS).items():
        sentence = re.sub(pattern, f" {words} ", sentence)
    return " ".join(_MARKUP.sub(" ", sentence).split())
