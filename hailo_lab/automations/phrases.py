"""Compute a schedule or a duration from the time phrases of a request. Every word must be accounted for."""

import re
from datetime import datetime, time, timedelta

from hailo_lab.automations.definition import (
    MAX_SECONDS,
    MIN_DURATION,
    MIN_INTERVAL,
    WEEKDAYS,
    Daily,
    Interval,
    Once,
    add_seconds,
    format_time,
)
from hailo_lab.calls.quantities import find_quantities, parse_clock_candidates
from hailo_lab.calls.units import DIMENSIONS, convert_unit
from hailo_lab.errors import InputError

_DAY_MINUTES = 1_440
# The first and last hour of each period. The night continues into the next day.
_PERIODS = {"morning": (0, 11), "afternoon": (12, 18), "evening": (16, 24), "night": (17, 28)}
_DAY_OFFSETS = {"today": 0, "this": 0, "tomorrow": 1, "day after tomorrow": 2}
_DAY_GROUPS = {"weekday": range(5), "weekend": range(5, 7)} | {day: range(i, i + 1) for i, day in enumerate(WEEKDAYS)}
_ADVERBS = {"hourly": "every hour", "half hourly": "every half hour", "daily": "every day", "weekly": "every week"}
_ADVERBS |= {"nightly": "every night", "everyday": "every day", "tonight": "this night", "each": "every"}
_DELAY_WORDS = re.compile(
    r"^(in|after|with|wait( for)?) (another |a (delay|wait) of |an? (?=\d))?"
    r"|('s?)? (from now|later|time|delay|wait|pause)$"
)
# `find_quantities` gives these a value, but they are not exact lengths of time.
_INEXACT_WORDS = re.compile(r"\b(couple|pair|today|tomorrow|tmrw|nights?|next)\b")


def parse_duration(text: str) -> float:
    """Return the seconds in a phrase such as "for the next 2 hours". Raise InputError unless it is exact."""
    return _parse_seconds(
        re.sub(r"^((just |only )?for )?(the next |another |just |only )?", "", _normalize(text).removesuffix(" only")),
        text,
        MIN_DURATION,
    )


def parse_schedule(
    now: datetime, *, delay: str = "", clock: str = "", interval: str = ""
) -> Once | Interval | Daily | None:
    """Return the schedule that the phrases state, or None if all are empty. Raise InputError unless it is exact.

    Args:
        now: The current time, in the local time zone.
        delay: Such as "in three seconds".
        clock: Such as "tomorrow at 9".
        interval: Such as "every 10 minutes", or "every weekday" with a `clock`.
    """
    seconds = None
    if delay.strip():
        length = _DELAY_WORDS.sub("", _normalize(delay))
        seconds = _parse_seconds(length, delay, MIN_DURATION)
        if length == _normalize(delay):
            raise InputError(f'"{delay.strip()}" can be a delay or a duration. Put "in" or "for" before it.')
    source = " ".join(filter(None, map(str.strip, (delay, interval, clock))))
    if clock.strip() or re.search(r"\bat\b(?!.*intervals)", _normalize(interval)):
        if seconds and not re.search(r"(day|week)s?$", length):
            raise InputError(f'"{source}" gives both a delay and a time of day. Give one of them.')
        return _parse_calendar(now, _normalize(interval), _normalize(clock), (seconds or 0) / 86_400, source)
    start = add_seconds(now, seconds) if seconds else None
    if interval.strip():
        return Interval(seconds=_parse_interval(interval), start=start)
    return Once(time=start) if start else None


def _normalize(phrase: str) -> str:
    text = re.sub(r"[,;](?!\d)|(?<=[a-z])-(?=hourly)|\b(exactly|precisely|sharp)\b", " ", phrase.lower())
    text = " ".join(text.replace("’", "'").lstrip(' "“(').rstrip(' .!?:"”)…').split())
    return re.sub(rf"\b({'|'.join(_ADVERBS)})\b", lambda match: _ADVERBS[match[1]], text)


def _parse_seconds(text: str, source: str, minimum: float, divisor: float = 1) -> float:
    if re.match(r"(second|sec|minute|min|hour|day|week)\b", text):
        text = f"1 {text}"
    quantity = next((each for each in find_quantities(text) if (each.start, each.end) == (0, len(text))), None)
    is_time = quantity and DIMENSIONS.get(quantity.unit) == "time" and quantity.unit not in ("month", "year")
    if not quantity or not is_time or _INEXACT_WORDS.search(text):
        raise InputError(
            f'"{source.strip()}" is not an exact length of time. Give a number and a unit, such as "5 minutes".'
        )
    seconds = round(convert_unit(quantity.value, quantity.unit, "second") / divisor, 6)
    if not minimum <= seconds <= MAX_SECONDS:
        raise InputError(f'"{source.strip()}" is out of range. Give a time from {minimum:g} seconds to 366 days.')
    return seconds


def _parse_interval(source: str) -> float:
    text = _normalize(source)
    if re.search(rf"\b({'|'.join([*_PERIODS, *_DAY_GROUPS])})s?\b", text):
        raise InputError(f'"{source.strip()}" has no time of day. Add one, such as "at 7 am".')
    count = 1.0
    frequency = re.fullmatch(r"(.+?) (?:an?|per|every) (.+)", text)
    quantities = find_quantities(frequency[1]) if frequency else ()
    if frequency and quantities and quantities[0].unit == "times" and quantities[0].value > 0:
        if (quantities[0].start, quantities[0].end) == (0, len(frequency[1])):
            count, text = quantities[0].value, frequency[2]
    elif text.startswith("every other "):
        count, text = 0.5, text.removeprefix("every other ")
    elif match := re.fullmatch(r"every (.+)|(?:at |in )?(?:intervals of (.+)|(.+) intervals)", text):
        text = match[1] or match[2] or match[3]
    else:
        raise InputError(f'"{source.strip()}" is not an interval. Give one such as "every 5 minutes".')
    return _parse_seconds(text, source, MIN_INTERVAL, count)


def _parse_calendar(now: datetime, interval: str, clock: str, delay_days: float, source: str) -> Once | Daily:
    text = re.sub(r"\bthis (?=\w+day\b)", "", f"{interval} {clock}")

    def extract_words(pattern: str) -> list[str]:
        """Return the words that match `pattern`. Replace each with "|", so that "7 and 30" cannot become 7:30."""
        nonlocal text
        words = re.findall(rf"\b(?:{pattern})\b", text)
        text = re.sub(rf"\b(?:{pattern})\b", "|", text)
        return words

    day_names = extract_words(rf"(?:{'|'.join(_DAY_GROUPS)})s?")
    weekdays = sorted({index for name in day_names for index in _DAY_GROUPS[name.removesuffix("s")]})
    offsets = {_DAY_OFFSETS[word] for word in extract_words("|".join(_DAY_OFFSETS))}
    periods = extract_words(rf"(?:{'|'.join(_PERIODS)})s?")
    repeats = extract_words(r"(?:every|once (?:a|per)) (?:day|week)|every")
    extract_words(r"at|on|and|(?:in )?the(?= \|)|a(?= quarter)|(?:12|twelve)(?= noon| midday| midnight)")
    is_repeating = bool(interval or repeats) or any(word.endswith("s") for word in day_names + periods)
    if not is_repeating:
        offsets |= {(index - now.weekday()) % 7 for index in weekdays}
    offsets |= {int(delay_days)} if delay_days else set()

    candidates = parse_clock_candidates(text.strip("| "))
    for period in periods:
        first_hour, last_hour = _PERIODS[period.removesuffix("s")]
        candidates = [
            m for each in candidates for m in (each, each + _DAY_MINUTES) if first_hour <= m // 60 <= last_hour
        ]
    has_days = weekdays or (periods and not any("week" in word for word in repeats)) or any("day" in w for w in repeats)
    if not candidates or len(offsets) > 1 or delay_days % 1 or (is_repeating and (offsets or not has_days)):
        raise InputError(
            f'"{source}" is not one exact time. Give one such as "tomorrow at 7 pm" or "every Monday at 9:30".'
        )
    if candidates == [0] and not periods and offsets == {0} and not weekdays:
        candidates = [_DAY_MINUTES]
    elif "midnight" in text and not periods and (weekdays or offsets):
        raise InputError(f'"{source}" can mean the start or the end of that day. Say "00:00" or "23:59".')
    if len(candidates) > 1 and (is_repeating or offsets - {0} or weekdays):
        if 60 <= candidates[0] < 5 * 60:
            raise InputError(f'"{source}" can mean two times. Add "am" or "pm".')
        candidates = candidates[:1]
    if not is_repeating:
        is_same_night = offsets == {0} and not weekdays and candidates[0] >= _DAY_MINUTES and now.hour < 5
        days = [-1, 0] if is_same_night else list(offsets) or [-1, 0, 1]
        return _find_occurrence(now, [day * _DAY_MINUTES + each for day in days for each in candidates], source)
    day_shift, minutes = divmod(candidates[0], _DAY_MINUTES)
    indexes = sorted((index + day_shift) % 7 for index in weekdays or range(7))
    return Daily(hour=minutes // 60, minute=minutes % 60, weekdays=tuple(WEEKDAYS[index] for index in indexes))


def _find_occurrence(now: datetime, candidates: list[int], source: str) -> Once:
    """Return the first future time among `candidates`, which are wall-clock minutes after today's midnight."""
    midnight = datetime.combine(now.date(), time(), now.tzinfo)
    times = [(midnight + timedelta(minutes=each)).replace(fold=fold) for each in sorted(candidates) for fold in (0, 1)]
    next_time = next((each for each in times if each.timestamp() > now.timestamp()), None)
    if next_time is None:
        raise InputError(f"{format_time(times[-1])} has already passed. Give a later time.")
    if add_seconds(next_time, 0).time() != next_time.time():
        raise InputError(f'"{source}" does not exist on that day, because the clocks go forward. Give another time.')
    return Once(time=next_time)
