"""Tools whose unions have branches of the same JSON type."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from anchorite import Field, tool


@dataclass
class Order:
    id: Annotated[str, Field(pattern=r"^(?<kind>o)-\d+(\s.)?[^\S\n]?$")]
    kind: Literal["order"] = "order"


@dataclass
class Other:
    id: str
    kind: Literal["order", "other"] = "other"


@dataclass
class Small:
    size: Annotated[int | None, Field(lt=10)]
    inner: "Small | Large | None" = None


@dataclass
class Large:
    size: int


@tool
def show(
    item: Order | Other | None = None,
    box: Small | None = None,
    price: Annotated[Decimal, Field(gt=0, multiple_of=0.01)] | float = 0,
    few: Annotated[tuple[int, ...], Field(max_length=1)] | list[int] = (),
    table: dict[int, int] | dict[str, int] | None = None,
    day: date | Annotated[str, Field(max_length=3)] = "",
    name: Annotated[str, Field(pattern=r"^\p{L}+$")] | int = 0,
) -> dict[str, str]:
    """Shows its arguments."""
    return {name: repr(value) for name, value in locals().items()}
