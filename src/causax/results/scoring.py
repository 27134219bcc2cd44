"""The factors of rows, whether a fit has seen them or not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.tables.categories import Label
from causax.tables.columns import Columns, as_frame, unique_names
from causax.tables.messages import DataError, listing

# Rows with missing cells are solved in blocks of about this many numbers, to bound the memory.
_BLOCK_CELLS = 2**22


def regression_scores(
    values: Float[np.ndarray, "row variable"],
    loadings: Float[np.ndarray, "factor variable"],
    noise_variance: Float[np.ndarray, " variable"],
    correlation: Float[np.ndarray, "factor factor"] | None = None,
) -> Float[np.ndarray, "row factor"]:
    """Regress the factors on each centred row's cells that are not NaN; NaN if it has none."""
    seen, pull = ~np.isnan(values), loadings / noise_variance
    prior = np.eye(len(loadings)) if correlation is None else np.linalg.inv(correlation)
    evidence = np.where(seen, values, 0) @ pull.T
    scores = np.linalg.solve(pull @ loadings.T + prior, evidence.T).T
    gapped = np.flatnonzero(~seen.all(axis=1))
    for rows in np.array_split(gapped, 1 + len(gapped) * loadings.size // _BLOCK_CELLS):
        precision = (seen[rows, None] * pull) @ loadings.T + prior
        scores[rows] = np.linalg.solve(precision, evidence[rows, :, None])[..., 0]
    return np.where(seen.any(axis=1, keepdims=True), scores, np.nan)


def cells_of(
    data: Any, names: Sequence[str], levels: Mapping[str, Sequence[Label]]
) -> Float[np.ndarray, "row variable"]:
    """Read these columns of a table as numbers, with codes for those that have `levels`."""
    frame = as_frame(data)
    frame = frame.set_axis(pd.Index(unique_names(frame.columns)), axis=1).reset_index(drop=True)
    if lacking := [repr(name) for name in names if name not in frame]:
        raise DataError(f"The table lacks {listing(lacking)}; give such a column empty cells.")
    labelled = {name: list(own) for name, own in levels.items() if frame[name].notna().any()}
    columns = Columns.of(frame[list(names)], labelled or None)
    cells = np.array(columns.matrix, float)
    for at in sorted(columns.unusable.keys() | columns.levels.keys()):
        if (name := names[at]) in labelled and at in columns.levels:
            codes = [*columns.levels[at]]
            known = Columns.of({name: [*levels[name], *codes]}, {name: labelled[name]}).matrix[0]
            cells[at] = pd.Series(cells[at]).map(dict(enumerate(known[-len(codes) :])))
        elif frame[name].notna().any():
            raise DataError(f"Column {name!r} has text, but had only numbers in the fitted table.")
    if np.isinf(cells).any():
        raise DataError(f"Column {names[np.isinf(cells).any(axis=1).argmax()]!r} is not finite.")
    return cells.T
