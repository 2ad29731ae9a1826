"""Opens a cell for one job, by running the `anchorite` command. Copy this file into your project."""

import json
import os
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

__all__ = ["AnchoriteError", "Cell", "open_cell"]

_Path = str | os.PathLike[str]


class AnchoriteError(Exception):
    """The command failed. Its `status` is 1 for a refusal, 2 for bad input, and 3 for no VM."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Cell:
    """A live cell. `command` with `args` is an MCP server on standard input and output."""

    id: str
    name: str
    file: Path
    command: str
    args: list[str]


@contextmanager
def open_cell(
    template: str,
    bindings: Mapping[str, str] | None = None,
    *,
    key: _Path,
    url: str | None = None,
    pins: _Path | None = None,
    project: _Path | None = None,
    name: str | None = None,
    untrusted: bool = False,
    receipts: _Path | None = None,
    command: str = "anchorite",
) -> Iterator[Cell]:
    """Makes a cell from a template. However the block ends, it revokes it and removes its file.

    Args:
        template: The name of a `[templates]` table.
        bindings: A value for each name that the template binds.
        key: The private key of a principal who may use the template.
        url: The VM. By default it is the test boot of `project`.
        pins: What the VM must prove itself to be, with the same default.
        project: A project's folder. By default it is the current one.
        name: The cell's name. By default it is the template's, with a random ending.
        untrusted: Whether the agent's prompt holds text from outside.
        receipts: A file to add each call's receipt to. By default they go with the cell's file.
        command: The `anchorite` command.
    """
    # Every value is joined to its option or follows `--`, so that none is read as an option.
    terms = [f"--template={template}", *(["--untrusted"] if untrusted else [])]
    for binding, value in (bindings or {}).items():
        if "=" in binding:
            raise ValueError(f"{binding!r} is not the name of a binding")
        if not isinstance(value, str):
            raise TypeError(f"the binding {binding} must be a string")
        terms.append(f"--bind={binding}={value}")
    if name is None:
        name = f"{template[:47]}-{secrets.token_hex(8)}"
    if os.sep in command:
        command = os.path.abspath(command)
    folder = os.path.abspath(project or ".")
    common = ["--json", *_path_option("key", key), *_path_option("pins", pins)]
    if url is not None:
        common.append(f"--url={url}")

    with tempfile.TemporaryDirectory(prefix="anchorite-cell-") as private:
        file = Path(private, "cell.json").absolute()
        new = [command, "cell", "new", *common, *terms, f"--out={file}", "--", name]
        cell_id = _run(new, folder)["cell"]["id"]
        try:
            args = ["connect", f"--cell={file}", *_path_option("receipts", receipts)]
            yield Cell(cell_id, name, file, command, args)
        finally:
            _run([command, "cell", "revoke", *common, "--", cell_id], folder)


def _path_option(option: str, path: _Path | None) -> list[str]:
    return [] if path is None else [f"--{option}={os.path.abspath(path)}"]


def _run(arguments: list[str], folder: str) -> Any:
    ran = subprocess.run(
        arguments,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if ran.returncode == 0:
        return json.loads(ran.stdout)
    try:
        message = json.loads(ran.stdout)["error"]
    except (ValueError, KeyError):
        message = ran.stderr.strip() or f"anchorite ended with status {ran.returncode}"
    raise AnchoriteError(message, ran.returncode)
