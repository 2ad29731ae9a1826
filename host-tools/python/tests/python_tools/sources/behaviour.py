"""Tools that use the interpreter: randomness, late imports, prints, asyncio and errors."""

import asyncio
import os
import random
import secrets
import sys
import uuid
from datetime import datetime

from anchorite import tool

OWN = random.Random()
SEEDED = random.Random(7)


@tool
def draw() -> list[object]:
    """Draws from each source. The last two are meant to stay the same."""
    fresh = [random.random(), OWN.random(), uuid.uuid4(), secrets.token_hex()]
    return [*fresh, os.urandom(16), SEEDED.random(), hash("text")]


@tool
def late() -> list[object]:
    """Uses modules that nothing has imported yet."""
    import sqlite3

    colours = __import__("colorsys")
    return [
        datetime.strptime("3 March 2025", "%d %B %Y").date(),
        "é€".encode("cp1252").hex(),
        "日本".encode("shift_jis").hex(),
        "bücher.example".encode("idna").decode(),
        sqlite3.connect(":memory:").execute("select 6 * 7").fetchone()[0],
        colours.rgb_to_hsv(1, 0, 0)[2],
    ]


@tool
def noisy() -> str:
    """Prints in every way."""
    print("one")
    print("two", file=sys.__stdout__)
    os.write(1, b"three\n")
    return "quiet"


@tool
async def together() -> list[int]:
    """Runs tasks, and says in what order they ended."""
    ended = []

    async def wait(seconds: int) -> None:
        await asyncio.sleep(seconds)
        ended.append(await asyncio.to_thread(int, seconds))

    await asyncio.gather(wait(30), wait(10), wait(20))
    return ended


@tool
def divide(by: int) -> float:
    """Fails for zero."""
    print("dividing")
    return 1 / by


@tool
def recurse() -> int:
    """Never ends."""
    return recurse() + 1
