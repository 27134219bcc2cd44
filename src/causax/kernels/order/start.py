"""A quick first ordering for the search, which from a random one can stop in a wrong mode."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Rules
from causax.kernels.design import Design
from causax.kernels.linalg import matmul
from causax.kernels.nodes.sites import site_scales
from causax.kernels.xla import barrier

Columns = Float[Array, "variable row"]

# More rows than this hardly improve a start.
_MOST_ROWS = 2048
# Setting a variable makes it look like a root, so plain rows are used alone if they are this share.
_ENOUGH_PLAIN = 0.25
# On a wide table, about this share of the variables that are left goes at once.
_SHARE_A_STEP = 1 / 125
# The placed variables are dropped whenever half are left, until that saves less than it compiles.
_FEW_VARIABLES = 64
# A chi-square of two terms is this large by chance.
_CHANCE = 2
# Hyvarinen's (1998) weights for negentropy, from the even and the odd contrast.
_EVEN_WEIGHT, _ODD_WEIGHT = 33.67, 7.41
# With no objection to either, the less Gaussian variable goes first.
_LEAST_OBJECTION, _LEAST_SHAPE = 10, 2


def first_ordering(design: Design) -> Int[Array, " place"]:
    """Place next whatever looks most like a root, regress it out of the rest, and repeat.

    This is DirectLiNGAM's plan, with a measure of dependence that is a few matrix products.
    """
    columns, used = _plain_columns(design)
    size, rows = len(columns), used.sum(dtype=float)
    variables, placed = jnp.arange(size), []
    while len(variables):
        width = len(variables)
        at_once = max(1, round(_SHARE_A_STEP * width))
        count = width if width <= _FEW_VARIABLES else width // 2 // at_once * at_once
        # With few rows, the residuals soon hold nothing but the error of the regressions.
        trusted = (rows // 2 - (size - width)).astype(int)
        columns, ordering = _place_roots(columns, rows, at_once, count, trusted)
        placed.append(variables[ordering[:count]])
        variables, columns = variables[ordering[count:]], columns[ordering[count:]]
    return jnp.concatenate(placed)


def elders(rules: Rules) -> Bool[Array, "elder variable"]:
    """Find the tiers: an elder cannot be a variable's child, and may cause all that it may."""
    forbidden = rules.forbidden & ~jnp.eye(len(rules.forbidden), dtype=bool)
    barred, free = forbidden.astype(jnp.float32), (~forbidden).astype(jnp.float32)
    return forbidden.T & ~forbidden & (matmul(barred, free.T) == 0)


def obedient(
    ordering: Int[Array, " place"],
    required: Bool[Array, "source target"],
    elder: Bool[Array, "source target"],
) -> Int[Array, " place"]:
    """Delay variables until after their required parents and, if possible, their elders."""
    required, elder = (jnp.asarray(edges)[ordering][:, ordering] for edges in (required, elder))

    def place_next(left: Bool[Array, " place"], _: None) -> tuple[Array, Array]:
        waits = [(edges & left[:, None]).any(axis=0) for edges in (required, elder)]
        first = jnp.argmin(4 * ~left + 2 * waits[0] + waits[1])
        return left.at[first].set(False), ordering[first]

    return jax.lax.scan(place_next, jnp.ones(len(ordering), bool), length=len(ordering))[1]


def _plain_columns(design: Design) -> tuple[Columns, Bool[Array, " row"]]:
    """Return centred columns, from some of the rows and with every site at one spread."""
    plain = design.used & ~design.set_in_part.any(axis=1)
    used = jnp.where(plain.sum() > _ENOUGH_PLAIN * design.used.sum(), plain, design.used)
    rows: Array | slice = slice(None)
    if len(used) > _MOST_ROWS:
        stride = -(-used.sum() // _MOST_ROWS)
        spaced = used & (jnp.cumsum(used) % stride == 0)
        rows = jnp.nonzero(spaced, size=_MOST_ROWS)[0]
        used = jnp.arange(_MOST_ROWS) < spaced.sum()
    columns = design.values[rows].T.astype(float)
    if design.sites is not None:
        label = design.sites.label[rows]
        spread = jnp.log(site_scales(columns, used[None], label, len(design.sites.rows)))
        if design.ties is not None:
            spread = jnp.where(design.ties.discrete[:, None], jnp.nan, spread)
        columns /= jnp.exp(jnp.nan_to_num(jnp.nanmedian(spread, axis=0)))[None, label]
    mean = (columns * used[None]).sum(axis=1, keepdims=True) / used.sum()
    return (columns - mean) * used[None], used


def _place_roots(
    columns: Columns, rows: Float[Array, ""], at_once: int, count: int, trusted: Int[Array, ""]
) -> tuple[Columns, Int[Array, " place"]]:
    """Place `count` variables. Return all the residuals, and an ordering that starts with those."""
    width = len(columns)

    def step(number: Int[Array, ""], carry: tuple[Columns, Array]) -> tuple[Columns, Array]:
        columns, place = carry
        left = place >= width
        length = jnp.sqrt((columns**2).sum(axis=1, keepdims=True) / rows)
        columns = barrier(columns * left[:, None] / jnp.maximum(length, 1e-12))
        merit = jnp.where(left, -_objections(columns, rows), -jnp.inf)
        ranked = jax.lax.top_k(merit.astype(jnp.float32), width)[1]
        turn = jnp.zeros_like(place).at[ranked].set(jnp.arange(width, dtype=place.dtype))
        place = jnp.where(left, turn + jnp.where(turn < at_once, number * at_once, width), place)
        basis = _orthonormal(columns[ranked[:at_once]])
        return columns - matmul(matmul(columns, basis.T), basis), place.astype(turn.dtype)

    steps = -(-jnp.clip(trusted, 0, min(count, width - 1)) // at_once)
    columns, place = jax.lax.fori_loop(0, steps, step, (columns, width + jnp.arange(width)))
    return columns, jnp.argsort(place)


def _orthonormal(roots: Columns) -> Columns:
    basis: list[Array] = []
    for root in roots:
        root -= sum(earlier * (earlier * root).sum() for earlier in basis)
        basis.append(root * jax.lax.rsqrt((root**2).sum() + 1e-12))
    return jnp.stack(basis)


def _objections(columns: Columns, rows: Float[Array, ""]) -> Float[Array, " variable"]:
    """Sum how much worse each variable does as the others' cause than as their effect."""
    size = len(columns)
    # Both contrasts are zero where the columns are, which is in the rows that do not count.
    bent = barrier(jnp.stack([columns, jnp.tanh(columns), jnp.exp(-0.5 * columns**2) - 1]))
    products = matmul(bent.reshape(3 * size, -1), barrier(columns.T)).reshape(3, size, size) / rows
    correlation, shared = products[0], products[1:]
    mean, square = bent[1:].sum(axis=2) / rows, (bent[1:] ** 2).sum(axis=2) / rows
    slope = jnp.diagonal(shared, axis1=1, axis2=2)
    spare = jnp.maximum(square - mean**2 - slope**2, 1e-4)
    # A cause, however it is bent, is uncorrelated with its effect's residual.
    dependence = ((shared - slope[..., None] * correlation[None]) ** 2 / spare[..., None]).sum(0)
    dependence *= rows * jnp.abs(correlation) / jnp.maximum(1 - correlation**2, 1e-9)
    # Near copies all raise one chance objection, so they share a vote.
    votes = 1 / jnp.maximum((correlation**4).sum(axis=1), 1)
    excess = jnp.where(jnp.eye(size, dtype=bool), 0, dependence - dependence.T - _CHANCE)
    against = matmul(jnp.maximum(excess, 0) ** 2, votes)
    # Nothing can be held against a sum of many noises, which is Gaussian, so that counts for less.
    shape = _EVEN_WEIGHT * (mean[1] + 1 - 0.5**0.5) ** 2 + _ODD_WEIGHT * slope[1] ** 2
    return (against + _LEAST_OBJECTION) / (rows * shape + _LEAST_SHAPE)
