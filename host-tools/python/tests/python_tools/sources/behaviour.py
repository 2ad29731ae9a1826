"""Tools that use the interpreter: randomness, late imports, prints, asyncio and errors."""

import asyncio
import os
import random
import secrets
import sqlite3
import sys
import uuid
from datetime import datetime

from anchorite import tool

OWN = random.Random()
SEEDED = random.Random(7)
DATABASE = sqlite3.connect(":memory:")
DATABASE.execute("create table numbers as select 6 * 7")
DATABASE.execute("select random()")


@tool
def draw() -> list[object]:
    """Draws from each source. The last two are meant to stay the same."""
    fresh = [random.random(), OWN.random(), uuid.uuid4(), secrets.token_hex()]
    fresh += DATABASE.execute("select hex(randomblob(16))").fetchone()
    return [*fresh, os.urandom(16), SEEDED.random(), hash("text")]


@tool
def late() -> list[object]:
    """Uses modules that nothing has imported yet."""
    import fractions

    colours = __import__("colorsys")
    return [
        datetime.strptime("3 March 2025", "%d %B %Y").date(),
        "é€".encode("cp1252").hex(),
        "日本".encode("shift_jis").hex(),
        "bücher.example".encode("idna").decode(),
        int(fractions.Fraction(*DATABASE.execute("select * from numbers").fetchone())),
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
async def group() -> None:
    """Fails in a task."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(asyncio.to_thread(divide, 0))


@tool
def recurse() -> int:
    """Never ends."""
    return recurse() + 1
