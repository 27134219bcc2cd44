"""Missing cells under a Gaussian, on the host: for a narrow factor model's start, and the skeleton.

The DAG's start, in `kernels/augmentations/gaussian.py`, needs fixed shapes. Here rows are grouped
by how many cells they lack and solved directly, so a skeleton has nothing to compile.
"""

import numpy as np
from jaxtyping import Bool, Float

from causax.tables import Table

Values = Float[np.ndarray, "row variable"]

# The fit forgets its start by the missing share in each round.
_GAUSSIAN_ROUNDS = 8
# Rows are solved in blocks of about this many numbers, to bound the memory.
_BLOCK_CELLS = 2**21


def filled_roughly(table: Table, rng: np.random.Generator) -> Table:
    """Draw the missing cells from a Gaussian that is fitted along with them, as a start."""
    if table.missing is None:
        return table
    return table.with_values(gaussian_fill(table.values, table.missing, rng))


def gaussian_fill(
    values: Values,
    missing: Bool[np.ndarray, "row variable"],
    rng: np.random.Generator,
    rounds: int = _GAUSSIAN_ROUNDS,
) -> Values:
    """Alternate between fitting a Gaussian to standardised values and drawing the missing cells."""
    (rows, size), values = values.shape, values.copy(order="K")
    for _ in range(rounds):
        values -= (mean := values.mean(axis=0))
        covariance = values.T @ values / rows + (np.exp(-2 * rows / size) + 1e-9) * np.eye(size)
        values = conditional(values, missing, covariance, rng)
        values += mean
    return values


def conditional(
    values: Values,
    missing: Bool[np.ndarray, "row variable"],
    covariance: Float[np.ndarray, "variable variable"],
    rng: np.random.Generator | None = None,
) -> Values:
    """Draw the missing cells of centred Gaussian rows; with no `rng`, give their means."""
    precision, gaps = np.linalg.inv(covariance), missing.sum(axis=1)
    values = np.where(missing, 0, values)
    for count in np.unique(gaps[gaps > 0]).tolist():
        alike = np.flatnonzero(gaps == count)
        cells = len(alike) * (count**2 + len(precision))
        for rows in np.array_split(alike, 1 + cells // _BLOCK_CELLS):
            columns = np.nonzero(missing[rows])[1].reshape(-1, count)
            among = precision[columns[..., None], columns[:, None]]
            pull = -np.take_along_axis(values[rows] @ precision, columns, 1)[..., None]
            if rng:
                pull += np.linalg.cholesky(among) @ rng.normal(size=pull.shape)
            values[rows[:, None], columns] = np.linalg.solve(among, pull)[..., 0]
    return values
