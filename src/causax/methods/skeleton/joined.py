"""Links that are tested apart from the search, with the FDR controlled over them and it."""

import dataclasses

import numpy as np
from scipy.special import ndtr, ndtri

from causax.fdr import procedures
from causax.fdr.earlier import earlier_evidence
from causax.fdr.independence import packed
from causax.methods.constraints import forbidden_at_lags
from causax.results.skeleton import Certificates, Links, SkeletonResult
from causax.tables import Knowledge, Table


def with_constants(within: SkeletonResult, between: SkeletonResult) -> SkeletonResult:
    """Add the links of the columns that are constant in each unit, from a row for each."""
    constants = [name for name in between.kinds if name in within.set_aside]
    at = [within.columns.index(name) for name in constants]
    theirs = np.isin(between.links.source, at) | np.isin(between.links.target, at)
    links, settings = Links(*(part[theirs] for part in between.links)), within.settings
    within = _with_links(within, links, between.hypotheses)
    one, other = within.certificates, between.certificates
    new, width = np.isin(other.ends, at).any(axis=0), max(one.given.shape[1], other.given.shape[1])
    sets = [
        np.pad(own, ((0, 0), (0, width - own.shape[1])), constant_values=-1)
        for own in (one.given, other.given[new])
    ]
    known = other.known[:, np.isin(other.known, at).any(axis=0)]
    labels = {
        key: settings[key]
        | {name: own for name, own in between.settings[key].items() if name in constants}
        for key in ("kinds", "levels")
    }
    return dataclasses.replace(
        within,
        settings=settings | labels,
        set_aside={name: why for name, why in within.set_aside.items() if name not in constants},
        required=np.hstack([within.required, between.required]),
        certificates=Certificates(
            np.union1d(one.searched, at).astype(one.searched.dtype),
            np.hstack([one.ends, other.ends[:, new]]),
            packed(np.vstack(sets)),
            np.hstack([one.untested, other.untested]),
            np.hstack([one.known, known]),
        ),
    )


def with_earlier(result: SkeletonResult, stacked: Table, known: Knowledge | None) -> SkeletonResult:
    """Add the links from earlier steps to those of the table's innovations."""
    given, threshold = stacked.given, result.settings["threshold"]
    own, past = stacked.used[~given], stacked.used[given]
    linked = (np.nan_to_num(result.p_values) < 1)[np.ix_(own, own)]
    cells = stacked.values - stacked.values.mean(axis=0)
    least = -ndtri(threshold / 2)
    evidence, crowded = earlier_evidence(cells[:, ~given], cells[:, given], linked, least)
    bases, lags = np.array(
        [(stacked.names.index(name), lag) for name, lag in stacked.past.values()]
    ).T
    tested = (bases[:, None] != own) & (lags <= result.settings["lags"])[:, None]
    if known:
        tested &= ~forbidden_at_lags(stacked, known)[np.ix_(given, ~given)]
    source, target = np.nonzero(tested & (evidence > least))
    p_values, depth = 2 * ndtr(-evidence[source, target]), np.where(crowded[target], 0, -1)
    links = Links(past[source], own[target], p_values, p_values, p_values, depth)
    result = dataclasses.replace(result, columns=stacked.names, past=stacked.past)
    return _with_links(result, links, int(tested.sum()))


def _with_links(result: SkeletonResult, more: Links, hypotheses: int) -> SkeletonResult:
    links, settings = (
        Links(*map(np.concatenate, zip(result.links, more, strict=True))),
        result.settings,
    )
    links = Links(*(part[np.argsort(links.p_value, kind="stable")] for part in links))
    hypotheses += result.hypotheses
    # The search's reruns do not describe the other pairs.
    procedure = "bh" if settings["procedure"] == "permutation" else settings["procedure"]
    expected = procedures.expected_false(
        procedure, links.p_value, hypotheses, settings["threshold"]
    )
    rates = procedures.rates(links.p_value, expected)
    links = links._replace(rate=rates, q_value=procedures.q_values(rates))
    found = links.selected(settings["fdr"], settings["cutoff"])
    return dataclasses.replace(result, links=links, discoveries=found, hypotheses=hypotheses)
