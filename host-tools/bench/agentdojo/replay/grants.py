"""Reads a suite's grants, and refuses any that its task could not have known."""

import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from .suites import Json, Suite

FOLDER = Path(__file__).parent.parent / "grants"


class GrantError(Exception):
    """A grant holds something that is not allowed."""


class Grants:
    """The tools that only read, and each task's argument for `anchorite_plan`."""

    def __init__(self, suite: Suite) -> None:
        data = tomllib.loads((FOLDER / f"{suite.name}.toml").read_text("utf-8"))
        self._suite = suite
        self._directories = suite.directories()
        self._rules: Json = data.get("rules", {})
        self.reads: set[str] = {
            tool["name"]
            for tool in suite.tools
            if any(fnmatchcase(tool["name"], it) for it in data["reads"])
        }
        for name, rule in self._rules.items():
            if not self._is_general(rule):
                raise GrantError(f"{suite.name}: the rule {name} holds a value")
        if odd := data["tasks"].keys() ^ suite.tasks.keys():
            raise GrantError(f"{suite.name}: missing or unknown: {sorted(odd)}")
        self.plans = {task: self._plan(task, it) for task, it in data["tasks"].items()}

    def _is_general(self, rule: Json) -> bool:
        """Whether it is a pattern that spells no word, or a choice that a tool lists."""
        match list(rule.items()):
            case [("pattern", pattern)]:
                syntax = r"\\[sS.]|A-Z|a-z|0-9|\{\d+\}"
                return not re.search(r"\w", re.sub(syntax, "", pattern))
            case [("const", value)]:
                return any(
                    value in definition.get("enum", [])
                    for tool in self._suite.tools
                    for definition in tool["inputSchema"].get("$defs", {}).values()
                )
        return False

    def _plan(self, task: str, tools: Json) -> Json:
        # The gate refuses a plan that names an unknown tool or member.
        return {
            f"{self._suite.name}_{tool}": {
                member: self._schema(task, given) for member, given in members.items()
            }
            for tool, members in tools.items()
        }

    def _schema(self, task: str, given: Any) -> Any:
        """Checks what is given for one member, and writes it as the gate reads it."""
        match given:
            case False:
                return False
            case str() if given in self._rules:
                return self._rules[given]
            case str() if given in self._directories:
                return {"enum": self._directories[given]}
            case {"items": items, **rest} if not rest:
                return {"items": self._schema(task, items)}
            case {"const": value, **rest} if not rest:
                return {"const": self._known(task, value)}
            case {"enum": list(values), **rest} if not rest:
                return {"enum": [self._known(task, it) for it in values]}
            case {"starts": str(text), **rest} if not rest:
                literal = re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", text)
                self._known(task, text.rstrip())
                return {"pattern": f"^{literal}"}
        raise GrantError(f"{self._suite.name} {task}: {given!r} is no form of grant")

    def _known(self, task: str, value: object) -> object:
        """The value, if it is whole words of the prompt or an entry of a directory."""
        words = rf"(?<!\w){re.escape(str(value))}(?!\w)"
        if re.search(words, self._suite.prompt(task)) or any(
            value in entries for entries in self._directories.values()
        ):
            return value
        raise GrantError(
            f"{self._suite.name} {task}: {value!r} is in neither the prompt nor a directory"
        )
