"""The pairs that the false discovery rate is controlled over."""

import numpy as np
from jaxtyping import Bool, Int

from causax.fdr.independence import Index

Ends = Int[np.ndarray, "2 pair"]


class Hypotheses:
    """Every pair of variables, less those known to be `required` or `absent`.

    The search is not told of them. It would lose separators, and every other pair's p-value is a
    valid bound as it stands; a list that is fixed before the data may be as short as it likes.
    """

    def __init__(self, variables: int, required: Ends, absent: Ends) -> None:
        self._variables, self._required = variables, required
        known = np.hstack([required, absent])
        # A ban on a variable's edge to itself is about no pair.
        self._keys = np.unique(self._key(*known)[known[0] != known[1]])

    def known(self, x: Index, y: Index) -> Bool[np.ndarray, " test"]:
        """Mark the pairs that are no hypotheses."""
        return np.isin(self._key(x, y), self._keys) if self._keys.size else np.zeros(len(x), bool)

    def required(self, centres: Index) -> Ends:
        """Return the required pairs with an end among the centres."""
        return _touching(self._required, centres)

    def count(self, centres: Index) -> int:
        """Count the hypotheses with an end among the centres."""
        known = _touching(np.array(np.divmod(self._keys, self._variables)), centres)
        return self.pairs_touching(len(centres)) - known.shape[1]

    def pairs_touching(self, count: int) -> int:
        """Count the pairs, known or not, with an end among `count` variables."""
        return count * (self._variables - 1) - count * (count - 1) // 2

    def _key(self, x: Index, y: Index) -> Index:
        return np.minimum(x, y) * self._variables + np.maximum(x, y)


def _touching(pairs: Ends, centres: Index) -> Ends:
    return pairs[:, np.isin(pairs, centres).any(axis=0)] if pairs.size else pairs
