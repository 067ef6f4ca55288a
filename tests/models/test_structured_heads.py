"""Trees and texts are the best that there are, by brute force and by networkx."""

from itertools import product

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lmkiln.models.beam_search import END, beam_search
from lmkiln.models.lstm_decoder import LstmDecoder
from lmkiln.models.spanning_tree import best_tree, is_tree


def valid(heads):
    graph = nx.DiGraph((head, word) for word, head in enumerate(heads, 1))
    return list(heads).count(0) == 1 and nx.is_arborescence(graph)


def worth(scores, heads):
    return scores[np.arange(len(heads)), heads].sum()


TREES = {n: [heads for heads in product(range(n + 1), repeat=n) if valid(heads)] for n in range(1, 5)}


def test_trees_are_told_from_other_graphs():
    assert [heads for heads in product(range(5), repeat=4) if is_tree(np.array(heads))] == TREES[4]
    assert is_tree(np.arange(300))


@given(words=st.integers(1, 4), seed=st.integers(0, 999), liking_for_the_root=st.integers(-3, 3))
def test_the_tree_is_the_best_of_all_even_among_ties(words, seed, liking_for_the_root):
    scores = np.random.default_rng(seed).integers(-3, 3, (words, words + 1)).astype(float)
    scores[:, 0] += liking_for_the_root
    heads = best_tree(scores)
    assert tuple(heads) in TREES[words]
    assert worth(scores, heads) == max(worth(scores, tree) for tree in TREES[words])


@pytest.mark.parametrize("words", [7, 12, 20, 30])
def test_larger_trees_agree_with_networkx(words):
    scores = np.random.default_rng(words).normal(size=(words, words + 1))
    scores[:, 0] += 2
    graph = nx.DiGraph()
    for word, head in product(range(1, words + 1), range(words + 1)):
        if head != word:  # a second root would cost more than any tree gains
            graph.add_edge(head, word, weight=1000 + scores[word - 1, head] - 500 * (head == 0))
    theirs = sorted(nx.maximum_spanning_arborescence(graph).edges, key=lambda edge: edge[1])
    assert best_tree(scores).tolist() == [head for head, _ in theirs]


@pytest.mark.parametrize("value", [0, np.nan, -np.inf, np.inf])
def test_any_scores_give_a_tree(value):
    assert valid(best_tree(np.full((1100, 1101), value)).tolist())


def test_a_beam_that_keeps_everything_finds_the_best_text_and_one_beam_is_greedy():
    chances = (2 * torch.randn(8, 3, 3, generator=torch.Generator().manual_seed(0))).log_softmax(2)
    limits = torch.tensor([3, 3, 3, 3, 2, 2, 1, 0])

    def step(last, state, fixed):
        return fixed[0].gather(1, last[..., None].expand(-1, -1, 3)), state

    def mean(table, text):
        return float(table[[END, *text], [*text, END]].mean())

    wide, greedy = (beam_search(step, [], [chances], limits, beams) for beams in (27, 1))
    for table, limit, best, first in zip(chances, limits.tolist(), wide, greedy, strict=True):
        texts = [list(text) for length in range(limit + 1) for text in product((1, 2), repeat=length)]
        assert best.score == pytest.approx(max(mean(table, text) for text in texts), abs=1e-5)
        assert best.score == pytest.approx(mean(table, best.tokens), abs=1e-5)
        text = [END]
        while len(text) <= limit and (token := int(table[text[-1]].argmax())) != END:
            text.append(token)
        assert first.tokens == text[1:]
    assert [found.tokens for found in wide] != [found.tokens for found in greedy]


@pytest.mark.parametrize("attention", [True, False])
def test_search_scores_a_text_as_training_does_whatever_is_beside_it(attention, monkeypatch):
    monkeypatch.setattr("lmkiln.models.lstm_decoder._SMOOTHING", 0)
    torch.manual_seed(0)
    decoder = LstmDecoder(16, 9, attention).eval().requires_grad_(False)
    states, lengths = torch.randn(4, 7, 16), torch.tensor([7, 2, 5, 1])
    real = torch.arange(7) < lengths[:, None]
    for row, found in enumerate(decoder(states, real, limits=2 * lengths, beams=3)):
        alone = states[row : row + 1, : lengths[row]], real[row : row + 1, : lengths[row]]
        assert decoder(*alone, limits=2 * lengths[row : row + 1], beams=3)[0].tokens == found.tokens
        loss = decoder(*alone, torch.tensor([[*found.tokens, END, -1]]))
        assert -float(loss) / (len(found.tokens) + 1) == pytest.approx(found.score, abs=1e-4)
