"""Turns JSON values into the types that a tool's hints name.

The guest has checked the arguments against the schema. These check only what a schema cannot, such
as a date, and enough to tell the branches of a union apart.
"""

import binascii
import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any

Loader = Callable[[Any], Any]


class Mismatch(Exception):
    """A value is not of the type."""

    def __init__(self, expected: str) -> None:
        self.expected = expected
        self.path: list[str] = []


class Number(float):
    """A JSON number that keeps its digits, for a Decimal."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def anything(value: Any) -> Any:
    return value


def exactly(kind: type, expected: str) -> Loader:
    def load(value: Any) -> Any:
        if type(value) is not kind:
            raise Mismatch(expected)
        return value

    return load


def integer(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        # `int(1e30)` has other digits than were written.
        return int(decimal.Decimal(repr(value)))
    raise Mismatch("an integer")


def real(value: Any) -> float:
    if isinstance(value, float) or type(value) is int:
        return float(value)
    raise Mismatch("a number")


def exact(value: Any) -> decimal.Decimal:
    if type(value) is Number:
        return decimal.Decimal(value.digits)
    return decimal.Decimal(integer(value))


def parsed(parse: Callable[[str], object], expected: str) -> Loader:
    def load(value: Any) -> object:
        if type(value) is not str:
            raise Mismatch(expected)
        try:
            return parse(value)
        except ValueError:
            raise Mismatch(expected) from None

    return load


def _plain_integer(text: str) -> int:
    """`int` also reads "007" and "1_0", which the schema does not allow."""
    number = int(text)
    if str(number) != text:
        raise ValueError(text)
    return number


string = exactly(str, "a string")
boolean = exactly(bool, "true or false")
date = parsed(datetime.date.fromisoformat, "a date, such as 2025-01-31")
time = parsed(datetime.time.fromisoformat, "a time, such as 09:30:00")
moment = parsed(datetime.datetime.fromisoformat, "a time, such as 2025-01-31T09:30:00Z")
identifier = parsed(uuid.UUID, "a UUID")
base64 = parsed(lambda text: binascii.a2b_base64(text, strict_mode=True), "base64")
integer_key = parsed(_plain_integer, "an object whose keys are integers")
# The type that a loader returns as it is. Most values are of it, and so need no call.
_UNCHANGED: dict[Loader, type] = {string: str, boolean: bool, integer: int, real: float}


def choice(choices: list[tuple[object, object]]) -> Loader:
    """Each choice is a JSON value and what it stands for."""

    def load(value: Any) -> object:
        for written, meant in choices:
            if value == written and (type(value) is bool) == (type(written) is bool):
                return meant
        raise Mismatch("one of the choices")

    return load


def union(branches: list[Loader]) -> Loader:
    """The first branch that fits."""

    def load(value: Any) -> Any:
        mismatches = []
        for branch in branches:
            try:
                return branch(value)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
        deepest = max(mismatches, key=lambda mismatch: len(mismatch.path))
        if deepest.path:
            raise deepest
        raise Mismatch(", or ".join(mismatch.expected for mismatch in mismatches))

    return load


def array(make: Callable[[Any], object], item: Loader) -> Loader:
    def load(value: Any) -> object:
        if type(value) is not list:
            raise Mismatch("an array")
        if item is anything or set(map(type, value)) == {_UNCHANGED.get(item)}:
            return make(value)
        items: list[object] = []
        try:
            items.extend(map(item, value))
        except Mismatch as mismatch:
            mismatch.path.insert(0, str(len(items)))
            raise
        return make(items)

    return load


def fixed_array(make: Callable[[Any], object], items: list[Loader]) -> Loader:
    def load(value: Any) -> object:
        if type(value) is not list or len(value) != len(items):
            raise Mismatch(f"an array of {len(items)} items")
        return make(
            [_at(index, item, value[index]) for index, item in enumerate(items)]
        )

    return load


def mapping(key: Loader, item: Loader) -> Loader:
    def load(value: Any) -> object:
        if type(value) is not dict:
            raise Mismatch("an object")
        if key is anything and item is anything:
            return value
        return {key(name): _at(name, item, part) for name, part in value.items()}

    return load


def record(
    make: Callable[..., object], members: dict[str, Loader], required: set[str]
) -> Loader:
    unchanged = {name: _UNCHANGED.get(member) for name, member in members.items()}

    def load(value: Any) -> object:
        if type(value) is not dict or not required <= value.keys() <= members.keys():
            raise Mismatch(f"an object with {', '.join(members) or 'no members'}")
        loaded = value.copy()
        for name, part in value.items():
            if type(part) is unchanged[name]:
                continue
            try:
                loaded[name] = members[name](part)
            except Mismatch as mismatch:
                mismatch.path.insert(0, name)
                raise
        return make(**loaded)

    return load


def _at(place: str | int, load: Loader, value: Any) -> Any:
    try:
        return load(value)
    except Mismatch as mismatch:
        mismatch.path.insert(0, str(place))
        raise
