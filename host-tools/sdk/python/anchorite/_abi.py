"""Asks the sandbox for an effect or a binding. If the gate refuses, the call ends there."""

import sys

_MISSING = -1


class EffectError(Exception):
    """The effect was allowed, and failed."""


class MissingError(EffectError):
    """There is no such object or collection."""


def binding(name: str) -> str | None:
    """What the call's cell is bound to, as in `binding("customer")`. No agent can change it."""
    sandbox = sys.modules.get("_sandbox")
    if sandbox is None:
        raise RuntimeError("bindings are only in the sandbox: use `anchorite tool try`")
    variables: bytes | None = sandbox.variables()
    if variables is None:
        raise RuntimeError(
            "there is no cell while a module loads; read a binding in the tool's function"
        )
    for variable in variables.decode().split("\0"):
        key, _, value = variable.partition("=")
        if key == f"ANCHORITE_BINDING_{name.upper()}":
            return value
    return None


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
