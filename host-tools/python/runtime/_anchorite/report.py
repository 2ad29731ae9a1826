"""Ends a call or a build with an error that shows the user's file and line."""

import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from typing import NoReturn

from anchorite import ToolError

# The packages' modules that are native code, and so were left out.
native_modules: set[str] = set()

_USERS_FOLDER = "/tool/"
# The sandbox keeps the last 4 KiB, and the user's lines come before the message.
_MOST_FRAMES = 6
_MESSAGE_CHARACTERS = 1000


class Mistake(Exception):
    """Something in the user's source that cannot be a tool."""

    def __init__(self, message: str, path: str, line: int) -> None:
        text = linecache.getline(path, line).strip()
        shown = f"\n    {text}" if text else ""
        super().__init__(f"{path}:{line}: {message}{shown}")


def fail(error: BaseException, *, building: bool = False) -> NoReturn:
    # A TaskGroup's own message and traceback say nothing of what went wrong.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Mistake) or (isinstance(error, ToolError) and not building):
        text = str(error)
    else:
        text = "\n".join([*_traceback(error), *advice(error)])
    # In a build, the host puts the real folder in its place.
    if not building:
        text = text.replace(f'File "{_USERS_FOLDER}', 'File "').removeprefix(
            _USERS_FOLDER
        )
    os.write(2, text.encode(errors="replace"))
    os._exit(1)


def advice(error: BaseException) -> Iterator[str]:
    """Says why a file or a module is missing, if that is what caused the error."""
    if isinstance(error, FileNotFoundError) and error.filename:
        yield "help: a tool has only the files in its folders resources and templates"
    for cause in _chain(error):
        if not isinstance(cause, ImportError) or not cause.name:
            continue
        package = cause.name.partition(".")[0]
        member = f"{cause.name}.{getattr(cause, 'name_from', '')}"
        if native := native_modules & {cause.name, member}:
            yield (
                f"help: the package {package} needs native code ({min(native)}), which cannot "
                "run in the sandbox; use a pure-Python package"
            )
        elif not isinstance(cause, ModuleNotFoundError):
            continue
        elif package in ("fastmcp", "mcp"):
            yield "help: a tool needs no server; use @tool, from anchorite, for @mcp.tool"
        elif package in sys.stdlib_module_names:
            yield f"help: {package} is a part of Python that the sandbox does not have"
        elif package not in sys.modules:
            yield f"help: add the package that has {package} to requirements.txt, beside the source"
        return


def _traceback(error: BaseException) -> Iterator[str]:
    """The user's frames and the innermost one, as Python shows them."""
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(("<frozen ", "/lib/_anchorite/"))
    ]
    shown = [frame for frame in frames[:-1] if frame[0].startswith(_USERS_FOLDER)]
    if frames:
        yield "Traceback (most recent call last):"
    for path, line, name in (shown + frames[-1:])[-_MOST_FRAMES:]:
        yield f'  File "{path}", line {line}, in {name}'
        # To read a file of the library would cost more than most calls do.
        if path.startswith(_USERS_FOLDER):
            yield "    " + linecache.getline(path, line).strip()[:200]
    yield _summary(error)
    if error.__cause__:
        yield "caused by " + _summary(error.__cause__)


def _summary(error: BaseException) -> str:
    trace = error.__traceback__
    described = traceback.TracebackException(type(error), error, trace, limit=0)
    return "".join(described.format_exception_only()).rstrip()[:_MESSAGE_CHARACTERS]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error:
            yield error
            error = error.__cause__ or error.__context__
