"""Anchorite's SDK for tools. Effects are in the modules `store`, `net`, `sink` and `tools`.

The engine has these files built in. A copy beside a tool is only for editors and type checkers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, overload

from ._abi import EffectError, MissingError, binding

__all__ = [
    "Annotations",
    "EffectError",
    "Field",
    "Image",
    "MissingError",
    "ToolError",
    "binding",
    "tool",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Annotations(TypedDict, total=False):
    """MCP's hints for clients. The gate does not rely on them."""

    title: str
    readOnlyHint: bool
    destructiveHint: bool
    idempotentHint: bool
    openWorldHint: bool


class ToolError(Exception):
    """Fails the call with this message alone. Other exceptions add a traceback."""


@dataclass(frozen=True)
class Image:
    """A result that is a picture. A tool may also return a list of these and of text."""

    data: bytes
    mime_type: str = "image/png"


@dataclass(frozen=True, kw_only=True)
class Field:
    """Describes and bounds a value, as in `Annotated[int, Field(ge=1, le=100)]`."""

    description: str | None = None
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    multiple_of: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None


@overload
def tool(function: _Function, /) -> _Function: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    annotations: Annotations | None = None,
) -> Callable[[_Function], _Function]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    annotations: Annotations | None = None,
) -> Any:
    """Makes a function a tool. Its type hints give the schema, and its docstring the description."""

    def declare(function: _Function) -> _Function:
        if not callable(function):
            raise TypeError(f"give the name as @tool(name={function!r})")
        _declared.append(_Tool(function, name, description, annotations))
        return function

    return declare if function is None else declare(function)


@dataclass
class _Tool:
    function: Callable[..., Any]
    name: str | None
    description: str | None
    annotations: Annotations | None


_declared: list[_Tool] = []
