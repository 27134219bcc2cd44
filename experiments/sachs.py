"""Figure 4 of Henao and Winther (2009): the protein measurements of Sachs et al. (2005).

Published, on the observational rows: 10 true links, of which 2 are reversed, 1 false link, and the
factor model preferred. The paper counts pip2 - pip3 as two edges, and reads three factors as
unmeasured proteins.
"""

import itertools

import numpy as np
import pandas as pd
from shared import HAS_PEERS, QUICK_PROTEINS, QUICK_SIZE, Run, gaussian_peer, lingam_peer, means

import causax as cx

COUNTS = ["true", "reversed", "false"]
# The measured proteins that each unmeasured one acts on; model-labelled from the textbook pathway.
UNMEASURED = {"PI3K": {"pip2", "pip3"}, "MKK": {"p38", "jnk"}, "IP3": {"plc", "pip2"}}


def reference(name, columns):
    edges = cx.datasets.network(f"sachs_{name}")
    table = pd.crosstab(edges["source"], edges["target"])
    return table.reindex(columns, columns=columns).fillna(0).to_numpy() > 0


def counts(fit, truth):
    proteins = slice(len(truth))  # A last column may name each row's condition.
    found = np.asarray(getattr(fit, "adjacency", fit))[proteins, proteins] != 0
    true = int((found & (truth | truth.T)).sum())
    turned = cx.metrics.reversed_edges(found, truth)
    return {"true": true, "reversed": turned, "false": int(found.sum()) - true}


def candidates(verdict, table, truth):
    """Count each candidate's backward edges, and the errors of a Laplace DAG that keeps to it."""
    listed = verdict.scored_dag.orderings.rename(columns={"score": "log likelihood ratio"})
    for candidate in listed.to_dict("records"):
        tiers = cx.Knowledge(tiers=[[name] for name in candidate["ordering"]])
        fit = cx.fit_dag(table, knowledge=tiers, noise="laplace", robust=False)
        errors = cx.metrics.ordering_errors(table.columns.get_indexer(candidate["ordering"]), truth)
        found = {"ordering errors": errors, **counts(fit, truth)}
        yield candidate | {"ordering": " < ".join(candidate["ordering"]), **found}


def factors(fit):
    """List each factor's proteins, and the unmeasured ones whose targets are its two strongest."""
    spread = dict(zip(fit.names, np.sqrt(fit.covariance.diagonal()), strict=True))
    for factor, own in fit.table(0.5).groupby("factor", sort=False):
        size = (own["loading"] / own["variable"].map(spread)).abs()
        names = own["variable"][size[size > 0.1].sort_values(ascending=False).index].tolist()
        matches = [name for name, targets in UNMEASURED.items() if targets == set(names[:2])]
        yield {"factor": factor, "proteins": " ".join(names), "could be": " ".join(matches)}


def measurements(quick):
    """Return the observational rows, and all rows with their interventions, or a sample of each."""
    raw, (everything, marks) = cx.datasets.sachs().data, cx.datasets.sachs("all")
    if quick:
        raw = raw[QUICK_PROTEINS].sample(QUICK_SIZE["n"], random_state=0)
        everything = everything[[*raw, "condition"]].sample(len(raw), random_state=0)
        marks = {name: rows for name, rows in marks.items() if name in raw}
    return raw, everything, marks


def main():
    run = Run(__doc__)
    raw, everything, marks = measurements(run.quick)
    truths = {name: reference(name, raw.columns) for name in ("consensus", "bnlearn")}
    scales = {"raw": lambda table: table} | ({} if run.quick else {"log": np.log})
    methods = {"paper": run.paper} | ({} if run.quick else {"default": {}})
    rows, orderings, loadings = [], [], []

    def record(scale, method, fit, **more):
        for name, truth in truths.items():
            rows.append(
                {"scale": scale, "method": method, "against": name, **counts(fit, truth), **more}
            )

    for (scale, change), (method, options) in itertools.product(scales.items(), methods.items()):
        table, labels = change(raw), {"scale": scale, "method": method}
        copies = [table] * len(run.seeds(10 if method == "paper" else 3))
        verdicts = cx.fit_many(cx.compare_models, copies, **options)
        for verdict in verdicts:
            record(scale, method, verdict.dag, factor_preferred=verdict.preferred == "factor")
        first = verdicts[0]
        if method == "paper":
            orderings += [labels | own for own in candidates(first, table, truths["consensus"])]
        loadings += [labels | own for own in factors(first.factors)]
        for name, result in (
            ("graph", first.dag),
            ("loadings", first.factors),
            ("comparison", first),
        ):
            run.figure(f"{name}_{scale}_{method}", result.plot())

    others = {"DirectLiNGAM": lingam_peer("direct_lingam"), "BOSS": gaussian_peer("boss")}
    for scale, change in scales.items():
        for name, peer in others.items() if HAS_PEERS else ():
            table = change(raw)
            record(scale, name, peer((table - table.mean()) / table.std()))
        # With no search to blame, this shows what the published noise itself prefers.
        exact = cx.fit_dag(change(raw), noise="laplace", robust=False)
        record(scale, "Laplace noise, summed over all orderings", exact)
        table = everything.copy()
        table[raw.columns] = change(table[raw.columns])
        options = {"interventions": marks} | ({"model": "linear"} if run.quick else {})
        for fit in cx.fit_many(cx.fit_dag, [table] * len(run.seeds(3)), **options):
            record(scale, "default, all rows with interventions", fit)
        run.figure(f"graph_{scale}_interventions", fit.plot())

    published = {"scale": "raw", "method": "published", "against": "consensus"}
    rows.append(published | {"true": 10, "reversed": 2, "false": 1, "factor_preferred": True})
    by = ["against", "scale", "method"]
    run.table("links", means(pd.DataFrame(rows), by, [*COUNTS, "factor_preferred"]).sort_values(by))
    run.table("candidates", pd.DataFrame(orderings))
    run.table("factors", pd.DataFrame(loadings))


if __name__ == "__main__":
    main()
