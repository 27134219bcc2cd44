"""Rows that are exact copies far more often than chance would make them."""

import numpy as np
from jaxtyping import Float, Int

# With fewer copied rows than this, they count for too little to matter.
_LEAST_COPIED, _LEAST_SHARE = 10, 0.02
# Chance makes rows that differ in one cell more often than rows that differ in none.
_BEYOND_CHANCE = 5
_SCREENED_ROWS = 2**16


def originals(values: Float[np.ndarray, "row variable"]) -> Int[np.ndarray, " kept"] | None:
    """Return the rows to keep, if some are copies."""
    # A column whose cells differ shows that the rows do.
    column = np.sort(values[:_SCREENED_ROWS, 0].astype(np.float32))
    if np.count_nonzero(column[1:] == column[:-1]) < _LEAST_COPIED:
        return None
    salt = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) * 2 + 1

    def hashed(variable: int, rows: slice | np.ndarray = np.s_[:]) -> np.ndarray:
        bits = values[rows, variable].view(np.uint64)
        return (bits ^ bits >> 29 ^ bits >> 47) * salt[variable]

    hashes = np.asarray(sum(map(hashed, range(len(salt)))))
    distinct, first, times = np.unique(hashes, return_index=True, return_counts=True)
    if (copied := np.count_nonzero(times > 1)) < max(_LEAST_COPIED, _LEAST_SHARE * len(first)):
        return None
    near = np.zeros(len(first), bool)
    for variable in range(len(salt)):
        _, like, alike = np.unique(distinct - hashed(variable, first), False, True, True)
        near |= alike[like] > 1
    # A design repeats its cells on purpose, and then its rows have near copies too.
    if copied > _BEYOND_CHANCE * near.sum():
        return np.sort(first)
    # Among few values copies are usual, but not counts that are all multiples of one number.
    if (factor := np.gcd.reduce(times)) > 1 and len(np.unique(times)) >= _LEAST_COPIED // 2:
        return np.sort(np.argsort(hashes, kind="stable")[::factor])
    return None
