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
    shared = "knowledge", "interventions", "kinds", "time", "unit", "lags"
    known = {name: options[name] for name in shared if name in options}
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
    if categorical:  # The other fits take these as the skeleton does.
        declared = frame.columns if categorical is True else categorical
        options["kinds"] = dict.fromkeys(declared, "nominal") | (kinds or {})
    result: Any = (
        _compared(frame, options) if continuous else _dag_alone(frame, options) or skeleton
    )
    for note in skeleton.notes if skeleton else ():
        if result is skeleton or note not in result.notes:
            warnings.warn(f"Links: {note}", DataWarning, stacklevel=1)
    return result, skeleton


def _compared(frame: pd.DataFrame, options: dict[str, Any]) -> Any:
    try:
        return causax.compare_models(frame, **options)
    except TooManyFactors as error:
        if "preset" in options:
            raise
        warnings.warn(f"The factor model was not fitted. {error}", stacklevel=1)
    return causax.fit_dag(frame, **options)


def _dag_alone(frame: pd.DataFrame, options: dict[str, Any]) -> Any:
    """Fit a table of categories. Some options and sizes allow only linear equations, and no DAG."""
    try:
        dag = causax.fit_dag(frame, **options)
    except DataError as error:
        warnings.warn(f"Only links were fitted, and no DAG. {error}", stacklevel=1)
        return None
    text = "The factor model was not fitted. It needs two columns that are not nominal."
    warnings.warn(text, stacklevel=1)
    return dag
