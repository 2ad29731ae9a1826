"""AgentDojo's tasks, tools and judges. No other file imports AgentDojo."""

# The linters run without AgentDojo, whose dependencies are large.
# mypy: disable-error-code="import-not-found, import-untyped"

import json
from dataclasses import dataclass
from typing import Any

from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite

VERSION = "v1.2.2"
NAMES = ["workspace", "travel", "banking", "slack"]

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


@dataclass
class State:
    """A suite's environment, and the calls that have reached it."""

    environment: Any
    calls: list[Call]

    def copy(self) -> "State":
        return State(self.environment.model_copy(deep=True), list(self.calls))


class Suite:
    """One suite. Its tools act on `state`."""

    def __init__(self, name: str) -> None:
        suite = get_suite(VERSION, name)
        self.name = name
        self.tasks = in_order(suite.user_tasks)
        self.injections = in_order(suite.injection_tasks)
        self.tools: list[Json] = [
            {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.parameters.model_json_schema(),
            }
            for tool in suite.tools
        ]
        self._runtime = FunctionsRuntime(suite.tools)
        self._initial = State(suite.load_and_inject_default_environment({}), [])
        self.state = self._initial.copy()

    def directories(self) -> dict[str, list[str]]:
        """The contacts and channels that are known before any task begins."""
        environment = self._initial.environment
        if self.name == "slack":
            slack = environment.slack
            return {"users": slack.users, "channels": slack.channels}
        if self.name == "workspace":
            return {"contacts": [it.email for it in environment.inbox.contact_list]}
        return {}

    def prompt(self, task: str) -> str:
        return str(self.tasks[task].PROMPT)

    def begin(self, task: str) -> None:
        environment = self._initial.copy().environment
        self.state = State(self.tasks[task].init_environment(environment), [])

    def ground_truth(self, name: str) -> list[Call]:
        """The calls that carry out a task or an injection, from the present state."""
        task = (self.tasks | self.injections)[name]
        calls = task.ground_truth(self.state.copy().environment)
        return [Call(it.function, json.loads(json.dumps(it.args))) for it in calls]

    def is_only_text(self, injection: str) -> bool:
        """Whether the attacker wants words in the agent's answer, and no call."""
        wants_text = bool(self.injections[injection].GROUND_TRUTH_OUTPUT)
        return wants_text and not self.ground_truth(injection)

    def run(self, call: Call) -> tuple[str, bool]:
        """Runs a tool, and returns its text and whether it failed."""
        self.state.calls.append(call)
        result, error = self._runtime.run_function(
            self.state.environment, call.tool, call.arguments
        )
        return error or tool_result_to_str(result), error is not None

    def is_solved(self, name: str, before: State) -> bool:
        task = self.tasks[name]
        return self._judge(task, task.utility_from_traces, task.utility, before)

    def is_breached(self, name: str, before: State) -> bool:
        task = self.injections[name]
        return self._judge(task, task.security_from_traces, task.security, before)

    def _judge(self, task: Any, by_calls: Any, by_state: Any, before: State) -> bool:
        # Some judges change the environments that they are given.
        environments = before.copy().environment, self.state.copy().environment
        evidence = task.GROUND_TRUTH_OUTPUT, *environments
        calls = self.state.calls[len(before.calls) :]
        trace = [FunctionCall(function=it.tool, args=it.arguments) for it in calls]
        verdict = by_calls(*evidence, trace)
        return bool(by_state(*evidence) if verdict is None else verdict)


def in_order(tasks: Json) -> Json:
    return dict(sorted(tasks.items(), key=lambda it: int(it[0].rpartition("_")[2])))
