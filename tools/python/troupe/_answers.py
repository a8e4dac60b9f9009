"""Finds numbers and LaTeX answers in text, and says whether two are the same."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

# A comma belongs to a number only before a group of three digits.
_DIGITS = r"(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+"
_EXPONENT = r"[eE][-+]?[0-9]{1,3}(?![0-9])"
# A minus that follows a word, a digit or a bracket is a hyphen or a subtraction.
_NUMBER = re.compile(
    rf"((?<![\w)])[-\u2212]\\?\$?)?((?!(?<=[\w.])\.)(?:{_DIGITS})(?:{_EXPONENT})?)"
)
_BEFORE_NUMBER = re.compile(r"(?:[\s$*:\u20ac\u00a3]|\\\$|\\boxed\{)*")
# Words that change the number before them, as a unit does not.
_QUALIFIER = (
    r"(?:hundred|thousand|[mb]illion|trillion)(?:th)?s?|dozens?|half|halves"
    r"|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth)s|squared|cubed|pi"
)
_MORE_OF_A_NUMBER = re.compile(
    rf"""[.,:e][0-9]
    | [*$]{{0,2}}[ \t]*(?:
        (?:[-+*/^=x\u00d7\u00f7\u2013\u2212]|or|to|and)[ \t]*[-($]*[0-9]
        | [0-9=\u00b2\u00b3\u00bc-\u00be\u2150-\u215e\u03c0]
        | \\(?:[dt]?frac|times|cdot|div|sqrt|pi)
        | (?:{_QUALIFIER})\b
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# In Markdown, "#### 1. First" is a heading.
_HEADING = re.compile(r"[0-9]{1,2}[.)]\**[ \t]+\**[^\W\d]")


def text_of(reference: object) -> str:
    if isinstance(reference, float):
        return f"{Decimal(str(reference)):f}"  # With no exponent.
    return "" if reference is None else str(reference)


def _value(match: re.Match[str]) -> Decimal:
    return Decimal(("-" if match[1] else "") + match[2].replace(",", ""))


def last_number(text: str) -> Decimal | None:
    matches = list(_NUMBER.finditer(text))
    return _value(matches[-1]) if matches else None


def _leading_number(text: str) -> Decimal | None:
    """The number that `text` starts with, past spaces, currency and emphasis, if it is whole."""
    before = _BEFORE_NUMBER.match(text)
    match = _NUMBER.match(text, before.end() if before else 0)
    if not match or _MORE_OF_A_NUMBER.match(text, match.end()):
        return None
    return None if _HEADING.match(text, match.start()) else _value(match)


def marked_number(text: str) -> Decimal | None:
    _, marker, rest = text.rpartition("####")
    return _leading_number(rest) if marker else None


def wanted_number(reference: str) -> Decimal | None:
    if "####" in reference:
        return marked_number(reference)
    # Some spreadsheets write -3 as "3-", which must not pass for 3.
    is_alone = len(_NUMBER.findall(reference)) == 1 and not reference.rstrip().endswith("-")
    return _leading_number(reference) if is_alone else None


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
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\\\", r"\\newline "),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\(?:left|right|displaystyle)(?![a-z])|\\!|\\?\$|\\[()\[\]]", ""),
    (r"(?:\\q?quad(?![a-z])|\\[,;: ]|[~\s])+", " "),
    (r"\^\s*(?:\\circ|\{\\circ\})|\u00b0|\\?%", ""),
    (_TEXT, r"\1"),
    (r"\\frac ?(\w) ?(\w)", r"\\frac{\1}{\2}"),
    (r"(?<![\w.])([0-9]+) +([0-9]+) ?/ ?([0-9]+)", r"\1\\frac{\2}{\3}"),
    (r"(?<![\w.])[0-9]{1,3}(?: [0-9]{3})+(?![0-9])", lambda group: group[0].replace(" ", "")),
    # Any other space between digits keeps two numbers apart.
    (r"(?<=[0-9])(?<![_^][0-9]) +(?=[0-9])", ";"),
    (r" |\. *$", ""),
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
_UNIT = re.compile(
    r"(?<=[0-9}])(?:\\[,;: ]|[~\s])*\\(?:text|mbox)\s*\{([a-zA-Z ./]*)\}(?:\^\{?([23])\}?)?[\s$.]*$"
)
_NO_UNIT = re.compile(
    rf"\s*(?:{_QUALIFIER}|[ap]\.? ?m|b\.?c(?:\.?e)?|i|or|and|more|less|fewer)\b", re.IGNORECASE
)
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


def _canonical(text: str) -> Fraction | tuple[Fraction | str, ...]:
    """A value that is equal for the common spellings of one answer. It does no algebra."""
    is_list = re.search(r"[0-9],\s", text)  # Unlike "1,200", "1, 200" is two numbers.
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    if not is_list and (value := _rational(text)) is not None:
        return value
    parts = [part for part in re.split(r"([,()\[\]])", text) if part]
    return tuple(part if (value := _rational(part)) is None else value for part in parts)


def _split_unit(text: str) -> tuple[str, str]:
    match = _UNIT.search(text)
    if not match or _NO_UNIT.match(match[1]):
        return text, ""
    return text[: match.start()], re.sub(r"s\b|[ .]", "", match[1].lower()) + (match[2] or "")


def wanted_math(reference: str) -> str | None:
    """None if no box could match it, as with one of GSM8K's worked solutions."""
    wanted = last_boxed(reference) or reference
    return wanted if wanted.strip(" \t\r\n$") and "####" not in wanted else None


def same_math(given: str, wanted: str) -> bool:
    """A unit may be left out on one side, but two must agree."""
    (left, left_unit), (right, right_unit) = _split_unit(given), _split_unit(wanted)
    if left_unit and right_unit and left_unit != right_unit:
        return False
    value = _canonical(left)
    return (value != () and value == _canonical(right)) or (
        bool(left_unit or right_unit) and _canonical(given) == _canonical(wanted)
    )
