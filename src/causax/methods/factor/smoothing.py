"""Suiting a table to the Gibbs samplers, whose columns each have one density for all rows."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from causax.methods.jitter import Jitter
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.methods.sites import evened, site_spread


class Smoothed(NamedTuple):
    """A problem with its ties jittered and its sites evened, and what a result must undo of that.

    `jitter_variance` was added to each column, in the data's units, and each row was then divided
    by its `site_spread`.
    """

    problem: Problem
    jitter_variance: Float[np.ndarray, " variable"]
    site_spread: Float[np.ndarray, " row"]


def smoothed(options: Options, problem: Problem) -> Smoothed:
    """Jitter the ties, which the published method does not, and give every site one spread."""
    table, spread = problem.table, site_spread(problem.table)
    jitter = Jitter(table, {}) if options.paper else Jitter.of(table)
    table = evened(jitter.added(np.random.default_rng(problem.entropy("jitter"))), spread)
    return Smoothed(dataclasses.replace(problem, table=table), jitter.variance, spread)
