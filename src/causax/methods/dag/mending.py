"""Fitting again on a mended table, where the residuals show shifted arms or faulty rows."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from causax.methods.constraints import oriented
from causax.methods.dag.batch_effects import levelled, shifted
from causax.methods.dag.misfit import Inspection
from causax.methods.dag.order_pass import Pass
from causax.methods.options import Options


async def mended(
    options: Options, fit: Pass, seen: Inspection
) -> tuple[Pass, Inspection, Bool[np.ndarray, " variable"]]:
    """Return the last fit, its residuals, and the variables whose level differed between arms."""
    rows = len(seen.table.rows)
    # Faulty rows go first, or they would have a part in the arms' means.
    fit, seen = await _without_outliers(options, fit, seen)
    if (moved := shifted(seen)).any():
        fit = await Pass.over(options, dataclasses.replace(fit.problem, table=levelled(seen.table)))
        seen = await fit.inspect()
        if len(seen.table.rows) == rows:
            fit, seen = await _without_outliers(options, fit, seen)
    return fit, seen, moved


async def _without_outliers(
    options: Options, fit: Pass, seen: Inspection
) -> tuple[Pass, Inspection]:
    """Refit without faulty rows. Those only suspected must prove faulty under the new fit."""
    table, judged = fit.problem.table, seen.without(_outcomes(fit))
    shared = judged.shared_extremes()
    faulty = shared if shared.any() else judged.suspect_rows()
    if not (dropped := judged.rows_to_drop(faulty)).any():
        return fit, seen
    kept = np.flatnonzero(~dropped)
    trial = await Pass.over(options, dataclasses.replace(fit.problem, table=table.select(kept)))
    if not shared.any():
        extreme = (await trial.inspect(table.select(np.arange(len(faulty)), like=kept))).extreme
        if (extreme.sum(axis=0)[faulty] > 1).mean() <= 0.5:
            return fit, seen
    return trial, await trial.inspect()


def _outcomes(fit: Pass) -> Bool[np.ndarray, " variable"]:
    """Mark what a known treatment acts on. Its effect may lie in the extreme rows, so they stay."""
    table, likely = fit.problem.table, np.asarray(fit.merit) > 0.5
    if table.ties is None:
        return np.zeros(len(likely), bool)
    marked = (likely & oriented(table, fit.problem.rules))[table.ties.few].any(axis=0)
    while (more := likely[marked].any(axis=0) & ~marked).any():
        marked |= more
    return marked
