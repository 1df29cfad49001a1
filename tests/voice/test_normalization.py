import pytest

from hailo_lab.voice import SentenceSplitter
from hailo_lab.voice.normalization import normalize_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2**10 = 1024", "2 to the power of 10 = 1024"),
        ("2 ^ 10 is **1024**.", "2 to the power of 10 is 1024 ."),
        ("2**-1 = 0.5", "2 to the power of minus 1 = 0.5"),
        ("3 - 5 = -2", "3 minus 5 = minus 2"),
        ("-(12-4)*pi/2 = -12.6", "minus (12 minus 4) times pi divided by 2 = minus 12.6"),
        ("17 % 5 = 2", "17 modulo 5 = 2"),
        ("15% * 240 = 36", "15% times 240 = 36"),
        ("5! = 120", "5 factorial = 120"),
        ("1/100000 = 1e-05", "1 divided by 100000 = 1 times 10 to the power of minus 05"),
        ("So -3 < -2 and 5*3 > 2²", "So minus 3 is less than minus 2 and 5 times 3 is greater than 2 squared"),
        ("The servo is at -45°.", "The servo is at minus 45°."),
        ("- 5-10 km/h on 2024-05-01, #1e90ff at 40%", "5-10 km/h on 2024-05-01, #1e90ff at 40%"),
        ("See https://example.org/a-1?b=2 for a well-known and/or", "See for a well-known and/or"),
    ],
)
def test_operators_are_spelled_out_only_in_arithmetic(text, expected):
    assert list(map(normalize_text, SentenceSplitter().add_text(text + "\n"))) == [expected]
