"""A quick first ordering for the search, which from a random one can stop in a wrong mode."""

import numpy as np
from jaxtyping import Float, Int

from causax.methods.sites import site_spread
from causax.tables import Table

_MOST_ROWS = 2000
# On a wide table, this share of the variables that are left goes at once.
_SHARE_A_STEP = 1 / 100


def first_rank(table: Table) -> Int[np.ndarray, " variable"]:
    """Place next whatever looks most like a root, regress it out of the rest, and repeat.

    This is DirectLiNGAM's plan, with a measure of dependence that is a few matrix products.
    """
    # Setting a variable makes it look like a root.
    plain = np.flatnonzero(table.observational | (table.observational.mean() <= 0.25))
    plain = plain[:: -(-len(plain) // _MOST_ROWS)]
    left = np.array(table.values[plain].T / site_spread(table)[plain], order="C")
    left -= left.mean(axis=1, keepdims=True)
    rows, variables = left.shape[1], np.arange(len(left))
    ordering: list[int] = []
    # With few rows, the residuals soon hold nothing but the error of the regressions.
    while len(variables) > 1 and len(ordering) < rows // 2:
        left /= np.maximum(np.sqrt(np.vecdot(left, left) / rows), 1e-12)[:, None]
        ranked = np.argsort(_objections(left), kind="stable")
        roots, rest = np.split(ranked, [max(1, int(_SHARE_A_STEP * len(ranked)))])
        basis = np.linalg.qr(left[roots].T)[0]
        ordering += list(variables[roots])
        left, variables = left[rest], variables[rest]
        left -= left @ basis @ basis.T
    return np.argsort([*ordering, *variables]).astype(np.int32)


def _objections(columns: Float[np.ndarray, "variable row"]) -> Float[np.ndarray, " variable"]:
    """Sum how much worse each variable does as the others' cause than as their effect."""
    rows = columns.shape[1]
    correlation = columns @ columns.T / rows
    columns = columns.astype(np.float32)
    odd, even = np.tanh(columns), np.exp(-0.5 * columns**2)
    dependence = np.zeros_like(correlation)
    for bent in odd, even:
        shared = bent @ columns.T / rows
        slope = shared.diagonal()[:, None]
        spare = (np.vecdot(bent, bent) / rows - bent.mean(axis=1) ** 2)[:, None] - slope**2
        # A cause, however it is bent, is uncorrelated with its effect's residual.
        dependence += (shared - slope * correlation) ** 2 / np.maximum(spare, 1e-4)
    dependence *= rows * np.abs(correlation) / np.maximum(1 - correlation**2, 1e-9)
    np.fill_diagonal(dependence, 0)
    # Near copies all raise one chance objection, so they share a vote.
    votes = 1 / np.maximum(np.vecdot(correlation**2, correlation**2), 1)
    against = np.maximum(dependence - dependence.T - 2, 0) ** 2 @ votes
    # Nothing can be held against a sum of many noises, which is Gaussian, so that counts for less.
    # This is Hyvarinen's (1998) negentropy.
    shape = 33.67 * (even.mean(axis=1) - 0.5**0.5) ** 2 + 7.41 * slope[:, 0] ** 2
    return (against + 10) / (rows * shape + 2)
