"""Asks the sandbox for an effect. If the gate refuses one, the call ends there."""

import sys

_MISSING = -1


class EffectError(Exception):
    """The effect was allowed, and failed."""


class MissingError(EffectError):
    """There is no such object or collection."""


def ask(
    name: str,
    target: str,
    first: str | bytes = b"",
    second: str | bytes = b"",
    amount: int = 0,
) -> bytes:
    """Calls the import `name` with the arguments that it takes, and returns its answer."""
    sandbox = sys.modules.get("_sandbox")
    if sandbox is None:
        raise EffectError("effects work only in the sandbox: use `anchorite tool try`")
    answered: tuple[int, bytes] = sandbox.effect(name, target, first, second, amount)
    status, answer = answered
    if status == _MISSING:
        raise MissingError(f"{name}: there is no {target!r}")
    if status < 0:
        raise EffectError(f"{name}: {answer.decode(errors='replace')}")
    return answer
