import math
import random
import re
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hailo_lab.errors import InputError
from hailo_lab.events import Call
from hailo_lab.prompting.results import write_for_user
from hailo_lab.registry import Registry
from hailo_lab.tools.calculator import MAX_EXPRESSION_LENGTH, calculate

deterministic_settings = settings(derandomize=True, deadline=None, database=None, max_examples=300)

EXPECTED_VALUES = {
    "5 * 3": 15,
    "314 / 3": 104.666666666667,
    "2 + 3 * 4 - 6 / 2": 11,
    "[2 + 3] * (4 - 1)": 15,
    "0.1 + 0.2": 0.3,
    "1/3 * 3 - 1": 0,
    "floor(1/3 * 3)": 1,
    "007 + .5": 7.5,
    "1.5e3 + 2E-1": 1500.2,
    " 6 +\t7 = ?\n": 13,
    "6*7=42": 42,
    "2^10": 1024,
    "2 ** 3 ** 2": 512,
    "-2^2": -4,
    "2^-2": 0.25,
    "0^0": 1,
    "2^100": 2**100,
    "5² + 10⁻¹": 25.1,
    "4 squared plus 2 cubed": 24,
    "2 to the power of 5": 32,
    "2 to the 8th power": 256,
    "6 x 9": 54,
    "6X9": 54,
    "6 x -9": -54,
    "6 × 9 ÷ 2 − 7": 20,
    "6 times 9 divided by 2 minus 7": 20,
    "2(3 + 4)": 14,
    "(1 + 2)(3 + 4)": 21,
    "2pi": 6.28318530717959,
    "π * 2^2": 12.5663706143592,
    "15% of 80": 12,
    "15% * 80": 12,
    "15% 80": 12,
    "80 * 15%": 12,
    "15 percent of 80": 12,
    "80 + 15%": 92,
    "80 - 15%": 68,
    "80 + 15% of 40": 86,
    "25% off $80": 60,
    "10% + 5% + 5%": 0.2,
    "1000 * (1 + 5%)^2": 1102.5,
    "17 % 5": 2,
    "17%5": 2,
    "-17 mod 5": 3,
    "17 % -5": -3,
    "17 modulo 5": 2,
    "2^100 mod 7": 2,
    "17 // 5": 3,
    "5!": 120,
    "5 factorial": 120,
    "factorial(25)": math.factorial(25),
    "10! / (3! * 7!)": 120,
    "√81": 9,
    "√(9 + 16) + 1": 6,
    "3√4": 6,
    "sqrt 9 + 16": 19,
    "sqrt(9)^2": 9,
    "sqrt(2)^2": 2,
    "Math.sqrt(144)": 12,
    "the square root of 4 million": 2000,
    "cbrt(-27)": -3,
    "∛64": 4,
    "27^(1/3)": 3,
    "$1,250.50 + $49.50": 1300,
    "1,000,000 / 1,000": 1000,
    "sqrt(10,000)": 100,
    "pow(2,100)": 2**100,
    "max(100,200,300)": 300,
    "max(1,000, 2,000)": 2000,
    "max(1,500, 2,500)": 2500,
    "max(1,000, 300)": 1000,
    "max(100,200,-5)": 200,
    "max(sqrt(1,600), 3) + 1,500": 1540,
    "15% of (200)": 30,
    "17 % (2 + 3)": 2,
    "min(3, -1, 2)": -1,
    "round(2.5)": 3,
    "round(-1250, -2)": -1300,
    "asin(1) / pi * 180": 90,
    "round(2/3, 2)": 0.67,
    "ceil(2.1) + abs(-4)": 7,
    "log(1000) + ln(e) + log2(8) + log10(100) + log(81, 3)": 13,
    "exp(0)": 1,
    "sin(30°) + cos(60 degrees)": 1,
    "sin(pi)": 0,
    "0xFF - 0b101 + 0o10": 258,
    "10x20 + 0.0x3": 200,
    "3/4 million + 1": 750001,
    "6 million / 2 thousand": 3000,
    "50,000 / 2 million": 0.025,
    "50% off 10% off 200": 90,
    "3 * 10% off 50": 135,
    "1/3 off 90": 60,
    "5 off 20": 15,
    "90 / 25% of 120": 3,
    "3/4 of 2/3 of 80": 40,
    "200 + -10%": 180,
    "200 + 50% of 10%": 210,
    "the sine of 30 degrees": 0.5,
    "cosine of 60°": 0.5,
    "tan 45 deg + 1": 2,
    "sin(90° / 3)": 0.5,
    "sin(radians(30))": 0.5,
    "sin(pi / 6)": 0.5,
    "sin(1e22 rad)": -0.852200849767189,
    "cos(1e-9) - 1": -5e-19,
    "acos(0.5) in degrees": "60 degrees",
    "degrees(atan(1))": "45 degrees",
    "arcsin(1) degrees": "90 degrees",
    "acos(0)": "1.5707963267949 radians (90 degrees)",
    "40° + 15°": "55 degrees",
    "math.log(e^3) + math.log(8, 2)": 6,
    "98765432109.75 + 0.02": 98765432109.77,
    "9876543210987654.32 + 0.01": "9876543210987654.33",
    "10^17 / 3": "33333333333333333.33",
    "2 + 10^-20": "2.00000000000000000001",
    "1e300 + 1e-300 - 1e300": 1e-300,
    "(1e100 / 3 * 3 - 1e100) * 1e300": 0,
    "(" * 499 + "1" + ")" * 499: 1,
    "-" * 998 + "1": 1,
}

EXPECTED_ERRORS = {
    "": "ends too soon",
    "2 +": "ends too soon",
    "(2 + 3": "ends too soon",
    "3,5 + 1": "',5 \\+ 1' is unexpected",
    "max(100,200, 300)": "100,200 may be one number or several",
    "min(sqrt(4), 250,100)": "250,100 may be",
    "15%(200)": "share or a remainder",
    "1 1/2": "unexpected",
    "2x - 3": "unexpected",
    "six / 2": "'six' is not a number",
    "log 2^10": "log cannot take 0|unexpected",
    "2x + 3 = 7": "unexpected",
    "3^3=64": "is 27, not 64",
    "5!!": "unexpected",
    "sqr(4)": "'sqr' is not a number or a function.*sqrt",
    "pow(2)": "pow cannot take 1",
    "__import__('os').getcwd()": "unexpected",
    "1/0": "zero",
    "0/0": "zero",
    "5 mod 0": "zero",
    "0^-1": "zero",
    "sqrt(-1)": "real",
    "(-8)^0.5": "real",
    "log(0)": "real",
    "tan(90°)": "real",
    "(-1)!": "real",
    "2.5!": "whole number",
    "9^9^9^9": "too large",
    "99999999999!": "too large",
    "1e999999999": "too large",
    "exp(1e300)": "too large",
    "7/2 million": "two readings",
    "8 / 2(2 + 2)": "two readings",
    "1/2pi": "two readings",
    "90 / 0.5 of 30": "two readings",
    "2^3 thousand": "two readings",
    "2 cubed squared": "two readings",
    "0.2 off 50": "share or an amount",
    "cos(60)": "has no unit",
    "sin(30° + 1)": "Degrees cannot",
    "2 1/2 thousand": "unexpected",
    "20 % - 6": "percentage or a remainder",
    "cos(3) in degrees": "unit on its angle",
    "asin(2)": "real",
    "$5 + €3": "mixes currencies",
    "5$3": "unexpected",
    "1e-200 * 1e-200": "too close to zero",
    "1+" * MAX_EXPRESSION_LENGTH: "limit of 1000",
}


@pytest.mark.parametrize("expression", EXPECTED_VALUES, ids=lambda text: text[:30])
def test_an_expression_evaluates_to_the_expected_value(expression):
    value = calculate(expression)
    assert (value, type(value)) == (EXPECTED_VALUES[expression], type(EXPECTED_VALUES[expression]))


@pytest.mark.parametrize("expression", EXPECTED_ERRORS, ids=lambda text: text[:30])
def test_an_invalid_expression_reports_the_cause(expression):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[expression]):
        calculate(expression)


def test_tool_gives_a_number_and_a_sentence():
    tools = Registry()
    tools.load_builtin("math")
    assert tools.call("math", {"expression": "6 x 9"}) == {"ok": True, "result": 54}
    assert tools["math"].answer.format(expression="6 x 9", result=54) == "6 x 9 = 54"
    assert tools.call("math", {"expression": "1/0"}) == {"ok": False, "error": "Division by zero has no result."}


def _combine_expressions(left, operator, right):
    (a_text, a), (b_text, b) = left, right
    if operator in "/%" and not b:
        return left
    value = (
        a + b
        if operator == "+"
        else a - b
        if operator == "-"
        else a * b
        if operator == "*"
        else a / b
        if operator == "/"
        else a % b
    )
    return f"({a_text} {operator} {b_text})", value


numbers = st.decimals(-(10**6), 10**6, places=2).map(lambda number: (f"({number:,})", Fraction(number)))
expressions = st.recursive(
    numbers, lambda inner: st.builds(_combine_expressions, inner, st.sampled_from("+-*/%"), inner), max_leaves=8
)


@pytest.mark.slow
@deterministic_settings
@given(expressions)
def test_agrees_with_exact_fractions(case):
    text, exact = case
    _assert_correctly_rounded(text, exact)


def _generate_expression(rng, depth):
    """Generate a random expression in Python syntax, with only the parentheses that precedence requires."""
    if not depth or rng.random() < 0.2:
        return rng.choice([str(rng.randint(1, 99)), f"{rng.uniform(0, 10 ** rng.randint(0, 14)):.2f}", "0x2f"])
    left, right = (_generate_expression(rng, depth - 1) for _ in range(2))
    forms = [f"{left} {operator} {right}" for operator in ("+", "-", "*", "/", "//", "%")]
    return rng.choice([*forms, f"({left})", f"-({left})", f"({left}) ** {rng.randint(-3, 3)}", f"abs({left})"])


def _assert_correctly_rounded(text, exact):
    actual = Decimal(str(calculate(text)))
    assert abs(Fraction(actual) - exact) <= min(abs(exact) / 10**14, Fraction(1, 200)), text


@pytest.mark.parametrize("seed", range(4))
def test_precedence_and_rounding_agree_with_python_on_fractions(seed):
    rng = random.Random(seed)
    for _ in range(500):
        text = _generate_expression(rng, 4)
        source = re.sub(r"0x2f|[\d.]+", lambda number: f"Fraction('{number[0].replace('0x2f', '47')}')", text)
        try:
            exact = Fraction(eval(source, {"Fraction": Fraction}))
        except ZeroDivisionError:
            with pytest.raises(InputError, match="zero"):
                calculate(text)
        else:
            _assert_correctly_rounded(text, exact)


def test_worded_arithmetic_agrees_with_fractions():
    rng = random.Random(0)
    for _ in range(200):
        a, b, c = rng.randint(1, 49), rng.randint(50, 99), rng.randint(1, 10**6)
        share, other_share = Fraction(a, 100), Fraction(b, 100)
        for text, exact in {
            f"{a}% off {b}% off {c:,}": c * (1 - share) * (1 - other_share),
            f"{c} / {a}% of {b}": c / (share * b),
            f"{c} plus {a} percent minus {b}%": c * (1 + share) * (1 - other_share),
            f"{c} - {a}/{b} billion": c - Fraction(a, b) * 10**9,
            f"{a}/{b} off ${c}": c * (1 - Fraction(a, b)),
        }.items():
            _assert_correctly_rounded(text, exact)


def test_trigonometry_agrees_with_the_math_module():
    rng = random.Random(0)
    for _ in range(50):
        name, angle = rng.choice(["sin", "cos", "tan"]), rng.randint(1, 89)
        expected = getattr(math, name)(math.radians(angle))
        assert calculate(f"{name} of {angle} degrees") == pytest.approx(expected, rel=1e-13)
        assert calculate(f"a{name}({name}({angle}°)) in degrees") == f"{angle} degrees"


def test_the_answer_keeps_every_digit():
    tool = Registry().load_builtin("math")
    call = Call("math", {"expression": "x"}, tool.run({"expression": "55555555555.5 + 0.125"}))
    assert write_for_user(tool, call) == "x = 55555555555.625"


TOKENS = [
    *"0123456789+-*/^%!().,x√°e ",
    "999",
    "1e300",
    "1e-300",
    "sqrt",
    "log",
    "round(",
    "tan",
    "pi",
    " of ",
    " off ",
]


@pytest.mark.slow
@deterministic_settings
@given(st.lists(st.sampled_from(TOKENS), max_size=12).map("".join) | st.text())
def test_any_text_gives_a_finite_number_or_an_input_error(text):
    try:
        value = calculate(text)
    except InputError as error:
        assert 0 < len(str(error)) < 300
    else:
        assert math.isfinite(float(str(value).split()[0]))
