"""Finds numbers and LaTeX answers in text, and says whether two are the same."""

import re
from decimal import Decimal
from fractions import Fraction

# A comma belongs to a number only before a group of three digits.
_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+"
# A minus that follows a word, a digit or a bracket is a hyphen or a subtraction.
_NUMBER = re.compile(rf"((?<![\w)])[-\u2212]\\?\$?)?((?!(?<=[\w.])\.)(?:{_DIGITS}))")
_BEFORE_NUMBER = re.compile(r"(?:[\s$*:\u20ac\u00a3]|\\\$|\\boxed\{)*")
_MORE_OF_A_NUMBER = re.compile(r"[.,/^e][0-9]")


def _value(match: re.Match[str]) -> Decimal:
    return Decimal(("-" if match[1] else "") + match[2].replace(",", ""))


def last_number(text: str) -> Decimal | None:
    matches = list(_NUMBER.finditer(text))
    return _value(matches[-1]) if matches else None


def leading_number(text: str) -> Decimal | None:
    """The number that `text` starts with, past spaces, currency and emphasis."""
    before = _BEFORE_NUMBER.match(text)
    match = _NUMBER.match(text, before.end() if before else 0)
    return _value(match) if match and not _MORE_OF_A_NUMBER.match(text, match.end()) else None


def only_number(text: str) -> Decimal | None:
    return leading_number(text) if len(_NUMBER.findall(text)) == 1 else None


def last_boxed(text: str) -> str | None:
    r"""What the last \boxed holds; None if there is none, or if it is not closed."""
    openings = list(re.finditer(r"\\(?:boxed|fbox)\s*(\{|(?<=\s)[^\s${]+)", text))
    if not openings:
        return None
    if openings[-1][1] != "{":
        return openings[-1][1]
    start, depth = openings[-1].end(), 1
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start : start + brace.start()]
    return None


_TEXT = r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\", r"\\newline "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\(?:left|right|displaystyle|q?quad)(?![a-z])|\\[,;:! ]|~|\\?\$|\\[()\[\]]", ""),
        (r"\^\s*(?:\\circ|\{\\circ\})|\u00b0|\\?%", ""),
        (r"(?<=[0-9}])\s*\\(?:text|mbox)\s*\{[a-zA-Z ./]*\}(?:\^\{?[23]\}?)?\s*$", ""),  # A unit.
        (_TEXT, r"\1"),
        (r"\s+|\.\s*$", ""),
        (r"\{,\}", ","),
        ("\u2212", "-"),
        (r"\\times", r"\\cdot"),
        (r"^[a-zA-Z](?:=|\\in(?![a-z]))(?=[^=]+$)", ""),
        (r"\\sqrt(\w)", r"\\sqrt{\1}"),
        (r"\\frac(\w)", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\})(\w)", r"\1{\2}"),
        (r"([_^])\{(\w)\}", r"\1\2"),
        (r"\\frac\{-([\w.]+)\}", r"-\\frac{\1}"),
        (r"^\(([A-Z])\)$", r"\1"),
    ]
]
_FRACTION = re.compile(
    rf"([-+]?)(?:({_DIGITS})(?:/({_DIGITS}))?|([0-9]*)\\frac\{{({_DIGITS})\}}\{{({_DIGITS})\}})"
)


def _rational(text: str) -> Fraction | None:
    match = _FRACTION.fullmatch(text)
    if not match or len(text) > 1000:
        return None
    sign, top, bottom, whole, over, under = (part.replace(",", "") for part in match.groups(""))
    divisor = Fraction(bottom or under or 1)
    if divisor == 0:
        return None
    value = Fraction(whole or 0) + Fraction(top or over) / divisor
    return -value if sign == "-" else value


def canonical_math(text: str) -> Fraction | tuple[Fraction | str, ...]:
    """A value that is equal for the common spellings of one answer. It does no algebra."""
    is_list = re.search(r"[0-9],\s", text)  # Unlike "1,200", "1, 200" is two numbers.
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if not is_list and (value := _rational(text)) is not None:
        return value
    parts = [part for part in re.split(r"([,()\[\]])", text) if part]
    return tuple(part if (value := _rational(part)) is None else value for part in parts)
