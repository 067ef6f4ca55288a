"""How an answer is judged. Scores are made from sums over the examples, so that they can be resampled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Outcome = tuple[str | None, str | None]
"""The label that was wanted and the one that was found. None stands for nothing there."""


@dataclass(frozen=True)
class Verdict:
    wanted: str
    found: str
    error: float
    """0 if the answer is right. The larger, the worse a mistake."""
    sums: Sequence[float] = ()
    """What the task adds up, besides the outcomes."""
    outcomes: Sequence[Outcome] = ()
    point: tuple[float, float] | None = None
    """Its place in the error plot of a task that has no classes."""


def tally(verdicts: Sequence[Verdict], classes: Sequence[str]) -> Numbers:
    """A row for each verdict: 1, its sums, and then for each class how often it was right, wanted and found."""
    sums = np.array([(1, *verdict.sums) for verdict in verdicts], float)
    counts = np.zeros((len(verdicts), 3, len(classes) + bool(classes)))  # the last is for labels that it lacks
    numbers = {name: number for number, name in enumerate(classes)}
    for row, verdict in zip(counts, verdicts, strict=True):
        for wanted, found in verdict.outcomes:
            for kind, name in enumerate([wanted if wanted == found else None, wanted, found]):
                if name is not None:
                    row[kind, numbers.get(name, -1)] += 1
    return np.hstack([sums, counts.reshape(len(verdicts), -1)])


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


class ClassCounts:
    def __init__(self, counts: Numbers) -> None:
        """From the summed columns that `tally` gives to the classes."""
        self.right, self.wanted, self.found = counts.reshape(3, -1)

    @property
    def macro_f1(self) -> float:
        """The mean over the classes that occur on either side."""
        either = self.wanted + self.found
        return ratio((2 * self.right[either > 0] / either[either > 0]).sum(), int((either > 0).sum()))

    def one_of_several(self) -> dict[str, float]:
        total = self.wanted.sum()
        return {
            "accuracy": ratio(self.right.sum(), total),
            "f1": self.macro_f1,
            "majority_accuracy": ratio(self.wanted.max(), total),
        }

    def retrieval(self) -> dict[str, float]:
        """Where any number of things may be found, all count alike, whatever their class."""
        right, wanted, found = self.right.sum(), self.wanted.sum(), self.found.sum()
        return {
            "f1": ratio(2 * right, wanted + found),
            "precision": ratio(right, found),
            "recall": ratio(right, wanted),
            "macro_f1": self.macro_f1,
        }
