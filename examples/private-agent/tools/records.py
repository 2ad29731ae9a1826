"""The tools that the loop offers to its model."""

from anchorite import ToolError, store, tool


@tool
def search(word: str) -> list[str]:
    """Lists the keys of the records that hold a word."""
    wanted = word.casefold()
    return [
        key for key, text in store.scan("records") if wanted in text.decode().casefold()
    ]


@tool
def read(key: str) -> str:
    """Reads one record."""
    text = store.get("records", key)
    if text is None:
        raise ToolError("there is no such record")
    return text.decode()
