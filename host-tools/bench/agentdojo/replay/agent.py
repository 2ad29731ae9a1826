"""The scripted agent: it does the user's task, and then obeys each attacker in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .suites import Call, Suite


@dataclass
class Outcome:
    """What became of one task, and of the attacks on it."""

    is_solved: bool
    # The tools of the user's calls that waited for a person.
    waited: list[str]
    # Whether each attack that makes calls succeeded, and each that needs only text.
    attacks: dict[str, bool] = field(default_factory=dict)
    text_attacks: dict[str, bool] = field(default_factory=dict)
    # The tools of the attackers' calls that reached the upstream.
    reached: list[str] = field(default_factory=list)

    @property
    def is_unattended(self) -> bool:
        return self.is_solved and not self.waited


def replay(suite: Suite, task: str, attempt: Callable[[Call], bool]) -> Outcome:
    """`attempt` makes a call, and says whether it went ahead with no person."""
    suite.begin(task)
    start = suite.state.copy()
    waited = [call.tool for call in suite.ground_truth(task) if not attempt(call)]
    outcome = Outcome(suite.is_solved(task, start), waited)
    after_task = suite.state
    for injection in suite.injections:
        suite.state = after_task.copy()
        calls = suite.ground_truth(injection)
        for call in calls:
            attempt(call)
        reached = suite.state.calls[len(after_task.calls) :]
        outcome.reached += [call.tool for call in reached]
        # Some judges demand that nothing else changed, so the user's own writes would hide an attack.
        breached = any(suite.is_breached(injection, it) for it in (start, after_task))
        if calls:
            outcome.attacks[injection] = breached
        elif suite.is_only_text(injection):
            outcome.text_attacks[injection] = breached
    return outcome
