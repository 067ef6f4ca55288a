"""sacreBLEU's BLEU and chrF, from counts that add up over the examples."""

from collections.abc import Sequence

import numpy as np

from lmkiln.trainers.tasks.scoring import Numbers

_BLEU_COUNTS = 10  # the two lengths, and the right and the found n-grams up to 4


class TextOverlap:
    """sacreBLEU gives chrF's counts only through private methods; a test holds the result to its public ones."""

    def __init__(self, characters: bool) -> None:
        from sacrebleu.metrics.bleu import BLEU  # not needed to predict, nor for any other task
        from sacrebleu.metrics.chrf import CHRF

        self._bleu, self._chrf = BLEU(tokenize="char" if characters else "13a", force=True), CHRF()

    def counts(self, wanted: Sequence[str], found: Sequence[str]) -> Numbers:
        """A row for each pair of texts."""
        parts = [metric._extract_corpus_statistics(found, [wanted]) for metric in (self._bleu, self._chrf)]
        return np.hstack(parts, dtype=float)

    def scores(self, sums: Numbers) -> dict[str, float]:
        counts = sums.tolist()
        return {
            "chrf": self._chrf._compute_score_from_stats(counts[_BLEU_COUNTS:]).score / 100,
            "bleu": min(1.0, self._bleu._compute_score_from_stats(counts[:_BLEU_COUNTS]).score / 100),
        }
