"""The calculator's grammar, and the rules that rewrite informal arithmetic into it."""

import re
from collections.abc import Callable

from hailo_lab.errors import InputError

GRAMMAR = r"""
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: share | product "*" share -> multiply | product "/" share -> divide
        | product "//" share -> floor_divide | product "mod" share -> compute_remainder
?share: joined | joined "of" share -> multiply_share | joined "off" share -> apply_discount
      | joined "⋅" share -> multiply_implicitly
?joined: power | "-" joined -> negate | "+" joined -> keep_sign
?power: postfix | postfix "^" joined -> raise_to_power
?postfix: atom | atom "!" -> compute_factorial | atom "%" -> convert_percent
        | atom "°" -> convert_to_degrees | atom "rad" -> convert_to_radians
?atom: quantity | CONSTANT -> get_constant | "(" sum ")" -> close_group | ROOT atom -> call_function
     | NAME ("(" sum ("," sum)* ")")? -> call_function
?quantity: NUMBER -> parse_decimal | PREFIXED_INTEGER -> parse_prefixed_integer
         | quantity SCALE -> apply_scale
PREFIXED_INTEGER.2: /0x[0-9a-f]+|0b[01]+|0o[0-7]+/
NUMBER: /(\d+\.?\d*|\.\d+)(e[+-]?\d+)?/
SCALE.2: /hundred|thousand|million|billion|trillion/
CONSTANT.2: /(pi|e)(?![a-z])/
ROOT.2: /sqrt|cbrt/
NAME: /log(10|2)(?=\()|[a-z]+/
%ignore " "
"""

_CURRENCIES = "$€£¥₹"
_SYMBOLS = str.maketrans(
    {
        "×": "*",
        "·": "*",
        "⋅": "*",
        "÷": "/",
        "−": "-",
        "–": "-",
        "[": "(",
        "]": ")",
        "√": " sqrt ",
        "∛": " cbrt ",
        "π": " pi ",
    }
    | dict.fromkeys(_CURRENCIES, " ")
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_WORDED_POWER = r"(squared|cubed|to the \d+(st|nd|rd|th)( power)?)"
_AMBIGUITIES = {
    r" % - ": '"% -" may be a percentage or a remainder. Write it like "10% - 3" or "10 mod -3".',
    r"\d%\(": '"%(" may be a share or a remainder. Write it like "15% of (200)" or "15 mod (200)".',
    rf"({_WORDED_POWER}|[²³]|(\^|\*\*|power of)\s*-?[\d.]+)\s*{_WORDED_POWER}"
    rf"|({_WORDED_POWER}|[²³])\s*(\^|\*\*|to the)": (
        "A power of a power has two readings. Add brackets, as in (2^3)^2."
    ),
}


def _group_fraction(match: re.Match[str]) -> str:
    numerator, denominator, word = match.groups()
    if int(numerator) >= int(denominator):
        return match[0]
    fraction = f"({numerator}/{denominator})"
    return {"of": f"{fraction} of", "off": f"(100*{fraction})% off"}.get(word, f"({fraction} * 1 {word})")


_ANGLE_UNITS = {"deg": "degrees", "rad": "radians"}
_REWRITE_RULES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\s+": " ",
    r"\b(math|np|numpy)\.log\b": "ln",
    r"^[= ]+|[=?. ]+$|\b(math|np|numpy)\.": "",
    r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+": lambda match: "^" + match[0].translate(_SUPERSCRIPTS),
    r"\bto the (\d+)(st|nd|rd|th)( power)?": r"^\1",
    r"\*\*|(raised )?to the power( of)?": "^",
    r"\bsquared\b": "^2",
    r"\bcubed\b": "^3",
    r"(the )?(square ?root|sqrt)( of\b)?": "sqrt",
    r"(the )?(cube ?root|cbrt)( of\b)?": "cbrt",
    r"\bplus\b": "+",
    r"\bminus\b": "-",
    r"\b(divided by|over)\b": "/",
    r"^(.+?) (?:in|to|as) (deg|rad)(?:rees|ians)?$": lambda match: f"{_ANGLE_UNITS[match[2]]}({match[1]})",
    r"(?<![a-z])deg(rees?)?\b(?!\()": "°",
    r"(?<![a-z])rad(ians?)?\b(?!\()": " rad",
    r"(?:\bthe )?\b(arc ?|inverse |a)?(sin|cos|tan)(?:e|ine|gent)?\b": lambda match: "a" * bool(match[1]) + match[2],
    r"(?:\bthe )?\bnatural log(arithm)?\b": "ln",
    # A function without brackets takes one number: "sin of 30°". "log 2^10" has two readings, and is refused.
    r"(?:\bthe )?\b(a?(?:sin|cos|tan)|ln|log) (?:of )?(-?[\d.]+ ?°(?! ?\^)|-?[\d.,]+(?: +rad)?(?=$|\)))": r"\1(\2)",
    r"\bfactorial\b(?! ?[(\d])": "!",
    # An x that could be an unknown, as in "2x - 3", is left to be refused.
    # In "0x20" the x marks a hexadecimal number.
    r"\b(times|multiplied by|by)\b|(?<![a-z])(?<!(?<![\d.])0)x(?= ?[\d.(]| (sqrt|cbrt|pi))|(?<= )x(?= -\d)": "*",
    # "15% 80" is a share. "10 % 3", "10%3" and "10 % -3" are remainders.
    r"(?<=\d)% (?=[\d.(])": "% of ",
    r"\bmodul(o|us)\b|%(?= ?[\d.(])|(?<= )%(?= -\S| [a-z]+\d*\()": " mod ",
    r"\bper ?cent\b": "%",
    # A proper fraction is one number in "3/4 of 80", "1/3 off 90" and "1/2 million".
    r"(?<![\d.,^/e])(?<![\^/\d] )(?<!\^-)(\d{1,3}) ?/ ?(\d{1,3}) "
    r"(of|off|hundred|thousand|[mb]illion|trillion)\b": _group_fraction,
    # A product with no sign: 2(3 + 4), (1 + 2)(3 + 4), 2pi, 3√2.
    r"((?<![a-z\d])[\d.]+|\)|\bpi) ?(?=\(|pi\b|sqrt|cbrt)": r"\1⋅",
}
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(,\d{3})+(?!,?\d)")
_COMMA_BESIDE_UNGROUPED_NUMBER = re.compile(r"(?<!,\d{3}), |, (?!\d{1,3},\d{3})")


def normalize_expression(expression: str) -> str:
    """Rewrite the symbols and words of `expression` as `GRAMMAR` spells them."""
    if len(set(expression) & set(_CURRENCIES)) > 1:
        raise InputError("The expression mixes currencies. Convert the amounts to one currency first.")
    text = expression.lower().translate(_SYMBOLS)
    for pattern, message in _AMBIGUITIES.items():
        if re.search(pattern, text):
            raise InputError(message)
    for pattern, replacement in _REWRITE_RULES.items():
        text = re.sub(pattern, replacement, text)
    return text


def remove_thousands_separators(text: str) -> str:
    """Remove the commas in `text` that are thousands separators."""
    return _THOUSANDS.sub(_resolve_commas, text)


def _resolve_commas(number: re.Match[str]) -> str:
    """Return `number` without commas, unless they separate the arguments of the variadic min or max."""
    text, digits = number.string, number[0].replace(",", "")
    prefix, group_count = text[: number.start()], 1
    while group_count:
        prefix, group_count = re.subn(r"\([^()]*\)", "#", prefix)
    if ",0" in number[0] or not re.search(r"(min|max) ?\([^(]*$", prefix):
        return digits
    if ", " not in text:
        return number[0]
    if _COMMA_BESIDE_UNGROUPED_NUMBER.search(text):
        raise InputError(f"{number[0][:30]} may be one number or several. Write numbers with no commas inside them.")
    return digits
