"""Keeps random values out of layers, where they would be public and the same in every call."""

import os
import random
import sys
import weakref
from typing import Any

from . import bytecode

MESSAGE = (
    "a random value made while a module loads would be the same in every call; "
    "make it in the tool's function"
)
# The generators that were made with no seed.
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()

_urandom = os.urandom
_seed = random.Random.seed
# The module's functions are methods of this generator.
_shared: random.Random = vars(random)["_inst"]


def install() -> None:
    vars(os)["urandom"] = vars(random)["_urandom"] = _guarded_urandom
    setattr(random.Random, "seed", _noting_seed)  # noqa: B010
    vars(random)["seed"] = _shared.seed
    _unseeded.add(_shared)
    _seed(_shared, 0)


def reseed() -> None:
    """Begins a call."""
    for generator in _unseeded:
        _seed(generator)


def is_unseeded(generator: object) -> bool:
    return isinstance(generator, random.Random) and generator in _unseeded


def check_unused() -> None:
    """Ends a layer, in which a package may have drawn a value."""
    untouched = random.Random(0).getstate()
    if any(generator.getstate() != untouched for generator in _unseeded):
        raise RuntimeError(f"`random` was used: {MESSAGE}")


def _noting_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    if bytecode.building and a is None:
        _unseeded.add(self)
        a = 0
    elif bytecode.building:
        _unseeded.discard(self)
    _seed(self, a, version)


def _guarded_urandom(size: int, /) -> bytes:
    if bytecode.building and not _library_is_loading():
        raise RuntimeError(MESSAGE)
    return _urandom(size)


def _library_is_loading() -> bool:
    """`multiprocessing` makes a key as it loads, for processes that a tool cannot have."""
    return sys._getframe(2).f_globals.get("__name__") == "multiprocessing.process"
