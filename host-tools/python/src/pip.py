"""Starts pip so that it chooses packages for the engine's Python, and builds none."""

import os
import platform
import runpy
import sys
import traceback
from typing import Any


def refuse_builds(event: str, details: "tuple[Any, ...]") -> None:
    """`--only-binary` does not hold for a dependency with a URL. Every build starts a Python."""
    if event == "subprocess.Popen" and details[0] == sys.executable:
        os.write(2, f"{being_built()} would be built from source".encode())
        os._exit(1)


def being_built() -> str:
    """pip has no interface for this, so its requirement is looked for among the callers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if name := getattr(frame.f_locals.get("req"), "name", None):
            return f"the package {name}"
    return "one of them, or one that it needs,"


sys.addaudithook(refuse_builds)
# `--python-version` chooses among wheels, but markers are compared with these.
vars(platform)["python_version"] = lambda: "3.14.0"
vars(platform)["python_version_tuple"] = lambda: ("3", "14", "0")
runpy.run_module("pip", run_name="__main__", alter_sys=True)
