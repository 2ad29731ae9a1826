"""Ordinary work on large arguments: parsing, matching, sorting and writing."""

import csv
import io
import re
from dataclasses import dataclass

from anchorite import tool

EMAIL = re.compile(r"[a-z]+[0-9]*@[a-z]+\.(com|org)")


@dataclass
class Row:
    id: int
    name: str
    email: str
    amount: float


@tool
def table(text: str) -> list[str]:
    """Reformats the valid rows of a CSV text, in the order of their names."""
    valid = [row for row in csv.reader(io.StringIO(text)) if EMAIL.fullmatch(row[2])]
    valid.sort(key=lambda row: row[1])
    return [f"{name} {int(id)} {float(amount):.2f}" for id, name, _, amount in valid]


@tool
def rows(rows: list[Row]) -> list[Row]:
    """Sorts rows by their amounts."""
    return sorted(rows, key=lambda row: (row.amount, row.name))
