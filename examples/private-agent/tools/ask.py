"""An agent's loop, as a tool. The conversation stays in the VM, and only the answer leaves the call."""

import json
from collections.abc import Callable
from typing import Any

from anchorite import EffectError, ToolError, store, tool, tools

# A call may start 16 others, and each request to the model is one.
STEPS = 16
ORDERS = "Answer from the company's records. Search them, and read those that you need. Be brief."


# These are no tools of the VM's, since a cell can itself call each tool that it can have `ask` call.
def search(word: str) -> str:
    wanted = word.casefold()
    records = store.scan("records")
    keys = [key for key, text in records if wanted in text.decode().casefold()]
    return json.dumps(keys)


def read(key: str) -> str:
    text = store.get("records", key)
    return "error: there is no such record" if text is None else text.decode()


OFFERED: dict[str, tuple[Callable[[str], str], str, str]] = {
    "records_search": (search, "word", "Lists the keys of records that hold a word."),
    "records_read": (read, "key", "Reads one record."),
}
FUNCTIONS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": {parameter: {"type": "string"}},
                "required": [parameter],
            },
        },
    }
    for name, (_, parameter, description) in OFFERED.items()
]


def run(function: dict[str, str]) -> str:
    """The model is told of its mistakes, so that it can mend them."""
    if function["name"] not in OFFERED:
        return "error: there is no such tool"
    work, parameter, _ = OFFERED[function["name"]]
    try:
        argument = str(json.loads(function["arguments"])[parameter])
    except (KeyError, TypeError, ValueError):
        return f"error: give a JSON object with {parameter}"
    try:
        return work(argument)
    except EffectError as error:
        return f"error: {error}"


@tool
def ask(question: str) -> str:
    """Answers a question from the company's records."""
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": ORDERS},
        {"role": "user", "content": question},
    ]
    for _ in range(STEPS):
        try:
            reply = tools.invoke("private", {"messages": messages, "tools": FUNCTIONS})
        except EffectError as error:
            raise ToolError(str(error)) from None
        message = json.loads(reply)["choices"][0]["message"]
        text, calls = message.get("content"), message.get("tool_calls")
        if not calls:
            return str(text or "")
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for call in calls:
            result = run(call["function"])
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": result}
            )
    raise ToolError(f"the model gave no answer in {STEPS} steps")
