"""From a checked table to the `Design` that the kernels take."""

import numpy as np
from jaxtyping import Bool

from causax.kernels.design import Design, Experiment, Sites
from causax.methods.constraints import parentless
from causax.methods.problem import Problem


def design_of(problem: Problem, filled: bool = False) -> Design:
    """Pad the table. Its missing cells are zero, unless they are to stay as they were `filled`.

    The scales are left out, as they may lie beyond the range of float32.
    """
    table = problem.table
    values, (used,) = problem.padded(None, "C", problem.fine)

    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, len(used) - len(array))] + [(0, 0)] * (array.ndim - 1))

    parts: dict = {"rules": problem.rules}
    if table.missing is not None:
        parts["missing"] = padded(table.missing)
        values[parts["missing"] & (not filled)] = 0
    if table.forced is not None:
        parts["experiment"] = _experiment(padded(table.forced), parentless(table))
    if table.arms is not None:
        parts["arm"] = padded(np.unique(table.arms, return_inverse=True)[1].astype(np.int32))
    if table.groups is not None:
        # Spare sites, so that tables with about as many share compiled code.
        count = 1 << int(table.groups.max()).bit_length()
        regimes = len(parts["experiment"].applies) if "experiment" in parts else 1
        parts["sites"] = Sites(padded(table.groups.astype(np.int32)), np.zeros((count, regimes)))  # type: ignore[arg-type]
    if table.discount > 1:
        parts["discount"] = np.float32(table.discount)
    if table.given.any():
        parts["given"] = table.given
    if table.ties is not None:
        parts["ties"] = table.ties._replace(step=table.ties.step / table.scale)
    return Design(values, used, np.ones(len(table.used), np.float32), **parts)  # type: ignore[arg-type]


def _experiment(
    forced: Bool[np.ndarray, "row variable"], roots: Bool[np.ndarray, " variable"]
) -> Experiment:
    """Give the targets that were set in the same rows one regime. Roots keep every row."""
    hidden = np.vstack([np.zeros(len(forced), bool), (forced & ~roots).T])
    _, first, regime = np.unique(np.packbits(hidden, axis=1), True, True, axis=0)
    return Experiment(forced, ~hidden[first], regime.ravel()[1:].astype(np.int32))  # type: ignore[arg-type]
