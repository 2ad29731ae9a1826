"""A tool that greets someone."""

from dataclasses import dataclass

from anchorite import ToolError, tool


@dataclass
class Reply:
    greeting: str


@tool
def greet(name: str, word: str = "Hello") -> Reply:
    """Greets someone by name.

    Args:
        name: Who to greet.
        word: The word to greet them with.
    """
    if not name:
        raise ToolError("the name is empty")
    return Reply(f"{word}, {name}!")
