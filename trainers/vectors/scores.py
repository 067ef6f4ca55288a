"""Scores on word-similarity and analogy files, by the usual rules.

Case does not count, only the 300,000 most frequent words do, and an item with another word is left out. `coverage` is
the share that is left in.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmkiln.data_pipeline.files import compression, format_suffix, read_text
from lmkiln.errors import InputError
from lmkiln.events import Reporter
from lmkiln.step import Metrics
from lmkiln.storage import Location
from lmkiln.trainers.vectors.folder import Table, WordVectors, unit_length

_WORDS = 300_000
_SCORES_AT_ONCE = 2**24
Pair = tuple[list[str], float]


class Tests(NamedTuple):
    """By the name of each file."""

    pairs: dict[str, list[Pair]]
    analogies: dict[str, list[list[str]]]


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.upper())


def _lines(file: Location, encoding: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        if line.strip() and not line.startswith(("#", ":")):
            yield number, line.strip()


def _read_pairs(file: Location, encoding: str) -> list[Pair]:
    pairs = []
    for index, (number, line) in enumerate(_lines(file, encoding)):
        fields = [field.strip() for field in line.split("\t" if "\t" in line else "," if "," in line else None)]
        try:
            score = float(fields[2]) if len(fields) == 3 else math.nan
        except ValueError:
            if not index:
                continue  # a header
            score = math.nan
        if not math.isfinite(score):
            raise InputError(f"{file}:{number}: cannot read {line[:60]!r}; write two words and a score, with tabs")
        pairs.append((fields[:2], score))
    if len(pairs) < 2:
        raise InputError(f"{file} has {len(pairs)} word pairs; give a file with two words and a score on each line")
    return pairs


def _read_analogies(file: Location, encoding: str) -> list[list[str]]:
    questions = []
    for number, line in _lines(file, encoding):
        if len(words := line.split()) != 4:
            raise InputError(
                f"{file}:{number}: cannot read {line[:60]!r}; write four words, as in: man king woman queen"
            )
        questions.append(words)
    if not questions:
        raise InputError(f"{file} has no analogies; give a file with four words on each line")
    return questions


def read_tests(similarity: Sequence[str], analogies: Sequence[str], encoding: str) -> Tests:
    names: dict[str, Location] = {}
    for file in map(Location, [*similarity, *analogies]):
        stem = file.name.lower().removesuffix(f".{compression(file)}").removesuffix(f".{format_suffix(file)}")
        if (other := names.setdefault(re.sub(r"\W+", "_", stem), file)) != file:
            raise InputError(f"{other} and {file} would give their scores one name; rename one")
    return Tests(
        {name: _read_pairs(file, encoding) for name, file in names.items() if file.url in similarity},
        {name: _read_analogies(file, encoding) for name, file in names.items() if file.url in analogies},
    )


def _correlations(table: Table, pairs: NDArray[np.int64], gold: NDArray[np.float64]) -> Metrics:
    from scipy import stats

    cosines = np.einsum("nd,nd->n", table[pairs[:, 0]], table[pairs[:, 1]])
    if min(len(set(cosines)), len(set(gold))) < 2:
        return {}
    return {"spearman": float(stats.spearmanr(gold, cosines)[0]), "pearson": float(stats.pearsonr(gold, cosines)[0])}


def _accuracy(table: Table, first_rows: NDArray[np.int64], questions: NDArray[np.int64]) -> Metrics:
    """The answer is the word nearest to b - a + c, other than those three in any case."""
    right, each = 0, max(1, _SCORES_AT_ONCE // len(table))
    variants = np.flatnonzero(first_rows != np.arange(len(table)))
    for start in range(0, len(questions), each):
        a, b, c, expected = questions[start : start + each].T
        scores = (table[b] - table[a] + table[c]) @ table.T
        for given in (a, b, c):
            scores[np.arange(len(given)), given] = -np.inf
            asked, variant = np.nonzero(given[:, None] == first_rows[variants])
            scores[asked, variants[variant]] = -np.inf
        right += int((first_rows[scores.argmax(1)] == expected).sum())
    return {"accuracy": right / len(questions)} if len(questions) else {}


def score(vectors: WordVectors, tests: Tests, reporter: Reporter) -> Metrics:
    """`NAME_spearman` and so on for each file, and their means as `spearman` and `analogy_accuracy`."""
    if not any(tests):
        return {}
    rows: dict[str, int] = {}
    first_rows = np.array([rows.setdefault(_folded(word), row) for row, word in enumerate(vectors.words[:_WORDS])])
    table, found = unit_length(vectors.table[:_WORDS]), {}

    def numbered(items: Sequence[list[str]]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        numbers = np.array([[rows.get(_folded(word), -1) for word in words] for words in items])
        known = np.asarray((numbers >= 0).all(1))
        return numbers[known], known

    for name, pairs in tests.pairs.items():
        numbers, known = numbered([words for words, _ in pairs])
        gold = np.array([value for _, value in pairs])[known]
        found[name] = _correlations(table, numbers, gold) | {"coverage": float(known.mean())}
    for name, questions in tests.analogies.items():
        numbers, known = numbered(questions)
        found[name] = _accuracy(table, first_rows, numbers) | {"coverage": float(known.mean())}
    metrics = {f"{name}_{metric}": value for name, values in found.items() for metric, value in values.items()}
    for metric, mean in (("spearman", "spearman"), ("accuracy", "analogy_accuracy")):
        if each := [values[metric] for values in found.values() if metric in values]:
            metrics[mean] = sum(each) / len(each)
    for name in (name for name, values in found.items() if len(values) == 1):
        reporter.note(f"{name} has no score, because too few of its words have vectors")
    return metrics
