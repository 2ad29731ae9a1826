"""Checks bounds and patterns as the guest does, for a union whose branches may differ only in those."""

import decimal
import operator
import re
from collections.abc import Callable
from typing import Any

from .values import Loader, Mismatch


def checked(load: Loader, keywords: dict[str, Any]) -> Loader:
    """Raises `re.error` if a pattern has no equivalent in Python."""
    checks = []
    for keyword, bound in keywords.items():
        kinds, holds = _KEYWORDS[keyword]
        expected = f"within {keyword} {bound}"
        if keyword == "pattern":
            bound = re.compile(_TOKEN.sub(_translate, bound), re.ASCII)
        checks.append((kinds, holds, bound, expected))

    def check(value: Any) -> Any:
        for kinds, holds, bound, expected in checks:
            applies = isinstance(value, kinds) and type(value) is not bool
            if applies and not holds(value, bound):
                raise Mismatch(expected)
        return load(value)

    return check if checks else load


def _is_multiple(value: float, step: float) -> bool:
    """Decides in decimal, so that 19.99 is a multiple of 0.01."""
    top, bottom = decimal.Decimal(repr(value)).as_integer_ratio()
    step_top, step_bottom = decimal.Decimal(repr(step)).as_integer_ratio()
    return top * step_bottom % (bottom * step_top) == 0


def _at_least(value: Any, size: int) -> bool:
    return len(value) >= size


def _at_most(value: Any, size: int) -> bool:
    return len(value) <= size


def _translate(match: re.Match[str]) -> str:
    """Rewrites a token of an ECMAScript pattern that Python would read otherwise."""
    token = match[0]
    if token in _OUTSIDE_CLASS:
        return _OUTSIDE_CLASS[token]
    if token.startswith("["):
        return "[" + _MEMBER.sub(_member, token[1:-1]) + "]"
    return _member(match)


def _member(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith((r"\u{", r"\x{")):
        return rf"\U{token[3:-1]:0>8}"
    if token.startswith(r"\c"):
        return rf"\x{ord(token[-1]) % 32:02x}"
    return _INSIDE_CLASS.get(token, token)


_NUMBER = int, float
# For each keyword, the values that it applies to, and its test.
_KEYWORDS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], object]]] = {
    "minimum": (_NUMBER, operator.ge),
    "exclusiveMinimum": (_NUMBER, operator.gt),
    "maximum": (_NUMBER, operator.le),
    "exclusiveMaximum": (_NUMBER, operator.lt),
    "multipleOf": (_NUMBER, _is_multiple),
    "minLength": ((str,), _at_least),
    "maxLength": ((str,), _at_most),
    "minItems": ((list,), _at_least),
    "maxItems": ((list,), _at_most),
    "minProperties": ((dict,), _at_least),
    "maxProperties": ((dict,), _at_most),
    "pattern": ((str,), lambda value, pattern: pattern.search(value)),
}

_ESCAPE = r"\\[ux]\{\w+\}|\\c[A-Za-z]|\\."
_TOKEN = re.compile(_ESCAPE + r"|\[(?:\\.|[^\\\]])*\]|\(\?<(?![=!])|[.$]", re.DOTALL)
_MEMBER = re.compile(_ESCAPE + r"|[\[&|~]", re.DOTALL)
# Each begins and ends with a range, so that a hyphen beside it cannot make another.
_SPACE = r"\t-\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff\u2000-\u200a"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_INSIDE_CLASS = {r"\s": _SPACE, r"\S": _NOT_SPACE} | {c: "\\" + c for c in "[&|~"}
_OUTSIDE_CLASS = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "(?<": "(?P<",
    "[]": "(?!)",
    "[^]": "(?s:.)",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
}
