"""Reading the table that a command fits."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from causax.tables import DataError
from causax.tables.limits import Limits
from causax.tables.read import read_with_notes


def read_without(
    table: Path, command: str, encoding: str, drop: Sequence[str], sheet: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return a table less the columns to drop, and notes, unless it is too large to fit."""
    from causax.methods import options

    most = options.MAX_FACTOR_VARIABLES if command == "factors" else options.MAX_VARIABLES
    limits = Limits(options.MAX_INPUT_CELLS, most)
    if command in ("skeleton", "analyze"):  # Of a table of categories, `analyze` fits only links.
        from causax.methods.skeleton.fit import MAX_SKELETON_COLUMNS

        limits = Limits(columns=MAX_SKELETON_COLUMNS)
    # The limits are for what is left, which only the fit can count.
    frame, notes = read_with_notes(table, encoding, sheet, Limits() if drop else limits)
    if unknown := [name for name in drop if name not in frame]:
        raise DataError(f"--drop {unknown[0]!r}: the table has no such column")
    return frame.drop(columns=list(drop)) if drop else frame, notes
