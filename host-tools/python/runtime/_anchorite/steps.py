"""The steps of a build. Each makes one layer, and the host's build.rs gives their order."""

import contextlib
import gc
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader

import _sandbox
import anchorite

import _anchorite

from . import bytecode, imports, randomness, report, watch
from .function import Function
from .report import Mistake

_functions: list[Function] = []


def take(text: bytes) -> None:
    """Carries out one request, which an archive follows on standard input."""
    request = json.loads(text)
    try:
        if request["archive"]:
            _sandbox.mount(os.read(0, request["archive"]))
        answer = _STEPS[request["step"]](**request["arguments"])
    except BaseException as error:  # noqa: BLE001
        report.fail(error, building=True)
    _sandbox.output(json.dumps(answer).encode())


def _engine() -> None:
    sys.stdout = sys.stderr
    sys.argv = ["tool"]
    # `strptime` imports it on first use, which would cost more than most calls.
    importlib.import_module("_strptime")
    randomness.install()
    _settle()


def _packages(modules: list[str], native: list[str]) -> None:
    report.native_modules.update(native)
    sys.path.append(imports.PACKAGES)
    _import_ahead(modules)
    imports.compile_ahead(bytecode.loaded)
    _settle()


def _library(modules: list[str]) -> None:
    _import_ahead(modules)
    _settle()


def _source(main: str) -> list[dict[str, object]]:
    """Runs the user's file, and describes its tools."""
    sys.path.append(imports.TOOL)
    path = f"{imports.TOOL}/{main}"
    name = main.rpartition(".")[0]
    if not name.isidentifier() or name == "__main__" or imports.is_taken(name):
        name = "__tool__"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, path))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    with watch.users_code():
        spec.loader.exec_module(sys.modules[name])
        _import_for_functions()

    for declared in anchorite._declared:
        if declared.function.__module__ == name:
            function = Function(declared)
            if any(other.name == function.name for other in _functions):
                raise function.mistake(f"two tools are named {function.name}")
            _functions.append(function)
    if not _functions:
        help = "put @tool, from anchorite, above a function"
        raise Mistake(f"it has no tool; {help}", path, 1)
    _settle()
    return [{"name": tool.name, "account": tool.account} for tool in _functions]


def _select(index: int) -> None:
    _anchorite.selected = _functions[index].call


def _import_ahead(modules: list[str]) -> None:
    for name in modules:
        # If it matters, the user's own import fails in the same way, and shows their line.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def _import_for_functions() -> None:
    """Makes the imports in the user's functions now, so that a call neither waits nor fails."""
    # The list grows as modules are loaded.
    for code in bytecode.loaded:
        if not code.co_filename.startswith(imports.TOOL):
            continue
        for statement in imports.statements(code):
            if statement.is_in_function():
                try:
                    __import__(statement.module, fromlist=statement.members)
                except ImportError as error:
                    if not statement.may_fail():
                        message = "\n".join([str(error), *report.advice(error)])
                        raise statement.mistake(message) from None


def _settle() -> None:
    """Ends a layer. The collector will pass over its objects, which saves every call that work."""
    if "asyncio" in sys.modules:
        importlib.import_module("_anchorite.loop")
    randomness.check_unused()
    gc.collect()
    gc.freeze()


_STEPS: dict[str, Callable[..., object]] = {
    "engine": _engine,
    "survey": imports.survey,
    "packages": _packages,
    "library": _library,
    "source": _source,
    "select": _select,
}
