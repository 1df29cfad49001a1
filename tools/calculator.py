"""Evaluation of arithmetic in bounded time. It returns the correct value or raises, and never executes code."""

import decimal
import inspect
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import Literal

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from hailo_lab.errors import InputError
from hailo_lab.tools import decimal_math
from hailo_lab.tools.decimal_math import FUNCTIONS, PI, WORKING_CONTEXT, round_guard_digits
from hailo_lab.tools.notation import GRAMMAR, normalize_expression, remove_thousands_separators

MAX_EXPRESSION_LENGTH = 1000

_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_UNIT_PRESERVING_FUNCTIONS = ("abs", "round", "floor", "ceil")
_TRIGONOMETRIC_FUNCTIONS = ("sin", "cos", "tan")
_FULL_TURN_RADIANS = 6.3


def calculate(expression: str) -> int | float | str:
    """Evaluate `expression` exactly if the value is an integer, else to 15 significant digits. Raise only `InputError`.

    The value is a string if it is an angle, which needs its unit, or if 15 digits would drop significant decimals.
    """
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InputError(
            f"The expression is longer than the limit of {MAX_EXPRESSION_LENGTH} characters. Work it out in parts."
        )
    if equation := re.fullmatch(r"([^=]+)=\s*(-?\d+(?:\.\d+)?)\s*", expression):
        # A model may append its own answer. If that answer is wrong, the expression is probably wrong too.
        if Decimal(str(value := calculate(equation[1])).split()[0]) != Decimal(equation[2]):
            raise InputError(f"{equation[1].strip()} is {value}, not {equation[2]}. Give only the calculation.")
        return value
    text = normalize_expression(expression)
    try:
        return _evaluate_text(remove_thousands_separators(text))
    except _ArgumentCountError:  # In pow(2,100), the comma separates arguments.
        return _evaluate_text(text)


def _evaluate_text(text: str) -> int | float | str:
    try:
        with decimal.localcontext(WORKING_CONTEXT):
            term: _Term = _build_parser().parse(text)  # type: ignore[assignment]
            value = _round_result(term.value, text)
            if term.unit == "radians":
                return f"{value} radians ({_round_result(term.value * 180 / PI, '')} degrees)"
            return f"{value} degrees" if term.unit == "degrees" else value
    except UnexpectedInput as error:
        is_truncated = getattr(getattr(error, "token", None), "type", "") == "$END"
        cause = "it ends too soon" if is_truncated else f"{text[error.pos_in_stream :][:20].strip()!r} is unexpected"
        raise InputError(f"Cannot read the expression: {cause}. Write it like (1200.5 + 3) * 2^4.") from None
    except InputError:
        raise
    except ZeroDivisionError:
        raise InputError("Division by zero has no result.") from None
    except (decimal.Overflow, OverflowError):
        raise InputError("The result is too large: the limit is 10^308.") from None
    except decimal.Subnormal:
        raise InputError("A value is too close to zero: the limit is 10^-307.") from None
    except (ArithmeticError, ValueError):
        raise InputError("That has no result among the real numbers.") from None


def _round_result(value: Decimal, text: str) -> int | float | str:
    """Round `value`, keeping at least two decimals and at least as many as any number in `text` has."""
    if (value := round_guard_digits(value)) == int(value):
        return int(value)
    decimal_count = max([2, *map(len, re.findall(r"\.(\d+)", text))])
    rounded = Decimal(f"{value:.15g}")
    if rounded == int(rounded):  # 1 + 10^-20 must not be shown as an integer.
        decimal_count = max(decimal_count, 1 - (value - value.to_integral_value()).adjusted())
    if value.adjusted() + 1 + decimal_count <= 15:
        return float(rounded)
    digits = f"{value:.{decimal_count}f}".rstrip("0")
    return float(rounded) if Decimal(digits) == rounded else digits


class _ArgumentCountError(InputError):
    """A function was given too many or too few arguments."""


@dataclass(frozen=True)
class _Term:
    """A value and the properties of its notation.

    Attributes:
        unit: A percentage stores its fraction, so 15% is 0.15. An angle stores its value in its own unit.
            A ratio is a sine, cosine or tangent.
        form: Set for a product without `*` or parentheses: "scaled" for "2 million", "product" for "2pi".
    """

    value: Decimal
    unit: Literal["percent", "degrees", "radians", "ratio"] | None = None
    form: Literal["scaled", "product"] | None = None

    def get_number(self) -> Decimal:
        """Return the value for an operation that is undefined on degrees. Raise `InputError` if it is in degrees."""
        if self.unit == "degrees":
            raise InputError("Degrees cannot be used there. Remove the unit, or mark every angle, as in 30° + 15°.")
        return self.value


@v_args(inline=True)
class _Evaluator(Transformer[Token, _Term]):
    """One method for each grammar rule. They run during parsing, so deep nesting needs no recursion."""

    def parse_decimal(self, digits: str) -> _Term:
        if len(re.sub(r"e.*|\D", "", digits)) > 300:
            raise InputError("A number has more than the limit of 300 digits. Round it.")
        return _Term(+Decimal(digits))

    def parse_prefixed_integer(self, digits: str) -> _Term:
        return _Term(+Decimal(int(digits, 0)))

    def get_constant(self, name: str) -> _Term:
        return _Term(PI if name == "pi" else decimal_math.E)

    def close_group(self, term: _Term) -> _Term:
        return replace(term, form=None)

    def add(self, left: _Term, right: _Term) -> _Term:
        if left.unit == right.unit:
            return _Term(decimal_math.add(left.value, right.value), left.unit)
        if right.unit == "percent":  # The percentage applies to the left operand, as on a desk calculator.
            return _Term(decimal_math.add(left.value, left.value * right.value), left.unit)
        return _Term(decimal_math.add(left.get_number(), right.get_number()))

    def subtract(self, left: _Term, right: _Term) -> _Term:
        return self.add(left, self.negate(right))

    def multiply(self, left: _Term, right: _Term) -> _Term:
        if right.unit == "degrees":
            left, right = right, left
        return _Term(left.value * right.get_number(), "degrees" if left.unit == "degrees" else None)

    def multiply_implicitly(self, left: _Term, right: _Term) -> _Term:
        return replace(self.multiply(left, right), form="product")

    def multiply_share(self, part: _Term, whole: _Term) -> _Term:
        product = self.multiply(part, whole)
        if part.unit == whole.unit == "percent":
            return replace(product, unit="percent")
        return product if part.unit == "percent" else replace(product, form="product")

    def apply_discount(self, discount: _Term, price: _Term) -> _Term:
        if discount.unit != "percent" and abs(discount.value) < 1:
            raise InputError('That discount may be a share or an amount. Write it like "25% off 80" or "80 - 0.25".')
        return replace(self.subtract(price, discount), form=None if discount.unit == "percent" else "product")

    def divide(self, left: _Term, right: _Term) -> _Term:
        is_unambiguous = right.form == "scaled" and (left.form == "scaled" or abs(left.value) >= 1000)
        if right.form and not is_unambiguous:
            raise InputError("That division has two readings. Add brackets, as in 6 / (2 * 3) or (6 / 2) * 3.")
        divisor = right.value if left.unit == right.unit else right.get_number()
        is_angle = left.unit == "degrees" != right.unit
        return _Term(decimal_math.divide(left.value, divisor), "degrees" if is_angle else None)

    def floor_divide(self, left: _Term, right: _Term) -> _Term:
        return _Term(decimal_math.floor(self.divide(left, right).get_number()))

    def compute_remainder(self, left: _Term, right: _Term) -> _Term:
        remainder = decimal_math.add(left.value, -right.value * self.floor_divide(left, right).value)
        return _Term(remainder, "degrees" if left.unit == "degrees" else None)

    def negate(self, term: _Term) -> _Term:
        return replace(term, value=-term.value)

    def keep_sign(self, term: _Term) -> _Term:
        return term

    def raise_to_power(self, base: _Term, exponent: _Term) -> _Term:
        if exponent.form:
            raise InputError("That power has two readings. Add brackets, as in (2^3) * 1 million.")
        return _Term(decimal_math.raise_to_power(base.get_number(), exponent.get_number()), form=base.form)

    def compute_factorial(self, term: _Term) -> _Term:
        return self.call_function("factorial", term)

    def convert_percent(self, term: _Term) -> _Term:
        return _Term(term.get_number() / 100, "percent")

    def convert_to_degrees(self, term: _Term) -> _Term:
        if term.unit == "ratio":
            raise InputError("A sine, cosine or tangent is not in degrees. Put the unit on its angle, as in sin(5°).")
        return _Term(term.value * 180 / PI if term.unit == "radians" else term.value, "degrees")

    def convert_to_radians(self, term: _Term) -> _Term:
        return _Term(term.value * PI / 180 if term.unit == "degrees" else term.value, "radians")

    def apply_scale(self, term: _Term, word: str) -> _Term:
        return _Term(term.value * _SCALES[word], form="scaled")

    def call_function(self, name: str, *terms: _Term) -> _Term:
        if name in ("degrees", "radians") and len(terms) == 1:  # As in Python, each converts from the other unit.
            unit = terms[0].unit or ("radians" if name == "degrees" else "degrees")
            angle = replace(terms[0], unit=unit)
            return self.convert_to_degrees(angle) if name == "degrees" else self.convert_to_radians(angle)
        if name not in FUNCTIONS:
            raise InputError(f"{name[:20]!r} is not a number or a function. The functions are {', '.join(FUNCTIONS)}.")
        try:
            inspect.signature(FUNCTIONS[name]).bind(*terms)
        except TypeError:
            raise _ArgumentCountError(f"{name} cannot take {len(terms)} argument(s).") from None
        first, *others = terms
        if name in _TRIGONOMETRIC_FUNCTIONS:
            if not first.unit and first.value == int(first.value) and abs(first.value) > _FULL_TURN_RADIANS:
                raise InputError(f"The angle has no unit. Write it like {name}(30°) or {name}(30 rad).")
            first = self.convert_to_radians(first)
        if name in _UNIT_PRESERVING_FUNCTIONS:
            return _Term(FUNCTIONS[name](first.value, *(term.get_number() for term in others)), first.unit)
        value = FUNCTIONS[name](*(term.get_number() for term in (first, *others)))
        if name in _TRIGONOMETRIC_FUNCTIONS:
            return _Term(value, "ratio")
        return _Term(value, "radians" if name.removeprefix("a") in _TRIGONOMETRIC_FUNCTIONS else None)


@cache
def _build_parser() -> Lark:
    return Lark(GRAMMAR, start="sum", parser="lalr", transformer=_Evaluator())
