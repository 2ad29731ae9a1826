"""The engine's two entry points. With no tool selected, a call compiles one source file."""

import marshal
import os

import _sandbox

from . import bytecode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

selected: "Callable[[bytes], None] | None" = None


def prepare() -> None:
    """Takes one step of a build. With no input, starting the interpreter was the step."""
    header = os.read(0, 4)
    if header:
        bytecode.building = True
        # The compiler that builds the engine must start without all that this imports.
        from . import steps

        steps.take(os.read(0, int.from_bytes(header, "little")))
        bytecode.building = False
        bytecode.loaded.clear()


def start() -> None:
    data = b"".join(iter(lambda: os.read(0, 1 << 14), b""))
    if selected:
        selected(data)
    else:
        path, _, source = data.partition(b"\0")
        code = compile(source, path.decode(), "exec", dont_inherit=True)
        _sandbox.output(marshal.dumps(code))
