"""The references in a step's options, and those among them that lead to another step."""

import re
from collections.abc import Callable, Iterator

from lmkiln.step import Step

STEP, EACH = "step:", "each:"


def step_reference(value: str, prefix: str = STEP) -> tuple[str, str] | None:
    """The step and the file within its output, for `step:NAME` and `step:NAME/FILE`."""
    # A member's name ends in its setting, in brackets, and that may hold a path.
    found = re.fullmatch(rf"{prefix}([^/\[]*\[[^\]]*\]|[^/]*)(?:/(.*))?", value, re.DOTALL)
    return (found[1], found[2] or "") if found else None


def references(step: Step) -> Iterator[tuple[str, str]]:
    """Each reference that a step makes, with its option."""
    for option, mark in step.inputs().items():
        given = getattr(step, option) or []
        for value in [given] if isinstance(given, str) else given:
            if not (mark.is_name and mark.is_name(value)):
                yield option, value


def replace_references(step: Step, change: Callable[[str], str]) -> Step:
    given = {option: getattr(step, option) for option, _ in references(step)}
    changed = {
        option: change(old) if isinstance(old, str) else [change(value) for value in old]
        for option, old in given.items()
    }
    return step.model_copy(update={option: new for option, new in changed.items() if new != given[option]})
