"""Stops the user's code from reading the clock or drawing from `random` while it is loaded.

The answer would be kept in the layer, and would be wrong in every call.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import CodeType

from . import bytecode, randomness
from .imports import TOOL

_MESSAGE = (
    "a time that is read while a module loads would be the same in every call; "
    "read it in the tool's function"
)
_CLOCKS = {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_TIME_CLOCKS = {"time", "time_ns"}
# These read the clock unless they are given a time.
_TIME_CONVERTERS = {"asctime", "ctime", "gmtime", "localtime"}

_monitoring = vars(sys)["monitoring"]
_ID = _monitoring.DEBUGGER_ID
_watched: list[CodeType] = []


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    _monitoring.use_tool_id(_ID, "anchorite")
    _monitoring.register_callback(_ID, _monitoring.events.CALL, _check)
    bytecode.observers.append(_watch)
    yield
    bytecode.observers.clear()
    while _watched:
        _monitoring.set_local_events(_ID, _watched.pop(), 0)


def _watch(code: CodeType) -> None:
    if code.co_filename.startswith(TOOL):
        _monitoring.set_local_events(_ID, code, _monitoring.events.CALL)
        _watched.append(code)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                _watch(constant)


def _check(code: CodeType, offset: int, function: object, first: object) -> object:
    """`first` is the call's first argument, which for a method may be its object."""
    owner = getattr(function, "__self__", first)
    name = str(getattr(function, "__qualname__", ""))
    is_draw = name.startswith("Random.") and name != "Random.__init__"
    if is_draw and randomness.is_unseeded(owner):
        raise RuntimeError(randomness.MESSAGE)
    if owner is sys.modules["time"]:
        has_no_time = name in _TIME_CONVERTERS and first is _monitoring.MISSING
        # The byte after a call's operation is its number of arguments.
        has_no_time |= name == "strftime" and code.co_code[offset + 1] == 1
        if name in _TIME_CLOCKS or has_no_time:
            raise RuntimeError(_MESSAGE)
    if name in _CLOCKS:
        raise RuntimeError(_MESSAGE)
    # Each place is checked once, so that a long set-up is not slowed.
    return _monitoring.DISABLE
