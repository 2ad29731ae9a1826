"""One of the user's functions as a tool: what its manifest says, and how it is called."""

import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Coroutine
from typing import Any

import _sandbox
from anchorite import Annotations, Image, ToolError, _Tool
from anchorite._json import encode

from . import docstrings, randomness, report, values
from .report import Mistake
from .shapes import NO_DEFAULT, Member, Schema, Shapes, Unsupported

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


class Function:
    def __init__(self, declared: _Tool) -> None:
        self.function = declared.function
        if not inspect.isfunction(inspect.unwrap(self.function)):
            raise TypeError(f"@tool is for functions, and {self.function!r} is not one")
        self.name = declared.name or self.function.__name__
        if not _NAME.fullmatch(self.name):
            raise self.mistake(f"{self.name!r} cannot name a tool; use @tool(name=...)")
        description, notes = docstrings.split(self.function.__doc__)
        description = declared.description or description
        if not description:
            raise self.mistake(f"{self.name} needs a docstring, for the agent to read")
        try:
            hints = typing.get_type_hints(self.function, include_extras=True)
            returns = hints.get("return", Any)
            self._has_images = _has_images(returns)
            self.account = {
                "description": description,
                "schema": self._arguments(hints, notes),
                "output_schema": None if self._has_images else _output_schema(returns),
                "annotations": _checked(declared.annotations),
                "whole_result": self._has_images,
            }
        except (Unsupported, NameError) as error:
            raise self.mistake(f"in {self.name}, {error}") from None

    def call(self, text: bytes) -> None:
        try:
            randomness.reseed()
            result = self.function(**self._read(text))
            if inspect.iscoroutine(result):
                result = _run(result)
            _sandbox.output(self._write(result))
        except BaseException as error:  # noqa: BLE001
            report.fail(error)

    def mistake(self, message: str) -> Mistake:
        code = inspect.unwrap(self.function).__code__
        return Mistake(message, code.co_filename, code.co_firstlineno)

    def _arguments(self, hints: dict[str, Any], notes: dict[str, str]) -> Schema:
        members = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind not in (
                parameter.POSITIONAL_OR_KEYWORD,
                parameter.KEYWORD_ONLY,
            ):
                raise Unsupported(f"{name} must be one argument that is passed by name")
            if name not in hints:
                raise Unsupported(f"{name} needs a type hint")
            required = parameter.default is parameter.empty
            default = NO_DEFAULT if required else parameter.default
            members.append(Member(name, hints[name], required, default))
        shapes = Shapes(result=False)
        shape = shapes.record(dict, members, notes)
        self._load: Callable[[Any], dict[str, Any]] = shape.load
        number = values.Number if shapes.has_decimals else None
        self._decoder = json.JSONDecoder(parse_float=number)
        return shapes.document(shape)

    def _read(self, text: bytes) -> dict[str, Any]:
        try:
            return self._load(self._decoder.decode(text.decode()))
        except values.Mismatch as mismatch:
            where = "/".join(mismatch.path) or "the arguments"
            raise ToolError(f"{where} must be {mismatch.expected}") from None

    def _write(self, result: object) -> bytes:
        try:
            if self._has_images:
                parts = result if isinstance(result, list | tuple) else [result]
                blocks = [_block(part) for part in parts if part is not None]
                return encode({"content": blocks}).encode()
            return b"" if result is None else _text(result).encode()
        except (TypeError, ValueError) as error:
            raise self.mistake(f"{self.name} returned a bad result: {error}") from None


def _run(coroutine: Coroutine[Any, Any, object]) -> object:
    """Most tools that are `async` never wait, and those need no asyncio, which is large."""
    if "asyncio" in sys.modules:
        return sys.modules["asyncio"].run(coroutine)
    try:
        while True:
            coroutine.send(None)
    except StopIteration as end:
        return end.value


def _text(result: object) -> str:
    return result if isinstance(result, str) else encode(result)


def _block(part: object) -> dict[str, object]:
    if isinstance(part, Image):
        return {"type": "image", "data": part.data, "mimeType": part.mime_type}
    return {"type": "text", "text": _text(part)}


def _has_images(hint: Any) -> bool:
    return hint is Image or any(map(_has_images, typing.get_args(hint)))


def _output_schema(hint: Any) -> Schema | None:
    shapes = Shapes(result=True)
    try:
        shape = shapes.of(hint)
    except Unsupported as error:
        raise Unsupported(f"the result: {error}") from None
    return shapes.document(shape) if shape.schema.get("type") == "object" else None


def _checked(annotations: Annotations | None) -> Annotations | None:
    known = typing.get_type_hints(Annotations)
    for name, value in (annotations or {}).items():
        if name not in known:
            raise Unsupported(f"the annotation {name} is not one of {', '.join(known)}")
        if not isinstance(value, known[name]):
            raise Unsupported(f"the annotation {name} must be a {known[name].__name__}")
    return annotations
