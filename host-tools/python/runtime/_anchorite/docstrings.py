"""Splits a docstring into a description and those of its arguments, in Google's, NumPy's or Sphinx's style."""

import inspect
import re

_TITLES = r"(?:Args|Arguments|Parameters|Params|Keyword Args|Attributes)"
_GOOGLE = re.compile(rf"^{_TITLES}:[ ]*\n((?:[ ]+.*\n|\n)*)", re.MULTILINE)
_NUMPY = re.compile(rf"^{_TITLES}\n-+\n((?:(?!.+\n-+\n).*\n)*)", re.MULTILINE)
_SPHINX = re.compile(
    r"^:(param|ivar|type) (?:[^:\n]* )?(\w+):(.*\n(?:[ ]+.*\n)*)", re.MULTILINE
)
_GOOGLE_ENTRY = re.compile(r"(\w+) *(?:\(.*?\))? *:(.*)", re.DOTALL)
_NUMPY_ENTRY = re.compile(r"(\w+)[^\n]*(.*)", re.DOTALL)


def split(docstring: str | None) -> tuple[str, dict[str, str]]:
    text = inspect.cleandoc(docstring or "") + "\n"
    found = [
        (name, words) for kind, name, words in _SPHINX.findall(text) if kind != "type"
    ]
    text = _SPHINX.sub("", text)
    for section, entry in (_GOOGLE, _GOOGLE_ENTRY), (_NUMPY, _NUMPY_ENTRY):
        for body in section.findall(text):
            matches = filter(None, map(entry.match, _entries(body)))
            found += [(match[1], match[2]) for match in matches]
        text = section.sub("", text)
    return text.strip(), {name: " ".join(words.split()) for name, words in found}


def _entries(body: str) -> list[str]:
    """An entry goes on for as long as lines are indented further than its first."""
    return re.split(r"\n(?=\S)", inspect.cleandoc("\n" + body))
