"""A model's scores as a row of sums for each example, so that any resample of the examples is a matrix product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.events import Reporter
from lmkiln.step import Metrics
from lmkiln.trainers.evaluate.scores import language_metrics, score_tokens
from lmkiln.trainers.evaluate.texts import encode_texts
from lmkiln.trainers.inference import Model
from lmkiln.trainers.tasks.scoring import Numbers

_ROWS_AT_ONCE = 1024  # classes can be thousands
_MOST_GROUPS = 200


@dataclass(frozen=True)
class Tallies:
    rows: sparse.csr_array
    summarise: Callable[[Numbers], Metrics]
    rescore: Callable[[Sequence[int]], Metrics] | None = None
    """Scores any list of the rows the slow way. It also gives the metrics that no sum does, such as a rank's."""

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    @property
    def metrics(self) -> Metrics:
        return self.rescore(range(len(self))) if self.rescore else self.summarise(self.rows.sum(0))

    def resampled(self, metric: str, counts: NDArray[np.int64]) -> list[float]:
        """The metric for each row of `counts`, which says how often each example is drawn."""
        if self.rescore and metric not in self.summarise(self.rows.sum(0)):
            return [self.rescore(np.repeat(np.arange(len(self)), row).tolist())[metric] for row in counts]
        return [self.summarise(sums)[metric] for sums in counts @ self.rows]


def tally_examples(model: Model, examples: Sequence[Example]) -> Tallies:
    """A label that the model lacks, as a champion does one that is newer than it, counts as a mistake."""
    task, answers = model.task, model.answers([replace(example, label=None) for example in examples])
    if task.classes:
        wanted = {name for pair in zip(examples, answers, strict=True) for name, _ in task.judge(*pair).outcomes}
        task.classes = [*task.classes, *sorted(filter(None, wanted - {*task.classes}))]
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(examples), _ROWS_AT_ONCE))
    rows = sparse.vstack([sparse.csr_array(task.tallies(examples[part], answers[part])) for part in parts], "csr")

    def rescore(chosen: Sequence[int]) -> Metrics:
        return task.score([examples[row] for row in chosen], [answers[row] for row in chosen])

    return Tallies(rows, task.summarise, rescore)


def _groups(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Short documents are scored together, in full windows. The groups depend on the texts alone."""
    least, first, size = sum(map(len, texts)) / _MOST_GROUPS, 0, 0
    for end, text in enumerate(texts, 1):
        if (size := size + len(text)) >= least or end == len(texts):
            yield texts[first:end]
            first, size = end, 0


def tally_texts(model: Model, texts: Sequence[str], length: int | None, reporter: Reporter) -> Tallies:
    groups, rows = list(_groups(texts)), []
    for group in groups:
        pieces = list(encode_texts(iter(group), model.module.vocabulary))
        nats, scored = score_tokens(model, (tokens for tokens, _ in pieces), length)
        rows.append([nats, scored, sum(size for _, size in pieces)])
        reporter.progress(len(rows), len(groups), "scoring")
    return Tallies(sparse.csr_array(np.array(rows, float)), lambda sums: language_metrics(*sums.tolist()))
