"""Which columns of numbers a skeleton tests as categories."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from causax.tables import Table, detect


def with_codes(
    table: Table, categorical: Bool[np.ndarray, " variable"]
) -> tuple[Table, Bool[np.ndarray, " variable"]]:
    """Number the values of yes/no, ordinal and few-valued count columns, and mark those too.

    Such numbers may be labels, whose links a correlation would miss or fail to account for.
    """
    chosen = ~table.of_kind("continuous") & ~categorical
    if not chosen.any():
        return table, categorical
    values, counts = table.values.copy(order="K"), np.flatnonzero(table.of_kind("count"))
    seen = np.ones(values.shape, bool) if table.missing is None else ~table.missing
    few = dict(detect.few_valued(np.where(seen[:, counts], values[:, counts], np.nan).T))
    chosen[np.delete(counts, list(few))] = False
    for column in np.flatnonzero(chosen):
        rows = seen[:, column]
        values[rows, column] = np.unique(values[rows, column], return_inverse=True)[1]
    mean, scale = np.where(chosen, 0, table.mean), np.where(chosen, 1, table.scale)
    return dataclasses.replace(table, values=values, mean=mean, scale=scale), categorical | chosen
