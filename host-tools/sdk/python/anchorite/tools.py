"""Other tools: the project's own, upstream ones and models."""

from ._abi import ask
from ._json import encode


def invoke(tool: str, arguments: object) -> str:
    """`tool.invoke`: calls a tool in the same cell, and returns its output."""
    return ask("tool_invoke", tool, encode(arguments)).decode()


def spawn(tool: str, arguments: object) -> None:
    """`spawn.proc`: starts a tool in the background."""
    ask("tool_spawn", tool, encode(arguments))
