"""Which columns and rows to give up for their missing cells, and when too little is left."""

import numpy as np
from jaxtyping import Bool, Int

from causax.tables import detect
from causax.tables.draft import MIN_ROWS, Draft
from causax.tables.messages import DataError, count, listing

# Up to this share of the rows may be dropped for their missing cells, which loses next to nothing.
_DROPPED_ROWS = 0.01
# Any two columns must both have values in this share of the rows.
_SHARED_ROWS = 0.1


def settle_missing(draft: Draft) -> None:
    """Set mostly empty columns aside, and drop the incomplete rows if they are very few."""
    missing = np.isnan(draft.matrix)
    if not missing.any():
        return
    # Wholly empty rows are no one column's fault.
    n_filled = max(1, int((~missing.all(axis=0)).sum()))
    sparse = missing.shape[1] - _counts(missing) < n_filled / 2
    draft.set_aside_where(sparse, "most of its cells are missing")
    missing = missing[~sparse] if sparse.any() else missing
    gaps, n_rows = missing.sum(axis=0, dtype=np.int32), missing.shape[1]
    empty = gaps == len(missing)
    draft.gaps = int(np.count_nonzero(gaps[~empty])) > _DROPPED_ROWS * n_filled
    dropped = empty if draft.gaps else gaps > 0
    if dropped.any():
        where = _missing_cells(draft, missing[:, dropped])
        draft.notes.append(
            f"Dropped {dropped.sum():,} of {n_rows:,} rows for their missing cells: {where}."
        )
        draft.matrix, draft.rows = draft.matrix.compress(~dropped, axis=1), draft.rows[~dropped]
        if len(draft.rows) < MIN_ROWS:
            raise DataError(f"{draft.notes[-1]} Give at least {MIN_ROWS} rows with values.")
        draft.set_aside_where(detect.constants(draft.matrix), "it is constant in the complete rows")
    if draft.gaps:
        missing = np.isnan(draft.matrix) if dropped.any() else missing
        _refuse_strangers(draft, missing)
        cells = int(np.count_nonzero(missing))
        draft.notes.append(
            f"{count(cells, 'cell')} ({cells / missing.size:.2%}) had no value:"
            f" {_missing_cells(draft, missing)}. The fit uses the cells that are there, and assumes"
            " that a cell's being missing has nothing to do with its value."
        )


def _counts(missing: Bool[np.ndarray, "variable row"]) -> Int[np.ndarray, " variable"]:
    """Count each column's gaps. Without an axis, NumPy counts ten times as quickly."""
    return np.array([np.count_nonzero(column) for column in missing])


def _missing_cells(draft: Draft, missing: Bool[np.ndarray, "variable row"]) -> str:
    gaps = _counts(missing)
    worst_first = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]
    return listing(f"{gaps[index]:,} in {draft.name(index)!r}" for index in worst_first)


def _refuse_strangers(draft: Draft, missing: Bool[np.ndarray, "variable row"]) -> None:
    """Refuse columns that are so seldom seen together that nothing can be said of their link."""
    seen, n_rows = missing.shape[1] - _counts(missing), missing.shape[1]
    least = max(_SHARED_ROWS * n_rows, MIN_ROWS)
    doubtful = np.flatnonzero(seen + seen.min() - n_rows < least)
    present = (~missing[doubtful]).astype(np.float32)
    shared = present @ present.T + np.eye(len(doubtful)) * n_rows
    if shared.min(initial=n_rows) < least:
        one, other = doubtful[list(np.unravel_index(shared.argmin(), shared.shape))]
        raise DataError(
            f"Too little is left: {draft.name(one)!r} and {draft.name(other)!r} both have values in"
            f" only {shared.min():,.0f} of {n_rows:,} rows; drop one of them, or the rows that"
            " lack one."
        )
