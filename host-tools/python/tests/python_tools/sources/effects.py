"""A tool that asks for every effect."""

from anchorite import EffectError, net, sink, store, tool, tools


@tool
def everything() -> list[object]:
    """Reports what it was answered."""
    store.put("notes", "k", "é")
    store.delete("notes", "k")
    store.overwrite("notes", "k", b"\xff")
    store.erase("notes", "k")
    store.release("notes", "k", "public")
    store.create_collection("case-1")
    store.drop_collection("case-1")
    tools.spawn("other", {"n": 1})
    reply = net.fetch("api", "/v1", method="post", params={"q": "a&b"}, body={"n": 2})
    answers: list[object] = [
        store.get("notes", "missing"),
        list(store.keys("notes")),
        [(key, value.decode()) for key, value in store.scan("notes", "a", "z")],
        [reply.status, reply.json()],
        tools.invoke("other", {"n": 3}),
        sink.publish("feed", "news").decode(),
    ]
    try:
        sink.pay("bank", 5_000_000_000, "rent")
    except EffectError as error:
        answers.append(str(error))
    return answers
