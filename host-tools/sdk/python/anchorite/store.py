"""Labelled collections. Each function names the capability that it needs."""

import json
import struct
from collections.abc import Iterator

from ._abi import MissingError, ask

_KEYS_IN_A_PAGE = 1000
_LENGTH = struct.Struct("<I")


def get(collection: str, key: str) -> bytes | None:
    """`fs.read`: the value, if there is one."""
    try:
        return ask("store_get", collection, key)
    except MissingError:
        return None


def keys(collection: str, after: str = "") -> Iterator[str]:
    """`fs.read`: every key after `after`, in byte order."""
    while True:
        page = json.loads(ask("store_list", collection, after))
        yield from page
        if len(page) < _KEYS_IN_A_PAGE:
            return
        after = page[-1]


def scan(
    collection: str, start: str = "", before: str = ""
) -> Iterator[tuple[str, bytes]]:
    """`fs.read`: each key and value with `start <= key < before`. An empty `before` is no bound.

    It is one effect for each 2 MiB or so.
    """
    while True:
        fields = _fields(ask("store_scan", collection, start, before))
        start = next(fields).decode()
        for key in fields:
            yield key.decode(), next(fields)
        if not start:
            return


def put(collection: str, key: str, value: str | bytes) -> None:
    """`fs.write.rev`: stages a write, which commits when the call succeeds."""
    ask("store_put", collection, key, value)


def delete(collection: str, key: str) -> None:
    """`fs.write.rev`: stages a deletion, which commits when the call succeeds."""
    ask("store_delete", collection, key)


def overwrite(collection: str, key: str, value: str | bytes) -> None:
    """`fs.write.irrev`: writes at once, with no undo."""
    ask("store_overwrite", collection, key, value)


def erase(collection: str, key: str) -> None:
    """`fs.write.irrev`: deletes at once, and purges the key's undo history."""
    ask("store_erase", collection, key)


def release(collection: str, key: str, value: str | bytes) -> None:
    """`fs.write.irrev`: overwrites below the cell's label, once an approver declassifies the value."""
    ask("store_release", collection, key, value)


def create_collection(collection: str) -> None:
    """`mutate.schema`: creates a member of a family that the project declares, such as `case-*`."""
    ask("collection_create", collection)


def drop_collection(collection: str) -> None:
    """`mutate.schema`: drops such a member."""
    ask("collection_drop", collection)


def _fields(answer: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(answer):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(answer, end)[0]
        yield answer[start:end]
