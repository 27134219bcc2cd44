"""Thresholds that kernels and fits share. It imports nothing, so that a fit can start quickly."""

# The search gives no variable more parents than this.
MAX_PARENTS = 128
# Noise counts as Gaussian unless its own shape fits better by this many nats.
GAUSSIAN_BELOW = 2.0
# If more of a table or of an arm is extreme, that is how it is, and no fault.
MOST_DROPPED = 0.4
# An arm of an experiment needs this many rows to have a level of its own.
LEAST_ARM = 10
# An equation needs this many rows in which its variable was not set.
LEAST_FREE_ROWS = 10
# Past these, scoring every parent set costs more than a search. The work is sets times rows.
_ALWAYS_EXACT, _EVER_EXACT, _EXACT_WORK = 8, 12, 2e8
# Where each set needs a fit of its own, fewer variables have all of theirs scored.
_EXACT_IF_FITTED = 6


def suits_exact(rows: int, variables: int) -> bool:
    """Whether to sum over every parent set, and not to search."""
    cheap = variables <= _EVER_EXACT and variables * 2 ** (variables - 1) * rows <= _EXACT_WORK
    return cheap or variables <= _ALWAYS_EXACT


def sampler_name(rows: int, variables: int, fitted: bool) -> str:
    """Name the class of `kernels` that suits a table, if each set is `fitted` by itself or not."""
    if not fitted:
        return "Exact" if suits_exact(rows, variables) else "Searched"
    return (
        "Searched"
        if variables > _EVER_EXACT
        else "Listed"
        if variables > _EXACT_IF_FITTED
        else "Exact"
    )
