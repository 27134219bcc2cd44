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
    known = {
        name: options[name] for name in ("knowledge", "interventions", "kinds") if name in options
    }
    groups = options.get("groups", [])
    if groups and categorical is not True:  # The tests of links can condition on a group.
        categorical = [*(categorical or ()), *groups]
    kinds, skeleton = options.get("kinds"), None
    table, _ = check_mixed_table(frame, categorical, known.get("interventions"), kinds=kinds)
    continuous = (~table.of_kind("nominal")).sum() >= 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # The other fit repeats most of them.
            skeleton = causax.fit_skeleton(frame, fdr, categorical=categorical, **known)
    except DataError as error:
        if not continuous or table.forced is None:
            raise
        warnings.warn(f"The links were not fitted. {error}", stacklevel=1)
    if not continuous:
        warnings.warn(
            "Only links were fitted: a DAG needs two columns that are not nominal.", stacklevel=1
        )
        result: Any = skeleton
    else:
        if categorical:  # The other fits take these as the skeleton does.
            declared = frame.columns if categorical is True else categorical
            options["kinds"] = dict.fromkeys(declared, "nominal") | (kinds or {})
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
