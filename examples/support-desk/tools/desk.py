"""The desk's tools. They check nothing about who may do what: anchorite.toml does that."""

import json
from typing import Annotated

from anchorite import Field, ToolError, net, sink, store, tool

Customer = Annotated[str, "The customer's id.", Field(pattern="^[0-9]+$")]
Ticket = Annotated[str, "The ticket's id.", Field(pattern="^T[0-9]+$")]


@tool
def read_email(customer: Customer, ticket: Ticket) -> str:
    """Reads the e-mail that opened a ticket."""
    row = store.get("inbox", f"{customer}/{ticket}")
    if row is None:
        raise ToolError("there is no such e-mail")
    return str(json.loads(row)["text"])


@tool
def read_account(customer: Customer) -> str:
    """Reads a customer's account."""
    account = store.get("accounts", customer)
    if account is None:
        raise ToolError("there is no such customer")
    return account.decode()


@tool
def search_help(topic: str) -> str:
    """Searches the public help pages for refunds, shipping, warranty or passwords."""
    reply = net.fetch("help", "/help", params={"topic": topic})
    if reply.status != 200:
        raise ToolError("no page is about that")
    return reply.text


@tool
def refund(
    customer: Customer, ticket: Ticket, cents: Annotated[int, Field(ge=1)]
) -> str:
    """Refunds a customer. Over 5000 cents for one ticket, it waits for a supervisor."""
    return sink.pay("bank", cents, f"{customer}/{ticket}").decode()


@tool
def reply(ticket: Ticket, to: str, text: str, cc: list[str] | None = None) -> str:
    """Answers a ticket by e-mail."""
    mail = {"ticket": ticket, "to": [to, *(cc or [])], "text": text}
    return sink.publish("mail", json.dumps(mail)).decode()


@tool
def file_ticket(customer: Customer, ticket: Ticket, text: str) -> str:
    """Files an internal ticket about a customer, for the staff."""
    store.put("tickets", f"{customer}/{ticket}", text)
    return "filed"
