"""Finds what code imports, without running it."""

import marshal
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from opcode import EXTENDED_ARG, opmap
from types import CodeType

import _sandbox

from . import bytecode
from .report import Mistake

LIBRARY = "/lib"
PACKAGES = "/packages"
TOOL = "/tool"

_IMPORT_NAME = opmap["IMPORT_NAME"]
_HANDLERS = {"ImportError", "ModuleNotFoundError", "Exception"}
_HTTP_CLIENTS = {
    "aiohttp",
    "http.client",
    "httpx",
    "requests",
    "urllib.request",
    "urllib3",
}


@dataclass
class Import:
    """One import statement."""

    module: str
    members: tuple[str, ...]
    code: CodeType
    line: int

    def candidates(self) -> list[str]:
        """Every name that it may load as a module, parents first."""
        parts = self.module.split(".")
        parents = [".".join(parts[: end + 1]) for end in range(len(parts))]
        members = [name for name in self.members if name != "*"]
        return parents + [f"{self.module}.{name}" for name in members]

    def is_in_function(self) -> bool:
        return self.code.co_name != "<module>"

    def may_fail(self) -> bool:
        """Whether its function seems to expect that it can fail."""
        return not _HANDLERS.isdisjoint(self.code.co_names)

    def mistake(self, message: str) -> Mistake:
        return Mistake(message, self.code.co_filename, self.line)


def statements(code: CodeType) -> Iterator[Import]:
    """The imports of a module, with those in its functions."""
    instructions = code.co_code
    operations = instructions[::2]
    at = operations.find(_IMPORT_NAME)
    while at >= 0:
        # The compiler pushes the level, then the members, and then imports.
        name, before = _argument(instructions, at)
        members, before = _argument(instructions, before)
        level, _ = _argument(instructions, before)
        package = code.co_filename.split("/")[2:-level] if level else []
        module = ".".join(filter(None, [*package, code.co_names[name]]))
        line = next(line for _, end, line in code.co_lines() if end > 2 * at)
        if module:
            yield Import(module, code.co_consts[members] or (), code, line or 1)
        at = operations.find(_IMPORT_NAME, at + 1)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from statements(constant)


def survey(main: str) -> dict[str, list[str]]:
    """Asks the host for each of the user's files that `main` leads to.

    Returns the other modules that they import, and that are not loaded yet.
    """
    outside: dict[str, set[str]] = {PACKAGES: set(), LIBRARY: set()}
    sources = {main: _users_file(main) or b""}
    waiting = [main]
    for path in waiting:
        for statement in statements(_compile(f"{TOOL}/{path}", sources[path])):
            for name in statement.candidates():
                for file in _files(name):
                    if file in sources or name.partition(".")[0] == "anchorite":
                        continue
                    if (source := _users_file(file)) is not None:
                        if is_taken(name):
                            raise statement.mistake(
                                f"your {file} has the name of another module; rename it"
                            )
                        sources[file] = source
                        waiting.append(file)
                if name in _HTTP_CLIENTS and _files(name)[1] not in sources:
                    raise statement.mistake(
                        f"{name} needs sockets, and a tool has none; use anchorite.net.fetch"
                    )
                for root, names in outside.items():
                    if name not in sys.modules and locate(root, name):
                        names.add(name)
    return {"packages": sorted(outside[PACKAGES]), "library": sorted(outside[LIBRARY])}


def compile_ahead(loaded: list[CodeType]) -> None:
    """Keeps the bytecode of the packages' modules that their loaded code may import in a call."""
    waiting = [code for code in loaded if code.co_filename.startswith(PACKAGES)]
    for code in waiting:
        for statement in statements(code):
            if code in loaded and not statement.is_in_function():
                continue
            for name in statement.candidates():
                path = None if name in sys.modules else locate(PACKAGES, name)
                if path and path not in bytecode.ahead:
                    with open(path, "rb") as file:
                        data = bytecode.from_host(path, file.read())
                    if data:
                        bytecode.ahead[path] = data
                        waiting.append(marshal.loads(data))


def locate(root: str, name: str) -> str | None:
    paths = (f"{root}/{file}" for file in _files(name))
    return next(filter(os.path.isfile, paths), None)


def is_taken(name: str) -> bool:
    """Whether the standard library, the SDK or a package has a module of this name."""
    found = locate(LIBRARY, name) or locate(PACKAGES, name)
    return bool(found) or name in sys.builtin_module_names


def _files(name: str) -> tuple[str, str]:
    path = name.replace(".", "/")
    return f"{path}/__init__.py", f"{path}.py"


def _users_file(path: str) -> bytes | None:
    status, answer = _sandbox.effect("store_get", TOOL, path, b"", 0)
    return answer if status >= 0 else None


def _compile(path: str, source: bytes) -> CodeType:
    # The compiler's own error names no file.
    if b"\0" in source:
        line = source.partition(b"\0")[0].count(b"\n") + 1
        raise Mistake("it has a NUL byte; remove that, or save it as UTF-8", path, line)
    data = bytecode.from_host(path, source)
    return marshal.loads(data) if data else compile(source, path, "exec")


def _argument(instructions: bytes, at: int) -> tuple[int, int]:
    """The argument of the instruction numbered `at`, and the number of the one before it."""
    value, shift = instructions[2 * at + 1], 8
    at -= 1
    while instructions[2 * at] == EXTENDED_ARG:
        value |= instructions[2 * at + 1] << shift
        at, shift = at - 1, shift + 8
    return value, at
