"""The calculator's operations on `Decimal`. They require `WORKING_CONTEXT` as the current context.

Every value stays within the range of a float, which bounds the running time. The precision spans that range, and
additional guard digits absorb rounding error, so that 1/3 * 3 - 1 is 0 and sqrt(2)^2 is 2.
"""

import decimal
import math
from collections.abc import Callable
from decimal import Decimal

import mpmath

from hailo_lab.errors import InputError

_TRAPS = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow, decimal.Subnormal]
WORKING_CONTEXT = decimal.Context(prec=700, Emax=307, Emin=-307, traps=_TRAPS)
_RESULT_CONTEXT = decimal.Context(prec=660, traps=_TRAPS)
_UNBOUNDED_CONTEXT = decimal.Context(prec=WORKING_CONTEXT.prec, traps=_TRAPS)
_ROUNDING_ERROR_DIGITS = 630
"""A result this many orders of magnitude below its operands is rounding error."""

_mp = mpmath.MPContext()
_mp.dps = WORKING_CONTEXT.prec
PI, E = Decimal(str(+_mp.pi)), Decimal(str(+_mp.e))


def round_guard_digits(value: Decimal) -> Decimal:
    """Round away the guard digits of `value`."""
    return _RESULT_CONTEXT.plus(value)


def _drop_rounding_error(result: Decimal, *operands: Decimal) -> Decimal:
    magnitude = max(operand.adjusted() for operand in operands)
    return Decimal(0) if result.adjusted() < magnitude - _ROUNDING_ERROR_DIGITS else +result


def add(left: Decimal, right: Decimal) -> Decimal:
    """Return the sum, which is exactly 0 if the operands cancel."""
    return _drop_rounding_error(_UNBOUNDED_CONTEXT.add(left, right), left, right) if left and right else left + right


def divide(left: Decimal, right: Decimal) -> Decimal:
    """Return the quotient. 0/0 also raises `ZeroDivisionError`."""
    if not right:
        raise ZeroDivisionError
    return left / right


def raise_to_power(base: Decimal, exponent: Decimal) -> Decimal:
    """Return `base ** exponent`, where 0^0 is 1."""
    if not base and exponent < 0:
        raise ZeroDivisionError
    rounded_exponent = round_guard_digits(exponent)
    if rounded_exponent == int(rounded_exponent):  # A negative base needs an integer exponent.
        return base**rounded_exponent if rounded_exponent else Decimal(1)
    return base**exponent


def floor(value: Decimal) -> Decimal:
    """Return the largest integer that is not greater than `value`."""
    return round_guard_digits(value).to_integral_value(decimal.ROUND_FLOOR)


def _require_integer(value: Decimal) -> int:
    if (value := round_guard_digits(value)) != int(value):
        raise InputError(f"A whole number is needed in place of {float(value):g}.")
    return int(value)


def _compute_factorial(value: Decimal) -> Decimal:
    return +Decimal(math.factorial(min(_require_integer(value), 171)))  # 171! overflows, as every larger one would.


def _round_half_up(value: Decimal, decimal_count: Decimal = Decimal(0)) -> Decimal:
    unit = Decimal(10) ** -_require_integer(decimal_count)
    return (floor(divide(abs(value), unit) + Decimal("0.5")) * unit).copy_sign(value)


def _apply_trigonometry(name: str, value: Decimal) -> Decimal:
    if abs(round_guard_digits(value)) == 1:  # The edge of the domain of asin and acos.
        value = round_guard_digits(value)
    result = getattr(_mp, name)(_mp.mpf(str(value)))
    if not isinstance(result, _mp.mpf):
        raise ValueError
    return _drop_rounding_error(Decimal(str(result)), value) if value else +Decimal(str(result))


def _compute_tangent(angle: Decimal) -> Decimal:
    if not (cosine := _apply_trigonometry("cos", angle)):
        raise ValueError
    return _apply_trigonometry("sin", angle) / cosine


def _compute_logarithm(value: Decimal, base: Decimal = Decimal(10)) -> Decimal:
    if value <= 0 or base <= 0:
        raise ValueError
    return divide(*(Decimal(0) if round_guard_digits(each) == 1 else each.ln() for each in (value, base)))


FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "sqrt": lambda x: x.sqrt(),
    "cbrt": lambda x: (abs(x) ** (Decimal(1) / 3)).copy_sign(x),
    "pow": raise_to_power,
    "exp": lambda x: x.exp(),
    "ln": lambda x, base=E: _compute_logarithm(x, base),
    "log": _compute_logarithm,
    "log10": lambda x: _compute_logarithm(x),
    "log2": lambda x: _compute_logarithm(x, Decimal(2)),
    "factorial": _compute_factorial,
    "abs": abs,
    "round": _round_half_up,
    "floor": floor,
    "ceil": lambda x: -floor(-x),
    "min": lambda x, y, *more: min(x, y, *more),
    "max": lambda x, y, *more: max(x, y, *more),
    "sin": lambda x: _apply_trigonometry("sin", x),
    "cos": lambda x: _apply_trigonometry("cos", x),
    "tan": _compute_tangent,
    "asin": lambda x: _apply_trigonometry("asin", x),
    "acos": lambda x: _apply_trigonometry("acos", x),
    "atan": lambda x: _apply_trigonometry("atan", x),
}
