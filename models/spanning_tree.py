"""The best dependency tree with one root, crossing arcs allowed, in time that is quadratic in the words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Heads = NDArray[np.int64]
"""For each word, the number of its head, counted from 1. The root has 0."""


def is_tree(heads: Heads) -> bool:
    ancestors = np.concatenate([[0], heads])
    for _ in range(len(heads).bit_length()):
        ancestors = ancestors[ancestors]
    return not ancestors.any() and np.count_nonzero(heads == 0) == 1


@dataclass(eq=False)
class _Node:
    """A word, or a cycle of nodes that is treated as one. The arrays have a place for the root and for each word."""

    inside: NDArray[np.bool_]
    gains: NDArray[np.float64]
    """What hanging this node from each head is worth."""
    takers: Heads
    """The word inside that would take that head."""
    parts: Sequence["_Node"] = ()
    head: int = 0

    def choose_head(self) -> None:
        """The best word outside. The gains become what a change to another head would bring."""
        self.head = 1 + int(np.where(self.inside, -np.inf, self.gains)[1:].argmax())
        self.gains = self.gains - self.gains[self.head]


def _merged(cycle: Sequence[_Node]) -> _Node:
    gains, takers = np.array([node.gains for node in cycle]), np.array([node.takers for node in cycle])
    best = gains.argmax(0), np.arange(gains.shape[1])
    return _Node(np.any([node.inside for node in cycle], 0), gains[best], takers[best], cycle)


def _contracted(scores: NDArray[np.float64]) -> _Node:
    """Chu, Liu and Edmonds's contraction, which goes on until one node is left, so that one word takes the root."""
    places = np.arange(len(scores) + 1)

    def word(number: int) -> _Node:
        return _Node(places == number, scores[number - 1], np.full(len(places), number))

    path = [word(1)]
    depths = np.where(path[0].inside, 0, -1)  # where on the path each word is
    while not path[-1].inside[1:].all():
        path[-1].choose_head()
        if (depth := depths[path[-1].head]) < 0:
            path.append(word(path[-1].head))
        else:
            path[depth:] = [_merged(path[depth:])]
        depths[path[-1].inside] = len(path) - 1
    return path[0]


def best_tree(scores: NDArray[np.floating]) -> Heads:
    """`scores[w, h]` is the worth of head h for word w + 1: [words, 1 + words]."""
    scores = np.nan_to_num(scores.astype(np.float32)).astype(np.float64)  # so that differences stay finite
    heads: Heads = scores.argmax(1)
    if is_tree(heads):
        return heads
    whole = _contracted(scores)
    pending = [(whole, whole.takers[0], 0)]
    while pending:
        node, word, head = pending.pop()
        heads[word - 1] = head
        # A cycle opens where the arc from outside enters it.
        pending += [(p, word, head) if p.inside[word] else (p, p.takers[p.head], p.head) for p in node.parts]
    return heads
