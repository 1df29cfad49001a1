"""Parse the numbers, quantities and clock times in English text."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from text_to_num import alpha2digit

from hailo_lab.calls.units import DIMENSIONS, UNIT_PATTERN, convert_unit, get_unit

_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1e3, "grand": 1e3, "million": 1e6, "billion": 1e9}
_FRACTIONS = {"half": 1 / 2, "halves": 1 / 2, "third": 1 / 3, "quarter": 1 / 4, "tenth": 1 / 10}
_IDIOMS: dict[str, tuple[float, str]] = {
    **{"once": (1, "times"), "twice": (2, "times"), "thrice": (3, "times"), "double": (2, ""), "triple": (3, "")},
    **{"today": (0, "day"), "tonight": (0, "day"), "tomorrow": (1, "day"), "tmrw": (1, "day")},
    **{"day after tomorrow": (2, "day"), "next week": (7, "day"), "a fortnight": (14, "day")},
}
_SYMBOLS = {"½": 1 / 2, "¼": 1 / 4, "¾": 3 / 4, "⅓": 1 / 3}
_NUMBER_WORD = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|billion"
    r"|first|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth)\b"
)
_DIGITS = (
    r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?"  # 12,500
    r"|(?<!\d,)\d+,\d{1,2}(?!\d|,\d)"  # 21,5 has a decimal comma, but 1,2,3 is a list.
    r"|\d+ point \d+|(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
)
_FRACTION = rf"(?:(?:(?:an?|one|two|three|[123])[ -])(?:{'|'.join(_FRACTIONS)})s?\b|half(?:way)?\b|quarter\b)"
_WRITTEN_FRACTION = rf"(?:\d{{1,2}}/[1-9]\d?(?![\d/])|[{''.join(_SYMBOLS)}])"
_QUANTITY = re.compile(
    rf"""(?x)
    \b(?P<idiom>{"|".join(map(re.escape, _IDIOMS))})\b |
    (?P<sign>(?<![\w%°)])[-−](?=[\d.])|\b(?:minus|negative)\ )?
    (?:
        (?<![\d./])(?P<only_fraction>{_WRITTEN_FRACTION}|\b(?-x:{_FRACTION}))(?:(?:\ of)?\ an?\b)?
      | (?: (?:(?<![\w\#])|(?<=\#)(?=\d{{1,5}}\b)|(?<=\d[hm])|(?<=\dx)|(?<=\b[a-z])(?=\d+\b))
            (?P<digits>(?-x:{_DIGITS}))(?:\ ?(?P<scale>{"|".join(_SCALES)})\b)?
          | \b(?P<couple>(?:a\ )?(?:couple|pair)(?:\ of)?\b)
          | \b(?P<words>(?:an?\ (?=hundred|thousand|million|billion))?{_NUMBER_WORD}
                (?:(?:[ -]|(?:(?<=hundred)|(?<=thousand))\ and\ |\ point\ ){_NUMBER_WORD})*)
          | \b(?P<article>an?)(?=\ dozen|\ (?-x:{UNIT_PATTERN})) )
        (?P<fraction>\ and\ (?-x:{_FRACTION})|\ ?(?-x:{_WRITTEN_FRACTION}))?
    )
    (?P<dozen>\ dozen\b)?
    (?:(?:\ more|\ extra)?[ -]?(?P<unit>(?-x:{UNIT_PATTERN}))(?P<late_fraction>\ and\ a\ (?:half|quarter)\b)?)?
    (?P<below_zero>\ below\ zero\b)?
    """,
    re.I,
)
_CLOCK_TIME = re.compile(
    r"(?:(?P<offset>half|quarter|\d+)(?: minutes)? (?P<direction>past|after|to) )?"
    r"(?:(?P<named>noon|midday|midnight)|(?P<hour>\d{1,2})(?:(?P<separator>[:. ]|h)(?:oh )?(?P<minute>\d{1,2}))?)(?!\d)"
    r"(?P<suffix> ?o'?clock)?"
    r"(?: ?(?:(?P<am>a\.?m\b|(?:in the|this|tomorrow) morning)"
    r"|(?P<pm>p\.?m\b|(?:in the|this) (?:afternoon|evening)|tonight|at night)))?",
    re.I,
)


@dataclass(frozen=True)
class Quantity:
    """A number at `text[start:end]`.

    Attributes:
        is_fraction: It is a part of a whole with no unit, such as "half".
        is_compound: It is the sum of parts, such as "1 hour 20 minutes".
    """

    start: int
    end: int
    value: float
    unit: str = ""
    is_fraction: bool = False
    is_compound: bool = False


@lru_cache(maxsize=64)
def find_quantities(text: str) -> tuple[Quantity, ...]:
    """Return each quantity in `text`. The parts of "1 hour 20 minutes" make one quantity."""
    quantities: list[Quantity] = []
    for match in _QUANTITY.finditer(text):
        quantity = _parse_quantity(match)
        if quantity and quantities and (total := _add_parts(quantities[-1], quantity, text)):
            quantities[-1] = total
        elif quantity:
            quantities.append(quantity)
    return tuple(quantities)


def parse_clock_time(text: str, is_expected: bool = False) -> tuple[int, int] | None:
    """Return the hour (0 to 23) and minute at the start of `text`. A bare "7" or "7 30" counts if `is_expected`."""
    match = _CLOCK_TIME.match(alpha2digit(text, "en", 0))
    if not match:
        return None
    is_explicit = match["separator"] == ":" or any(match[key] for key in ("offset", "named", "suffix", "am", "pm"))
    hour = int(match["hour"]) if match["hour"] else 0 if match["named"].lower() == "midnight" else 12
    if hour > 24 or int(match["minute"] or 0) > 59 or not (is_explicit or is_expected):
        return None
    if (match["am"] or match["pm"]) and hour <= 12:
        hour = hour % 12 + (12 if match["pm"] else 0)
    offset = {"half": 30, "quarter": 15}.get((match["offset"] or "").lower()) or int(match["offset"] or 0)
    minutes = hour * 60 + int(match["minute"] or 0) + (-offset if match["direction"] == "to" else offset)
    return divmod(minutes % (24 * 60), 60)


def parse_clock_candidates(text: str) -> list[int]:
    """Return each time, in minutes after midnight, that the whole of `text` can mean.

    "7:30" has two candidates, "07:30" and "7:30 pm" have one, and "7 or 8" has none.
    """
    match = _CLOCK_TIME.fullmatch(alpha2digit(text, "en", 0))
    clock_time = parse_clock_time(text, is_expected=True)
    if not match or not clock_time:
        return []
    hour, offset = int(match["hour"] or 0), match["offset"] or ""
    is_invalid = hour > (12 if match["am"] else 23) or (match["pm"] and not hour)
    is_decimal = len(match["minute"] or "00") < 2 and "oh " not in match[0]  # "7.5", but not "seven oh five"
    is_range = offset.isdigit() and (int(offset) > 59 or (int(offset) % 5 and "minutes" not in text))  # "7 to 9"
    if is_invalid or is_decimal or is_range:
        return []
    minutes = clock_time[0] * 60 + clock_time[1]
    is_ambiguous = 1 <= hour <= 12 and not (match["am"] or match["pm"] or match["hour"].startswith("0"))
    return [minutes, (minutes + 720) % 1440] if is_ambiguous else [minutes]


def _parse_quantity(match: re.Match[str]) -> Quantity | None:
    if match["idiom"]:
        return Quantity(*match.span(), *_IDIOMS[match["idiom"].lower()])
    if match["digits"]:
        digits = re.sub(r",(?=\d{3})", "", match["digits"].lower()).replace(",", ".").replace(" point ", ".")
        value = float(digits) * _SCALES.get((match["scale"] or "").lower(), 1)
    elif match["words"]:
        digits = alpha2digit(re.sub(r"(?i)^an? ", "one ", match["words"]), "en", 0)
        if not (number := re.fullmatch(r"([\d.]+)(?:st|nd|rd|th)?", digits)):
            return None
        value = float(number[1])
    else:
        value = 2 if match["couple"] else 1 if match["article"] else 0
    value += sum(_parse_fraction(match[key]) for key in ("only_fraction", "fraction", "late_fraction") if match[key])
    value *= 12 if match["dozen"] else 1
    unit = get_unit(match["unit"]) if match["unit"] else ""
    sign = -1 if match["sign"] or match["below_zero"] else 1
    return Quantity(*match.span(), sign * value, unit, bool(match["only_fraction"]) and not (unit or match["dozen"]))


def _parse_fraction(text: str) -> float:
    text = text.lower().strip().removeprefix("and ")
    if "/" in text:
        numerator, denominator = text.split("/")
        return int(numerator) / int(denominator)
    *count, name = re.split("[ -]", text)
    multiplier = {"two": 2, "2": 2, "three": 3, "3": 3}.get("".join(count), 1)
    return _SYMBOLS.get(text) or multiplier * next(part for key, part in _FRACTIONS.items() if name.startswith(key))


def _add_parts(first: Quantity, second: Quantity, text: str) -> Quantity | None:
    """Return the sum of adjacent quantities whose units descend, as in "5 feet 3 inches", or None."""
    dimension = DIMENSIONS.get(first.unit)
    if dimension not in ("time", "length", "mass") or dimension != DIMENSIONS.get(second.unit):
        return None
    units = list(DIMENSIONS)
    if text[first.end : second.start].strip(" ,") not in ("", "and") or units.index(second.unit) >= units.index(
        first.unit
    ):
        return None
    total = convert_unit(first.value, first.unit, second.unit) + second.value
    return replace(second, start=first.start, value=round(total, 9), is_compound=True)
