"""`fit_skeleton` and `fit_neighbors`: links, with the share of false ones controlled."""

from typing import Any

import numpy as np

from causax.checks import check_whole
from causax.fdr.links import Found, Learner
from causax.methods.fitting import batchable, warn_of_notes
from causax.methods.skeleton.copies import Positions
from causax.methods.skeleton.joined import with_constants, with_earlier
from causax.methods.skeleton.options import Options
from causax.methods.skeleton.prepare import Prepared, prepared
from causax.methods.skeleton.table import SkeletonFit
from causax.results.skeleton import Links, SkeletonResult
from causax.sampling.lockstep import pooled
from causax.tables import DataError
from causax.tables.kinds import column_name
from causax.tables.messages import listing

# At this width the skeleton's correlations take 3.2 GB.
MAX_SKELETON_COLUMNS = 20_000


@batchable(draws=10, quick=True, accelerated=False)
async def fit_skeleton(data: Any, fdr: float | None = None, **options: Any) -> SkeletonResult:
    """Find the pairs of variables that no set of others makes independent.

    Parameters
    ----------
    data
        A data frame or an (N, d) array. Text, categoricals and few-valued numbers are categories.
        Each test uses the rows that have all of its variables.
    fdr
        The most that the expected share of false links may be; 0.05 by default (C-FDR).
    cutoff
        Instead, select the links with p-values up to this, and bound their FDR (B-FDR).
    test
        "fisher_z", "rank", "g_squared" or "mixed"; by default it follows from the columns. Or a
        function from arrays (x, y, given) of column positions to p-values.
    kinds
        The kinds of any columns, as `fit_factors` takes them.
    categorical
        Names of columns that are nominal, or True for all.
    procedure
        "bh" (Benjamini-Hochberg), "by" (Benjamini-Yekutieli), "storey" or "permutation".
    algorithm
        "mmpc" or "hiton".
    threshold
        A test with a larger p-value removes a pair. By default 0.05, and less on wide tables.
    max_size, max_subsets
        The largest conditioning set, and the most sets for one pair at one of its ends: by
        default 4096, and 256 for the slower "mixed" test.
    thorough
        Test each link further than the published method does, which dense graphs and heavy tails
        need for the bound to hold.
    permutations, seed
        The reruns of procedure="permutation", and their seed. Nothing else depends on a seed.
    knowledge
        A `Knowledge`. A required pair is a link and a pair forbidden both ways is none, whatever
        the tests say. Neither counts towards the FDR.
    interventions
        The cells that were set from outside, as `fit_dag` takes them. Their rows are left out,
        except that a column may be set in every row.
    time, unit, lags
        As for `fit_factors`. With lags, the links from earlier steps are hypotheses too.
    """
    fit, between, stacked = await pooled(_prepare, True, (data, Options.of(fdr, options)))
    result = await _every_link(fit)
    if stacked is not None:
        result = with_earlier(result, stacked, fit.options.knowledge)
    await warn_of_notes(fit.table.notes)
    return result if between is None else with_constants(result, await _every_link(between))


async def _every_link(fit: SkeletonFit) -> SkeletonResult:
    if (columns := len(fit.variables.values)) > MAX_SKELETON_COLUMNS:
        raise DataError(
            f"The table has {columns:,} columns, and a skeleton's limit is"
            f" {MAX_SKELETON_COLUMNS:,}: keep fewer, or use fit_neighbors."
        )
    while True:
        learner, found = await pooled(_search_together, fit.kind, fit)
        if not fit.revise(learner, found.links):
            break
    links, names = fit.links(learner, fit.centres, found), fit.table.names[: fit.table.own]
    return fit.result(learner, fit.centres, found, links, names)


@batchable(draws=10, accelerated=False)
async def fit_neighbors(
    data: Any, target: Any, fdr: float | None = None, *, radius: int = 1, **options: Any
) -> SkeletonResult:
    """Find the links of the column named `target`, or of all within `radius` links of it.

    It runs only the tests that the region needs. The other arguments are `fit_skeleton`'s.
    """
    check_whole("radius", radius, 1)
    fit, between, _ = await pooled(_prepare, False, (data, Options.of(fdr, options)))
    target = column_name(fit.table.names, target)
    if between and target in (between.about or ()):
        fit = between
    table = fit.table
    if target in table.set_aside:
        raise DataError(f"The target {target!r} cannot be used: {table.set_aside[target]}.")
    if target not in table.names:
        raise DataError(
            f"The table has no column {target!r}; it has {listing(map(repr, table.names))}."
        )
    position = table.names.index(target)
    while True:
        learner = fit.learner(fit.variables.values)
        centres, found, links, region = _grow(
            fit, learner, fit.variables.number[[position]], radius
        )
        if not fit.revise(learner, learner.members(centres), position):
            break
    await warn_of_notes(fit.table.notes)
    places = np.union1d(fit.variables.positions[region], fit.given(centres))
    names = tuple(table.names[at] for at in places[places < len(table.names[: table.own])])
    return fit.result(learner, centres, found, links, names, target=target, radius=int(radius))


def _grow(
    fit: SkeletonFit, learner: Learner, region: Positions, radius: int
) -> tuple[Positions, Found, Links, Positions]:
    """Return the centres of the last step, what was found around them, and the region."""
    for _ in range(radius):
        centres, found = region, learner.find(region)
        links = fit.links(learner, centres, found)
        ends = np.hstack([np.stack(links[:2])[:, : fit.selected(links)], fit.given(centres)])
        bases = [fit.table.past.get(fit.table.names[end], (None,))[0] for end in ends.ravel()]
        ends = np.r_[ends.ravel(), [fit.table.names.index(base) for base in bases if base]].astype(
            int
        )
        region = np.union1d(centres, np.intersect1d(fit.variables.number[ends], fit.centres))
        if len(region) == len(centres):
            break
    return centres, found, links, region


def _prepare(layout: Any, every_link: bool, parts: list[tuple[Any, Options]]) -> list[Prepared]:
    return [prepared(*part, every_link) for part in parts]


def _search_together(
    layout: Any, kind: Any, fits: list[SkeletonFit]
) -> list[tuple[Learner, Found]]:
    """Search tables of one kind as one wide table, in which no pair reaches across two."""
    tables = [fit.variables.values for fit in fits]
    values = np.concatenate(tables) if tables[1:] else tables[0]
    learner = fits[0].learner(values)
    found = learner.find(np.arange(len(values)) if tables[1:] else fits[0].centres)
    return [(learner, part) for part in found.split(len(tables), len(tables[0]))]
