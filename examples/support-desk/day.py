"""The orchestrator. It has new tickets arrive, and gives each to an agent in a cell of its own."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import agent
import mcp_stdio
import staff
import tickets
from anchorite_cells import AnchoriteError, open_cell

KEY = ".anchorite/keys/orchestrator.key"
AGENTS_AT_ONCE = 4


def handle(ticket: tickets.Ticket) -> None:
    tickets.record(ticket)
    # The bindings come from the desk's own records, and never from the e-mail's text.
    bindings = {
        "customer": ticket.customer,
        "email": tickets.address(ticket.customer),
        "ticket": ticket.id,
    }
    with (
        open_cell("ticket", bindings, key=KEY) as cell,
        mcp_stdio.connect(
            [cell.command, *cell.args],
            # A call that waits for a person sends progress.
            on_progress=lambda: staff.supervise(cell.name, ticket),
        ) as call,
    ):
        agent.work(call, **bindings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many tickets arrive")
    parser.add_argument("--seed", type=int, default=1, help="chooses the tickets")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("the count must be at least 1")

    first = max((int(it.id[1:]) + 1 for it in tickets.recorded()), default=0)
    new = [tickets.generate(options.seed, first + n) for n in range(options.count)]
    staff.load("accounts", map(tickets.account, tickets.CUSTOMERS))
    staff.load(
        "inbox", ({"id": f"{it.customer}/{it.id}", "text": it.text} for it in new)
    )

    started = time.monotonic()
    with ThreadPoolExecutor(AGENTS_AT_ONCE) as agents:
        list(agents.map(handle, new))
    print(f"Handled {len(new)} tickets in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    try:
        main()
    except AnchoriteError as error:
        raise SystemExit(f"error: {error}") from None
