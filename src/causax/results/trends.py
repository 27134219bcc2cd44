"""Which way each edge of a summary graph moves its target, if it has a way."""

from typing import Any

import numpy as np
from jaxtyping import Float

RAISES, LOWERS, TURNS, UNORDERED = "raises", "lowers", "not monotone", "between levels"
VARIES = "differs by group"

# A spline wavers where the truth is flat, so a curve turns only if it gives back this share.
_GIVEN_BACK = 0.2


def trends(dag: Any) -> dict[tuple[str, str], str]:
    """Judge each edge, by the names of its ends. One with a nominal end is `UNORDERED`."""
    found = {}
    for i, j in np.argwhere(dag.adjacency).tolist():
        ends, rising = (dag.names[i], dag.names[j]), dag.weights[i, j] >= 0
        if "nominal" in map(dag.kinds.get, ends):
            found[ends] = UNORDERED
        elif ends in dag.differing_edges:
            found[ends] = VARIES
        elif dag.splines and _turns(dag.curve(*ends)["mean"].to_numpy() * (1 if rising else -1)):
            found[ends] = TURNS
        else:
            found[ends] = RAISES if rising else LOWERS
    return found


def _turns(heights: Float[np.ndarray, " point"]) -> bool:
    """Whether a curve that should rise falls for a good part of its range."""
    return bool((np.maximum.accumulate(heights) - heights).max() > _GIVEN_BACK * np.ptp(heights))


def upper_level(dag: Any, name: str) -> str | None:
    """Return the label that a binary column rises towards, if it came with labels."""
    levels = dag.settings.get("levels", {}).get(name)
    return str(levels[1]) if levels and dag.kinds[name] == "binary" else None
