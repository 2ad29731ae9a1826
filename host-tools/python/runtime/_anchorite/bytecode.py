"""Finds a module's bytecode, since compiling is slow in the sandbox and litters the heap."""

import marshal
import sys

import _sandbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import SourceFileLoader
    from types import CodeType
else:
    SourceFileLoader = sys.modules["_frozen_importlib_external"].SourceFileLoader

# While a layer is made, the host compiles for it. No real tool can have this name.
COMPILER = "<compiler>"
building = False
# By path, the modules that a call may yet import.
ahead: dict[str, bytes] = {}
# What has been loaded for the layer that is being made.
loaded: "list[CodeType]" = []
# Each is shown a module before it runs.
observers: "list[Callable[[CodeType], None]]" = []


def load(path: str) -> "CodeType":
    data = ahead.pop(path, None) or _read("/bytecode" + path)
    if data is None:
        source = _read(path) or b""
        data = from_host(path, source) if building else None
        if data is None:
            return compile(source, path, "exec", dont_inherit=True)
    code: CodeType = marshal.loads(data)
    if building:
        loaded.append(code)
        for observer in observers:
            observer(code)
    return code


def from_host(path: str, source: bytes) -> bytes | None:
    """The bytecode, unless the source has a mistake or is too large to send."""
    request = path.encode() + b"\0" + source
    if len(request) > 2 << 20:
        return None
    status, answer = _sandbox.effect("tool_invoke", COMPILER, request, b"", 0)
    return answer if status >= 0 else None


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


def _get_code(loader: SourceFileLoader, name: str) -> "CodeType":
    return load(loader.path)


setattr(SourceFileLoader, "get_code", _get_code)  # noqa: B010
