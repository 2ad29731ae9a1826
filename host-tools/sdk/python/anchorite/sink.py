"""Destinations that take posts and payments."""

from ._abi import ask


def publish(destination: str, body: str | bytes) -> bytes:
    """`publish`: posts `body`, and returns the reply's body. A status other than 2xx is a failure."""
    return ask("sink_publish", destination, body)


def pay(destination: str, amount: int, memo: str) -> bytes:
    """`pay`: pays from the cell's budget, and returns the reply's body. `amount` must be above zero."""
    return ask("sink_pay", destination, memo, amount=amount)
