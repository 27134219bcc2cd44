"""Which fits `causax analyze` makes of a table."""

import warnings
from typing import Any

import pandas as pd

import causax
from causax.tables import DataError, DataWarning, TooManyFactors, check_mixed_table


def analyze(
    frame: pd.DataFrame, fdr: float | None = None, categorical: Any = False, **options: Any
) -> tuple[Any, Any]:
    """Return the fullest fit that the table allows, and the skeleton."""
    known = {name: options[name] for name in ("knowledge", "interventions") if name in options}
    groups = options.get("groups", [])
    if groups and categorical is not True:  # The tests of links can condition on a group.
        categorical = [*(categorical or ()), *groups]
    table, is_category = check_mixed_table(frame, categorical, known.get("interventions"))
    kinds, skeleton = [table.names[column] for column in table.used[is_category]], None
    continuous = len(table.used) - len(kinds) >= 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # The other fit repeats most of them.
            skeleton = causax.fit_skeleton(frame, fdr, categorical=categorical, **known)
    except DataError as error:
        if not continuous or table.forced is None:
            raise
        warnings.warn(f"The links were not fitted. {error}", stacklevel=1)
    if not continuous:
        warnings.warn("Only links were fitted: a DAG needs two numeric columns.", stacklevel=1)
        result: Any = skeleton
    else:
        # Labels, so that the other fits set aside the numbers that were declared categories.
        declared = [name for name in kinds if frame[name].dtype.kind in "iuf"]
        frame = frame.assign(**{name: frame[name].map("category {}".format) for name in declared})
        try:
            result = causax.compare_models(frame, **options)
        except TooManyFactors as error:
            if "preset" in options:
                raise
            warnings.warn(f"The factor model was not fitted. {error}", stacklevel=1)
            result = causax.fit_dag(frame, **options)
    for note in skeleton.notes if skeleton else ():
        if result is skeleton or note not in result.notes:
            warnings.warn(f"Links: {note}", DataWarning, stacklevel=1)
    return result, skeleton
