"""Groups with their own weights: a screen of the linear fit's residuals, and a fit by site."""

import dataclasses

import numpy as np
from jaxtyping import Float

from causax import kernels
from causax.kernels.site_spread import PRICE, spread_evidence
from causax.methods.dag.order import fit_by_order
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import DagResult
from causax.results.groups import GroupWeights
from causax.results.regression import Block, Regression
from causax.results.sample import Sample
from causax.tables import Table

# The level of the screen, over all pairs.
_FALSE_ALARMS = 0.005
# Past these, a fit by site would take many minutes.
_MOST_COLUMNS, _MOST_SITES = 150, 256
# A site's own regression needs this many rows beyond its terms.
_SPARE_ROWS = 3
# Its noise is pooled with so many rows of the usual.
_USUAL_ROWS = 24


async def unless_alike(options: Options, problem: Problem, linear: DagResult) -> DagResult:
    """Return a fit in which weights may differ between the groups, if some do."""
    table = problem.table
    assert table.groups is not None
    # Missing cells would be drawn under one weight for all.
    rows = table.complete & ~np.isin(table.rows, linear.outlying_rows)
    if rows.mean() < 0.5 or len(table.used) > _MOST_COLUMNS or table.groups.max() >= _MOST_SITES:
        return linear
    problem = problem.on_rows(rows)
    if not _may_differ(problem.table, linear):
        return linear
    model = kernels.BySite(kernels.Shapes.named(options.noise_name))
    found = await fit_by_order(dataclasses.replace(options, model=model, noise=None), problem)
    weights = _by_group(problem.table, found.adjacency[np.ix_(table.used, table.used)])
    if not (weights.differs > 0.5).any():
        return linear
    notes = [f"The fit by group uses the {rows.sum():,} rows that have every cell."]
    average = np.asarray(sum(share * own.weights for share, own in weights.parts(found.edge_draws)))
    draws = dataclasses.replace(found.edge_draws, weights=average)
    return dataclasses.replace(
        found,
        edge_draws=draws,
        weights=draws.moments(len(found.names))[1],
        settings=found.settings | {"model": "by group"},
        notes=(*found.notes, *notes * (table.missing is not None)),
        outlying_rows=linear.outlying_rows,
        group_weights=weights,
    )


def _may_differ(table: Table, linear: DagResult) -> bool:
    """Whether two residuals' covariance differs between the groups. It ought to be zero in all."""
    from scipy.special import chdtrc  # Slow to import.

    weights = (linear.weights * linear.adjacency)[np.ix_(table.used, table.used)]
    errors = table.values - table.values @ (weights * table.scale[:, None] / table.scale)
    if table.forced is not None:
        errors *= ~table.forced | table.forced.all(axis=0)
    sites = [errors[table.groups == site] for site in np.unique(np.asarray(table.groups))]
    squares = sums = total = 0
    for own in sites:
        products, variance = own.T @ own, (own**2).T @ own**2 + 1e-9
        squares += products**2 / variance
        sums, total = sums + len(own) * products / variance, total + len(own) ** 2 / variance
    tested = np.triu(~(table.given & table.given[:, None]), 1)
    chance = chdtrc(max(len(sites) - 1, 1), np.asarray(squares - sums**2 / total)[tested].max())
    return bool(chance * tested.sum() < _FALSE_ALARMS)


def _by_group(table: Table, graph: np.ndarray) -> GroupWeights:
    """Regress each target on its parents in each group."""
    (target, source), count = np.nonzero(graph.T), len(table.group_labels)
    groups, found = np.asarray(table.groups), np.full((2, count, len(source)), np.nan)
    for child in np.unique(target).tolist():
        edges, free = np.flatnonzero(target == child), Sample(table).free([table.used[child]])
        blocks = [Block(column[None], 1) for column in table.values.T[source[edges]]]
        sites = np.flatnonzero(
            np.bincount(groups[free], minlength=count) > len(edges) + _SPARE_ROWS
        )
        fits = [
            Regression.of(blocks, table.values.T[[child]], free & (groups == at)) for at in sites
        ]
        usual = sum((fit.errors**2).sum() for fit in fits) / max(
            sum(fit.freedom for fit in fits), 1
        )
        for site, fit in zip(sites, fits, strict=True):
            # A few rows say little of their own noise.
            own = fit.freedom / (fit.freedom + _USUAL_ROWS)
            for number, edge in enumerate(edges):
                weight, variance = (part.item() for part in fit.block(number))
                found[:, site, edge] = (
                    weight,
                    own * variance + (1 - own) * usual * fit.inverse[number, number],
                )
    units, ends = (
        table.scale[target] / table.scale[source],
        (table.used[source], table.used[target]),
    )
    sizes = found[0] * units, found[1] ** 0.5 * units
    rows = np.bincount(groups, minlength=count)
    return GroupWeights(table.group_labels, ends[0], ends[1], *sizes, _differs(*found), rows)


def _differs(weights: Float[np.ndarray, "site edge"], variances: np.ndarray) -> np.ndarray:
    evidence = spread_evidence(np.nan_to_num(weights), np.nan_to_num(1 / (variances + 1e-12)))
    return -np.expm1(-np.logaddexp(0, np.logaddexp.reduce(evidence - PRICE)))
