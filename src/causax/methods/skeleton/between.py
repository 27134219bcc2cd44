"""Links of the columns that are constant in each unit, which are tested on a row for each."""

import dataclasses

import numpy as np

from causax.fdr import procedures
from causax.fdr.independence import packed
from causax.results.skeleton import Certificates, Links, SkeletonResult


def joined(within: SkeletonResult, between: SkeletonResult) -> SkeletonResult:
    """Control the FDR over the hypotheses of both."""
    both, settings = (within, between), within.settings
    links = Links(*map(np.concatenate, zip(within.links, between.links, strict=True)))
    links = Links(*(part[np.argsort(links.p_value, kind="stable")] for part in links))
    hypotheses = within.hypotheses + between.hypotheses
    # Neither fit's reruns describe the other's pairs.
    procedure = "bh" if settings["procedure"] == "permutation" else settings["procedure"]
    threshold = min(fit.settings["threshold"] for fit in both)
    expected = procedures.expected_false(procedure, links.p_value, hypotheses, threshold)
    rates = procedures.rates(links.p_value, expected)
    links = links._replace(rate=rates, q_value=procedures.q_values(rates))

    constants = [name for name in between.kinds if name in within.set_aside]
    at = [within.columns.index(name) for name in constants]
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
        links=links,
        discoveries=links.selected(settings["fdr"], settings["cutoff"]),
        hypotheses=hypotheses,
        required=np.hstack([within.required, between.required]),
        certificates=Certificates(
            np.union1d(one.searched, at).astype(one.searched.dtype),
            np.hstack([one.ends, other.ends[:, new]]),
            packed(np.vstack(sets)),
            np.hstack([one.untested, other.untested]),
            np.hstack([one.known, known]),
        ),
    )
