"""Graphs from a DataFrame of any kinds, by `fit_dag` or a peer, and the scores of their arrows."""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd
import peers
from scipy.stats import zscore

import causax as cx
from causax import metrics

SURE = 0.9


class Certain(NamedTuple):
    """A graph with no probabilities, so all of its arrows count as sure."""

    adjacency: np.ndarray

    @property
    def edge_probability(self):
        return 1.0 * self.adjacency


def no_edges(table):
    return Certain(np.zeros((table.shape[1],) * 2, bool))


def coded(table):
    """Return a table as numbers, and mark its factors: not numeric, or of two values."""
    worded = ~table.columns.isin(table.select_dtypes("number").columns)
    codes = {name: pd.Categorical(table[name]).codes for name in table.columns[worded]}
    return table.assign(**codes).to_numpy(float), worded | (table.nunique() <= 2).to_numpy()


def on_numbers(peer):
    """Give a peer for continuous tables the standardised codes of any levels."""
    return lambda table: Certain(peer(zscore(coded(table)[0])) != 0)


def bnlearn(*scores):
    """Return bnlearn's searches with these scores, or none if BNLEARN_RSCRIPT is not set."""

    def method(search, score):
        return lambda table: Certain(peers.bnlearn(search, score, *coded(table)))

    searches = ("hc", "tabu") if os.environ.get("BNLEARN_RSCRIPT") else ()
    return {f"bnlearn {own} {score}": method(own, score) for own in searches for score in scores}


OURS, EMPTY = {"causax": cx.fit_dag}, {"no edges": no_edges}
LINEAR = {"DirectLiNGAM": on_numbers(peers.direct_lingam), "BOSS": on_numbers(peers.boss)}
NONLINEAR = {name: on_numbers(peer) for name, peer in peers.NONLINEAR.items()}


def arrows(fits, truths):
    """Return the mean SHD, and how many arrows are sure in each table and how many of them true."""
    sure = np.array([fit.edge_probability > SURE for fit in fits])
    return {
        "SHD": np.mean(
            [metrics.shd(fit.adjacency, own) for fit, own in zip(fits, truths, strict=True)]
        ),
        f"arrows above {SURE}": sure.sum() / len(fits),
        "of which true": (sure & truths).sum() / sure.sum() if sure.any() else np.nan,
    }
