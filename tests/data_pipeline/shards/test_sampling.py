import os
import subprocess
import sys

import numpy as np
import pytest

from lmkiln.data_pipeline.shards import reader
from lmkiln.data_pipeline.shards.masking import mask_tokens
from lmkiln.data_pipeline.shards.reader import SHUFFLED_SHARDS, ShardSet
from lmkiln.data_pipeline.shards.sampling import HeldOutWindows, ShuffledWindows
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.errors import InputError
from lmkiln.storage import Location
from tests.data_pipeline.shards.corpora import ids_of, numbered_vocabulary, words, write_shards

HELD_OUT = [{"text": "w2999", "split": "valid"}]
PRINT_ORDER = """
import sys
from lmkiln.data_pipeline.shards.reader import ShardSet
from lmkiln.data_pipeline.shards.sampling import ShuffledWindows
from lmkiln.storage import Location
print(ShuffledWindows(ShardSet(Location(sys.argv[1])).train, 1, 0).read(range(100))[0].tolist())
"""


def sized_shards(folder, sizes):
    """Shards with these numbers of tokens."""
    starts = np.cumsum([0, *sizes])
    parts = [[words(start, start + size - 1)] for start, size in zip(starts, sizes, strict=False)]
    return Location.of(write_shards(folder, [*parts, HELD_OUT]))


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return sized_shards(tmp_path_factory.mktemp("many"), [28] * 96)


@pytest.fixture
def opened(monkeypatch):
    names, map_blocks = [], reader.map_blocks
    monkeypatch.setattr(reader, "map_blocks", lambda *given: names.append(given[1]["name"]) or map_blocks(*given))
    return names


@pytest.mark.parametrize(("sizes", "readers"), [([7, 3, 1], 2), ([16], 4), ([100], 2)])
def test_readers_get_disjoint_and_complete_shares_of_any_shards(tmp_path, sizes, readers):
    folder, total = sized_shards(tmp_path, sizes), sum(sizes)
    shares = [
        ShuffledWindows(ShardSet(folder).train, 1, 0).read(range(rank, total, readers))[0][:, 1]
        for rank in range(readers)
    ]
    assert sorted(np.concatenate(shares)) == sorted(ShardSet(folder).train.read([0], total)[0])


def test_tokens_that_fill_the_last_window_are_counted(tmp_path):
    windows = ShuffledWindows(ShardSet(sized_shards(tmp_path, [7, 3, 1])).train, 4, 0)
    assert (windows.per_epoch, windows.repeated_per_epoch) == (3, 1)


def test_one_held_out_window_is_enough(many):
    windows = HeldOutWindows(ShardSet(many).valid, 128, 1000)
    tokens, counted = windows.read(range(len(windows)))
    assert tokens[:, 1:][counted].tolist() == [*ids_of("w2999"), 3]


def test_the_order_follows_the_epoch_and_the_seed_alone(tmp_path):
    folder = sized_shards(tmp_path, [60, 40])
    first, second = ShuffledWindows(ShardSet(folder).train, 1, 0).read(range(200))[0].reshape(2, 100, 2).tolist()
    assert first != second
    assert first != ShuffledWindows(ShardSet(folder).train, 1, 1).read(range(100))[0].tolist()
    printed = subprocess.check_output(
        [sys.executable, "-c", PRINT_ORDER, folder.url], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.decode().strip() == str(first)


def test_an_epoch_keeps_to_one_group_of_shards_at_a_time(many, opened):
    windows = ShuffledWindows(ShardSet(many).train, 4, 0)
    assert not opened
    windows.read(range(windows.per_epoch // 3))
    assert SHUFFLED_SHARDS <= len(opened) <= SHUFFLED_SHARDS + 2
    for sample in range(windows.per_epoch // 3, windows.per_epoch):
        windows.read([sample])
    assert len(set(opened)) == 96
    assert len(opened) <= 96 + 6


def test_seeking_reads_nothing_that_is_skipped(many, opened):
    ShuffledWindows(ShardSet(many).train, 4, 0).read([10**12])
    assert len(opened) <= 2


def test_a_limited_pass_opens_few_shards_from_all_over(many, opened):
    windows = HeldOutWindows(ShardSet(many).train, 2, 300)
    tokens = windows.read(range(len(windows)))[0][:, 1:].ravel()
    assert len(set(tokens[tokens != 3])) == np.count_nonzero(tokens != 3) > 280
    assert len(opened) <= SHUFFLED_SHARDS
    assert {"train-00000", "train-00048", "train-00088"} <= set(opened)


def test_masks_follow_the_sample_and_spare_special_tokens():
    vocabulary, tokens = numbered_vocabulary(), np.tile(np.arange(1000), (200, 1))
    inputs, chosen = mask_tokens(tokens, range(200), 0, 0.15, vocabulary)
    assert not chosen[:, :5].any()
    assert (inputs[~chosen] == tokens[~chosen]).all()
    shares = chosen.mean(), (inputs[chosen] == 4).mean(), (inputs == tokens)[chosen].mean()
    assert shares == pytest.approx((0.15, 0.8, 0.1), abs=0.01)
    assert (mask_tokens(tokens[:1], [77], 0, 0.15, vocabulary)[0] == inputs[77]).all()
    with pytest.raises(InputError, match="no mask token"):
        mask_tokens(tokens, range(200), 0, 0.15, Vocabulary(vocabulary.source, {"end": 3}))
