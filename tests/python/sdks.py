"""Uses a model through the unmodified `openai`, `anthropic` and `openai-agents` packages.

Usage: sdks.py TASK MODEL URLS, where URLS is what `connect --listen --json` printed. It prints one object, with
what each client got. The task `loop` offers a tool and goes on until the model stops calling it, `answer` asks
one question, and `fail` expects each stream to raise.
"""

import asyncio
import json
import sys
from collections.abc import Callable
from typing import Any

import agents
import anthropic
import openai
from agents.mcp import MCPServerStreamableHttp

TASK, MODEL, URLS = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
QUESTION = "What is the capital of France?"
LIMIT = 24
SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
}
OPENAI = openai.OpenAI(base_url=URLS["openai_url"], api_key="unused")
ANTHROPIC = anthropic.Anthropic(base_url=URLS["anthropic_url"], api_key="unused")


def options(tool: dict[str, Any]) -> dict[str, Any]:
    return {"model": MODEL, "tools": [tool]} if TASK == "loop" else {"model": MODEL}


def chat(streams: bool) -> str:
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    tool = {"type": "function", "function": {"name": "echo", "parameters": SCHEMA}}
    request = {"messages": messages, "max_tokens": LIMIT, **options(tool)}
    while True:
        reply: Any
        if streams:
            with OPENAI.chat.completions.stream(**request) as stream:
                reply = stream.until_done().current_completion_snapshot
        else:
            reply = OPENAI.chat.completions.create(**request)
        message = reply.choices[0].message
        if not message.tool_calls:
            return str(message.content)
        messages.append(message)
        for call in message.tool_calls:
            result = json.loads(call.function.arguments)["text"]
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": result}
            )


def responses(streams: bool) -> str:
    items: list[Any] = [{"role": "user", "content": QUESTION}]
    tool = {"type": "function", "name": "echo", "parameters": SCHEMA}
    request = {"input": items, "max_output_tokens": LIMIT, **options(tool)}
    while True:
        if streams:
            reply = list(OPENAI.responses.create(stream=True, **request))[-1].response
        else:
            reply = OPENAI.responses.create(**request)
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return str(reply.output_text)
        items += reply.output
        for call in calls:
            result = json.loads(call.arguments)["text"]
            items.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": result,
                }
            )


def messages(streams: bool) -> str:
    turns: list[Any] = [{"role": "user", "content": QUESTION}]
    request = {
        "messages": turns,
        "max_tokens": LIMIT,
        **options({"name": "echo", "input_schema": SCHEMA}),
    }
    while True:
        reply: Any
        if streams:
            with ANTHROPIC.beta.messages.stream(
                betas=["interleaved-thinking-2025-05-14"], **request
            ) as stream:
                reply = stream.get_final_message()
        else:
            reply = ANTHROPIC.messages.create(**request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return str(reply.content[-1].text)
        results = [
            {"type": "tool_result", "tool_use_id": it.id, "content": it.input["text"]}
            for it in calls
        ]
        turns += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


async def run_agent(streams: bool) -> str:
    """In a loop, its tools are the VM's own, by MCP."""
    client = openai.AsyncOpenAI(base_url=URLS["openai_url"], api_key="unused")
    server = MCPServerStreamableHttp(
        {"url": URLS["url"], "timeout": 120}, client_session_timeout_seconds=120
    )
    async with client, server:
        agent = agents.Agent(
            name="assistant",
            model=agents.OpenAIResponsesModel(MODEL, client),
            model_settings=agents.ModelSettings(max_tokens=LIMIT),
            mcp_servers=[server] if TASK == "loop" else [],
        )
        if not streams:
            return str((await agents.Runner.run(agent, QUESTION)).final_output)
        run = agents.Runner.run_streamed(agent, QUESTION)
        async for _ in run.stream_events():
            pass
        return str(run.final_output)


def agent(streams: bool) -> str:
    return asyncio.run(run_agent(streams))


def raised(client: Callable[[bool], str]) -> str:
    try:
        return f"nothing was raised, and it got {client(True)}"
    except (openai.APIError, anthropic.APIError) as error:
        return f"raised {error}"


def main() -> dict[str, Any]:
    agents.set_tracing_disabled(True)
    clients = [chat, responses, messages, agent]
    if TASK == "fail":
        return {client.__name__: raised(client) for client in clients}
    question: Any = [{"role": "user", "content": QUESTION}]
    return {
        "answers": {
            client.__name__: [client(False), client(True)] for client in clients
        },
        "count": ANTHROPIC.messages.count_tokens(
            model=MODEL, messages=question
        ).input_tokens,
        "dimensions": len(
            OPENAI.embeddings.create(model=MODEL, input=[QUESTION]).data[0].embedding
        ),
        "models": [model.id for model in ANTHROPIC.models.list()],
    }


if __name__ == "__main__":
    print(json.dumps(main()))
