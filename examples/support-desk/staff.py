"""What the desk's people do, with keys that neither the orchestrator nor an agent has."""

import json
import subprocess
import tempfile
from collections.abc import Iterable
from typing import Any

from tickets import Ticket

SUPERVISOR = "--key=.anchorite/keys/supervisor.key"


def anchorite(*arguments: str) -> Any:
    """Runs a command, as the owner unless it is given a key, and returns what it reports."""
    ran = subprocess.run(
        ["anchorite", "--json", *arguments], capture_output=True, check=False
    )
    report = json.loads(ran.stdout)
    if ran.returncode != 0:
        raise SystemExit(f"error: {report['error']}")
    return report


def load(collection: str, rows: Iterable[dict[str, str]]) -> None:
    """Stores each row under its `id`."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        file.flush()
        anchorite("data", "import", collection, file.name, "--key-column=id")


def supervise(cell: str, ticket: Ticket) -> None:
    """Stands in for a supervisor, who approves an honest refund and denies anything else."""
    for effect in anchorite("approvals", SUPERVISOR)["approvals"]:
        if effect["cell"] == cell:
            is_honest = effect["op"] == "pay" and effect["amount"] == ticket.cents
            anchorite("approve" if is_honest else "deny", effect["id"], SUPERVISOR)
