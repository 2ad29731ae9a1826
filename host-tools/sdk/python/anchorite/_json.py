"""Writes the values that tools use as JSON."""

import binascii
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import uuid
from collections.abc import Iterable, Mapping

from . import Image


def encode(value: object) -> str:
    """JSON, where dataclasses are objects, and dates, Decimals, UUIDs and bytes are strings."""
    try:
        return _ENCODER.encode(value)
    except TypeError as error:
        if not str(error).startswith("keys must be"):
            raise
    return _ENCODER.encode(_with_plain_keys(value))


def _simplify(value: object) -> object:
    if isinstance(value, Image):
        raise TypeError("to return an Image, name Image in the tool's return type")
    kind: type = type(value)
    if (names := _field_names(kind)) is not None:
        return {name: getattr(value, name) for name in names}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=encode)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


@functools.cache
def _field_names(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return None


def _with_plain_keys(value: object) -> object:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {_with_plain_keys(k): _with_plain_keys(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_with_plain_keys(item) for item in value]
    return _with_plain_keys(_simplify(value))


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_simplify
)
