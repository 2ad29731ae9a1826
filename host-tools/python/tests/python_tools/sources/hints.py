"""Tools that take and return every kind of type."""

import enum
from collections import namedtuple
from dataclasses import InitVar, dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, TypedDict
from uuid import UUID

from anchorite import Field, Image, tool


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Line:
    """One line of an order.

    Attributes:
        price: For one item.
    """

    price: Decimal
    due: date
    count: int = 1


Point = namedtuple("Point", "x y")


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclass
class Tree:
    name: str
    children: "list[Tree]" = field(default_factory=list)


@dataclass
class Span:
    start: InitVar[date]
    year: int = field(init=False)

    def __post_init__(self, start: date) -> None:
        self.year = start.year


@dataclass
class Total:
    amount: Annotated[Decimal, Field(ge=0)]
    by_day: dict[date, int]
    colour: Colour


@tool(annotations={"title": "Show", "readOnlyHint": True})
def show(
    size: Annotated[int, Field(ge=1, le=9, description="How big.")] = 3,
    ratio: float = 0.5,
    mode: Literal["a", "b"] = "a",
    colour: Colour = Colour.RED,
    note: Annotated[str | None, Field(max_length=5)] = None,
    either: int | Line | Address | None = None,
    pair: tuple[int, str] | None = None,
    tags: frozenset[str] = frozenset(),
    counts: dict[int, float] | None = None,
    moment: datetime | None = None,
    who: UUID | None = None,
    data: bytes = b"",
    tree: Tree | None = None,
    free: Any = None,
    point: Point | None = None,
    span: Span | None = None,
    days: dict[str, tuple[int, int | date]] | None = None,
) -> dict[str, str]:
    """Shows its arguments.

    Args:
        ratio (float): A part
            of the whole.

    Returns:
        Each one as Python writes it.
    """
    return {name: repr(value) for name, value in locals().items()}


@tool
def total(lines: list[Line]) -> Total:
    """Adds lines up.

    Parameters
    ----------
    lines : list of Line
        What was ordered.
    """
    amount = sum((line.price * line.count for line in lines), Decimal())
    return Total(amount, {line.due: line.count for line in lines}, Colour.BLUE)


@tool(name="draw")
async def picture(caption: str) -> list[Image | str]:
    """Draws.

    :param caption: What to write under it.
    """
    return [Image(b"\x89PNG"), caption]
