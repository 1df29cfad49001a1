"""Write random numbers, quantities, durations and clock times as people say them."""

from random import Random

from training.toolsets import Parameter

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen".split()  # noqa: SIM905
_SMALL += ["seventeen", "eighteen", "nineteen"]
_TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
# Each group has the spellings of units that convert into each other.
_UNIT_GROUPS = [
    {"millisecond": "ms,milliseconds", "second": "seconds,secs,s,sec", "minute": "minutes,mins,min,minute"}
    | {"hour": "hours,hrs,h,hour", "day": "days"},
    {"celsius": "degrees,degrees,°C,C,celsius,degrees celsius,°", "fahrenheit": "degrees,°F,F,degrees fahrenheit"},
    {"millimeter": "mm,millimetres", "centimeter": "cm,centimeters", "meter": "m,metres,meters"}
    | {"kilometer": "km,kilometers", "inch": "inches,inch", "foot": "feet,ft", "mile": "miles"},
    {"milliliter": "ml,millilitres,mL", "liter": "litres,liters,l", "gallon": "gallons,pints,cups,fl oz"},
    {"milligram": "mg,milligrams", "gram": "g,grams", "kilogram": "kg,kilos,kilograms"}
    | {"pound": "lb,pounds,lbs", "ounce": "oz,ounces"},
    {"percent": "%,%,percent,per cent"},
    {"degree": "degrees,degrees,°,deg"},
    {"volt": "V,volts,mV"},
    {"ampere": "A,amps,mA"},
    {"watt": "W,watts,kW"},
    {"hertz": "Hz,hertz,kHz"},
    {"rpm": "rpm,revs"},
    {"kph": "km/h,kph,m/s", "mph": "mph,miles per hour,knots"},
    {"bar": "bar,kPa", "psi": "psi"},
    {"dollar": "dollars,euros,bucks,pounds"},
]
TIME_UNITS = tuple(_UNIT_GROUPS[0])


def sample_number(parameter: Parameter, random: Random) -> float:
    """Return a value in the parameter's range, with few significant digits."""
    value = random.uniform(parameter.minimum, parameter.maximum)
    if parameter.type == "float" and (parameter.maximum - parameter.minimum < 5 or random.random() < 0.3):
        return float(f"{value:.{random.choice([2, 3])}g}")
    is_year = 1000 < parameter.minimum < parameter.maximum < 2200
    return round(float(f"{value:.2g}")) if not is_year and random.random() < 0.6 else round(value)


def write_number(value: float, random: Random) -> str:
    """Return `value` in digits or, at times, in words."""
    if value < 0 and random.random() < 0.5:
        return f"{random.choice(['minus', 'negative'])} {write_number(-value, random)}"
    if value != int(value):
        return f"{value:g}".replace(".", random.choices([".", ",", " point "], [20, 1, 1])[0])
    if value >= 1000 and value % 1000 == 0 and random.random() < 0.2:
        return f"{write_number(value // 1000, random)} thousand"
    if 0 <= value < 1000 and random.random() < (0.3 if value <= 12 else 0.12):
        return _spell_integer(int(value), random)
    return f"{int(value):,}" if value >= 10_000 and random.random() < 0.4 else str(int(value))


def write_quantity(parameter: Parameter, random: Random) -> str:
    """Return a value of `parameter` with its own unit, with a convertible unit or with none."""
    number, unit = write_number(sample_number(parameter, random), random), parameter.unit
    if not unit or (unit not in TIME_UNITS and random.random() < 0.15):
        return number
    if unit in ("second", "minute", "hour") and random.random() < 0.3:
        return write_duration(random)
    if unit == "dollar" and number[0].isdigit() and random.random() < 0.5:
        return random.choice("$$£€") + number
    if unit == "percent" and random.random() < 0.06:
        return random.choice(["half", "a quarter", "three quarters", "a third"])
    group = next(group for group in _UNIT_GROUPS if unit in group)
    spelling = random.choice(group[random.choice(list(group)) if random.random() < 0.25 else unit].split(","))
    if random.random() < 0.05:
        number = random.choice(["half a", "one and a half", "a quarter of a", "2 and a half", "a couple of", "1/2"])
    is_joined = number[-1].isdigit() and (spelling[0] in "%°" or (len(spelling) <= 2 and random.random() < 0.4))
    return f"{number}{'' if is_joined else ' '}{spelling}"


def write_duration(random: Random) -> str:
    """Return a duration with one or two units."""
    small, large = write_number(random.randint(2, 9), random), write_number(random.randrange(5, 60, 5), random)
    return random.choice(
        [
            *(f"{large} minutes", f"{large} minutes", f"{large} seconds", f"{small} hours", f"{small} minutes"),
            *(f"{small} hours {large} minutes", f"{small} minutes and {large} seconds", f"an hour and {large} minutes"),
            *(
                f"{small} seconds",
                random.choice(
                    [
                        f"{random.randint(2, 90)}{random.choice(['s', ' sec', 'min', ' ms'])}",
                        "one second",
                        "one minute",
                        "1.5 seconds",
                        "half a second",
                        "a second",
                    ]
                ),
            ),
            random.choice(["half an hour", "an hour", "a minute", "an hour and a half", "a quarter of an hour"]),
            random.choice([f"{small} and a half minutes", f"{small} seconds", f"{large} min", "half a minute"]),
        ]
    )


def write_clock_time(random: Random) -> str:
    """Return a time of day."""
    hour, minute = random.randint(1, 12), random.randrange(5, 60, 5)
    half = random.choice([" am", " pm", "am", "pm", " p.m.", " in the morning", " in the evening", ""])
    spoken = write_number(hour, random)
    return random.choice(
        [
            *(f"{hour}{half}", f"{hour}{half}", f"{hour}:{minute:02}{half}", f"{random.randint(0, 23)}:{minute:02}"),
            f"{random.choice(['half past', 'quarter past', 'quarter to', 'ten past'])} {spoken}",
            random.choice(["noon", "midnight", f"{spoken} o'clock", f"{_SMALL[hour]} thirty", f"{_SMALL[hour]} pm"]),
        ]
    )


def _spell_integer(value: int, random: Random) -> str:
    if value < 20:
        return _SMALL[value]
    if value < 100:
        return _TENS[value // 10] + (random.choice(" -") + _SMALL[value % 10] if value % 10 else "")
    rest = random.choice([" ", " and "]) + _spell_integer(value % 100, random) if value % 100 else ""
    return f"{'a' if value < 200 and random.random() < 0.4 else _SMALL[value // 100]} hundred{rest}"
