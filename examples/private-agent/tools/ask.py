"""An agent's loop, as a tool. The conversation stays in the VM, and only the answer leaves the call."""

import json
from typing import Any

from anchorite import EffectError, ToolError, tool, tools

# A call may start 16 others, and the last must be left for the model's answer.
STEPS = 15
ORDERS = "Answer from the company's records. Search them, and read those that you need. Be brief."
OFFERED = {
    "records_search": ("Lists the keys of the records that hold a word.", "word"),
    "records_read": ("Reads one record.", "key"),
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
    for name, (description, parameter) in OFFERED.items()
]


def run(function: dict[str, str]) -> str:
    """The model is told of its mistakes, so that it can mend them."""
    # The gate would refuse any other tool too, but its refusal ends the call.
    if function["name"] not in OFFERED:
        return "error: there is no such tool"
    try:
        return tools.invoke(function["name"], json.loads(function["arguments"]))
    except (EffectError, ValueError) as error:
        return f"error: {error}"


@tool
def ask(question: str) -> str:
    """Answers a question from the company's records."""
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": ORDERS},
        {"role": "user", "content": question},
    ]
    steps = 0
    while True:
        try:
            reply = tools.invoke("private", {"messages": messages, "tools": FUNCTIONS})
        except EffectError as error:
            raise ToolError(str(error)) from None
        message = json.loads(reply)["choices"][0]["message"]
        text, calls = message.get("content"), message.get("tool_calls")
        if not calls:
            return str(text or "")
        steps += 1 + len(calls)
        if steps > STEPS:
            raise ToolError(f"the model gave no answer in {STEPS} steps")
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        for call in calls:
            result = run(call["function"])
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": result}
            )
