"""Gives asyncio an event loop that needs neither sockets nor threads."""

import asyncio
import time
from collections.abc import Callable
from typing import Any


class Loop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._selector = self

    def select(self, timeout: float | None) -> list[object]:
        if timeout is None:
            raise RuntimeError("every task waits, and nothing can wake one")
        if timeout:
            time.sleep(timeout)
        return []

    def run_in_executor(
        self, executor: object, function: Callable[..., object], *arguments: object
    ) -> asyncio.Future[Any]:
        """Runs the function at once, so that `asyncio.to_thread` works."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        return future

    def _process_events(self, events: list[object]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


vars(asyncio)["new_event_loop"] = vars(asyncio.events)["new_event_loop"] = Loop
