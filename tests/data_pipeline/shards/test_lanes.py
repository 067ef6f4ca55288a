import numpy as np
import pytest

from lmkiln.data_pipeline.shards.lanes import WINDOWS_IN_A_ROW, Lanes
from lmkiln.data_pipeline.shards.reader import Stretch, TokenStream

TOKENS = 6 * WINDOWS_IN_A_ROW * 5


@pytest.mark.parametrize("backward", [False, True])
def test_each_row_goes_on_with_itself_and_an_epoch_covers_every_token(backward):
    stream = TokenStream(lambda _: ([0, TOKENS], [np.arange(TOKENS)]), [Stretch(0, 0, TOKENS)], 1)
    lanes = Lanes(stream, 5, seed=0, count=3, backward=backward)
    samples = range(lanes.per_epoch)
    windows = lanes.read(samples)[0]
    assert sorted(windows[:, 1:].ravel()) == list(range(TOKENS))
    assert (lanes.read([40, 7])[0] == windows[[40, 7]]).all()
    batches = (windows[:, ::-1] if backward else windows).reshape(-1, 3, 6)
    continues = lanes.continues(samples).reshape(-1, 3)
    assert (batches[1:, :, 0] == batches[:-1, :, -1])[continues[1:]].all()
    assert np.flatnonzero(~continues.any(1)).tolist() == [0, WINDOWS_IN_A_ROW]
