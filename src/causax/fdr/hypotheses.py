"""The pairs that the false discovery rate is controlled over."""

import numpy as np
from jaxtyping import Bool, Int

from causax.fdr.independence import Index

Ends = Int[np.ndarray, "2 _pair"]


class Hypotheses:
    """Every pair of variables, less those `known` to be links or to be none.

    The search is not told of them. It would lose separators, and every other pair's p-value is a
    valid bound as it stands; a list that is fixed before the data may be as short as it likes.
    """

    def __init__(self, variables: int, known: Ends) -> None:
        self._variables = variables
        # A ban on a variable's edge to itself is about no pair.
        self._keys = np.unique(self._key(*known)[known[0] != known[1]])

    def known(self, x: Index, y: Index) -> Bool[np.ndarray, " test"]:
        """Mark the pairs that are no hypotheses."""
        return np.isin(self._key(x, y), self._keys) if self._keys.size else np.zeros(len(x), bool)

    def count(self, centres: Index) -> int:
        """Count the hypotheses with an end among the centres."""
        known = np.isin(np.divmod(self._keys, self._variables), centres).any(axis=0)
        return self.pairs_touching(len(centres)) - int(known.sum())

    def pairs_touching(self, count: int) -> int:
        """Count the pairs, known or not, with an end among `count` variables."""
        return count * (self._variables - 1) - count * (count - 1) // 2

    def _key(self, x: Index, y: Index) -> Index:
        return np.minimum(x, y) * self._variables + np.maximum(x, y)
