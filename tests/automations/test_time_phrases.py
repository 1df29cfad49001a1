from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from hailo_lab.automations import Daily, parse_duration, parse_schedule
from hailo_lab.errors import InputError

ZONE = ZoneInfo("Europe/London")
NOW = datetime(2027, 1, 7, 14, 0, tzinfo=ZONE)  # A Thursday.


@pytest.mark.parametrize(
    ("phrase", "seconds"),
    [
        ("in three seconds", 3),
        ("After half an hour,", 1800),
        ("10 minutes from now", 600),
        ("in an hour and a half", 5400),
        ("in 1 hour, 20 minutes.", 4800),
        ("in a quarter of an hour", 900),
        ("five minutes later", 300),
        ("in two hours' time", 7200),
        ("in 90s", 90),
        ("in twenty-five minutes", 1500),
    ],
)
def test_delay_is_added_to_now(phrase, seconds):
    assert parse_schedule(NOW, delay=phrase).time.timestamp() == NOW.timestamp() + seconds


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("at 7 pm", "Thu 19:00"),
        ("At 7 p.m.,", "Thu 19:00"),
        ("at 19:30", "Thu 19:30"),
        ("tomorrow at 9", "Fri 09:00"),
        ("at noon", "Fri 12:00"),
        ("on Friday at 6:15 am", "Fri 06:15"),
        ("tonight at 8", "Thu 20:00"),
        ("tomorrow morning at 7", "Fri 07:00"),
        ("at half past six", "Thu 18:30"),
        ("at quarter to 8", "Thu 19:45"),
        ("at a quarter to one", "Fri 00:45"),
        ("at 07:30", "Fri 07:30"),
        ("tonight at midnight", "Fri 00:00"),
        ("at midnight", "Fri 00:00"),
        ("tonight at 1", "Fri 01:00"),
        ("at seven thirty in the morning", "Fri 07:30"),
        ("this Saturday at 10", "Sat 10:00"),
        ("at six o'clock this evening", "Thu 18:00"),
        ("today at 3", "Thu 15:00"),
        ("at 7am tomorrow", "Fri 07:00"),
        ("the day after tomorrow at 12", "Sat 12:00"),
        ("at 12 am", "Fri 00:00"),
        ("at 12 noon", "Fri 12:00"),
        ("at seven oh five pm", "Thu 19:05"),
    ],
)
def test_clock_time_is_its_next_occurrence(phrase, expected):
    time = parse_schedule(NOW, clock=phrase).time
    assert f"{time:%a %H:%M}" == expected
    assert 0 < (time - NOW).total_seconds() < 7 * 86_400


@pytest.mark.parametrize(
    ("phrase", "seconds"),
    [
        ("every 10 minutes", 600),
        ("hourly", 3600),
        ("every other hour", 7200),
        ("every half hour", 1800),
        ("once a minute", 60),
        ("twice an hour", 1800),
        ("three times per day", 28_800),
        ("Every second,", 1),
        ("once every 5 minutes", 300),
        ("each hour", 3600),
        ("every half an hour", 1800),
        ("every quarter of an hour", 900),
        ("daily", 86_400),
    ],
)
def test_interval_is_computed(phrase, seconds):
    assert parse_schedule(NOW, interval=phrase).seconds == seconds


@pytest.mark.parametrize(
    ("interval", "clock", "expected"),
    [
        ("every day", "at 7", "Every day at 07:00"),
        ("every evening", "at 6", "Every day at 18:00"),
        ("daily at noon", "", "Every day at 12:00"),
        ("every weekday", "at 6:30 pm", "Every Monday, Tuesday, Wednesday, Thursday and Friday at 18:30"),
        ("on Mondays and Thursdays", "at 9", "Every Monday and Thursday at 09:00"),
        ("", "on Sundays at 8", "Every Sunday at 08:00"),
        ("weekly", "on Monday at 7", "Every Monday at 07:00"),
        ("every Friday night", "at 1", "Every Saturday at 01:00"),
    ],
)
def test_interval_with_a_clock_time_is_daily_or_weekly(interval, clock, expected):
    assert parse_schedule(NOW, interval=interval, clock=clock).describe() == expected


@pytest.mark.parametrize(
    "phrases",
    [
        *(
            {"delay": text}
            for text in (
                "later",
                "in a few minutes",
                "in 0 seconds",
                "in -5 seconds",
                "tomorrow",
                "in 5",
                "in 5 or 6 minutes",
                "in a couple of hours",
                "in 1e999 seconds",
                "in a month",
                "in minutes",
                "5 minutes before sunset",
                "?",
            )
        ),
        *(
            {"clock": text}
            for text in (
                "tomorrow",
                "at sunset",
                "on 3 March",
                "on 3 March at 7",
                "between 7 and 9",
                "7 to 9",
                "today at 9 am",
                "at 25:00",
                "at 13 am",
                "at 7 UTC",
                "at 7 and 9",
                "at 7.5",
                "on the 3 at 10",
                "on the 15",
                "at 7 and 30",
                "on Thursday at 6 am",
                "next Friday at 7",
                "tomorrow at 3",
                "on Friday at midnight",
                "tomorrow morning at 7 pm",
                "until 7 pm",
                "on Monday and Friday at 7",
            )
        ),
        *(
            {"interval": text}
            for text in (
                "every 0.001 seconds",
                "every morning",
                "every Monday",
                "every few minutes",
                "often",
                "0 times a day",
                "every hour until 9",
            )
        ),
        *(
            {"interval": text, "clock": "at 7"}
            for text in (
                "every hour",
                "every other day",
                "every 2 days",
                "every week",
                "twice a day",
                "every day except Monday",
            )
        ),
        {"delay": "in 5 minutes", "clock": "at 7"},
    ],
    ids=str,
)
def test_inexact_phrases_are_refused(phrases):
    with pytest.raises(InputError):
        parse_schedule(NOW, **phrases)


def test_delay_combines_with_a_clock_time_or_an_interval():
    assert parse_schedule(NOW, delay="in two days", clock="at 7 pm").time == NOW.replace(day=9, hour=19)
    assert parse_schedule(NOW, delay="in 5 minutes", interval="hourly").start == NOW.replace(minute=5)
    assert parse_schedule(NOW) is None


def test_duration_must_be_exact():
    phrases = ("for four seconds", "for the next 2 hours.", "for the next hour", "for 250 ms")
    assert [parse_duration(phrase) for phrase in phrases] == [4, 7200, 3600, 0.25]
    for phrase in ("for a while", "for hours", "for 0 seconds", "for a night", "for 5 litres", ""):
        with pytest.raises(InputError):
            parse_duration(phrase)


def test_daylight_saving_changes_are_respected():
    spring = datetime(2027, 3, 27, 23, 0, tzinfo=ZONE)
    assert parse_schedule(spring, delay="in 3 hours").time.hour == 3
    assert parse_schedule(spring, clock="at 7 am").time.timestamp() - spring.timestamp() == 7 * 3600
    with pytest.raises(InputError, match="clocks go forward"):
        parse_schedule(spring, clock="at 1:30 am")
    daily = Daily(hour=1, minute=30)
    assert daily.compute_next_time(spring).day == 28
    first_time = daily.compute_next_time(datetime(2027, 10, 30, 23, 0, tzinfo=ZONE))
    assert (first_time.day, daily.compute_next_time(first_time).day) == (31, 1)
