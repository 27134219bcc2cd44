"""Accuracy of what an analyst adds to a DAG: missing cells, interventions, effects and checks."""

import numpy as np
import pandas as pd
from common import main, timed

import causax as cx
from causax import metrics, simulate

FIRST_SEED = 70_000


def truths(count, *arguments, **options):
    return [simulate.sparse_dag(*arguments, seed=FIRST_SEED + n, **options) for n in range(count)]


def noises(truth):
    return truth.data.to_numpy() @ (np.eye(len(truth.weights)) - truth.weights)


def propagated(noise, weights):
    return noise @ np.linalg.inv(np.eye(len(weights)) - weights)


def quality(fits, known):
    """Mean SHD, the share of edges above 0.9 that are true, and the coverage of 90% intervals."""
    sure, covered = [], []
    for fit, truth in zip(fits, known, strict=True):
        sure += list(truth.adjacency[fit.edge_probability > 0.9])
        edges = fit.edges(0.5).merge(truth.edges(), on=["source", "target"], suffixes=("", " true"))
        covered += list(edges["weight true"].between(edges["lower"], edges["upper"]))
    shd = np.mean(list(map(metrics.shd, fits, known, strict=True)))
    return {"SHD": shd, "true above 0.9": np.mean(sure), "coverage": np.mean(covered)}


def missing(quick):
    """Cells missing at random, at N=1000, against the whole table and against its complete rows."""
    cases = [(4, 2, "laplace", 40), (10, 3, "mixed", 30), (10, 3, "heavy", 30)]
    cases += [(10, 3, "uniform", 30), (10, 3, "gaussian", 30), (50, 3, "mixed", 4)]
    for d, degree, noise, count in [(4, 2, "laplace", 2)] if quick else cases:
        known, rng = truths(count, d, 1000, degree=degree, noise=noise), np.random.default_rng(0)
        for share in 0, 0.03, 0.1, 0.3:
            tables = [truth.data.mask(rng.random((1000, d)) < share) for truth in known]
            seconds, fits = timed(lambda: cx.fit_many(cx.fit_dag, tables))  # noqa: B023
            dropped = cx.fit_many(cx.fit_dag, [table.dropna() for table in tables])
            rest = np.nan if dropped.failed else quality(dropped, known)["SHD"]
            warned = np.mean([len(fit.cautions) > bool(fit.gaussian_edges) for fit in fits])
            found = quality(fits, known) | {"complete rows' SHD": rest, "warned": warned}
            yield {"d": d, "noise": noise, "missing": share, **found, "s": seconds / count}


def intervened(truth, rng, targets, rows, shift):
    """Add rows to the table in which each target in turn is set to a Gaussian."""
    size, blocks = len(truth.weights), [truth.data.to_numpy()]
    for target in targets:
        noise = rng.normal(size=(rows, size)) * truth.noise_variance**0.5
        noise[:, target], weights = (
            rng.normal(shift, 1, rows),
            truth.weights * (np.arange(size) != target),
        )
        blocks.append(propagated(noise, weights))
    label = np.repeat(["", *truth.data.columns[targets]], list(map(len, blocks)))
    return pd.DataFrame(np.vstack(blocks), columns=truth.data.columns).assign(set=label)


def interventions(quick):
    """Gaussian noise: 500 plain rows, and 100 for each of half of the variables."""
    for d, count, shift in [(4, 2, 0)] if quick else [(10, 50, 0), (10, 50, 2), (30, 10, 2)]:
        known, rng = truths(count, d, 500, degree=2, noise="gaussian"), np.random.default_rng(0)
        tables = [
            intervened(truth, rng, rng.permutation(d)[: d // 2], 100, shift) for truth in known
        ]
        as_many = truths(count, d, len(tables[0]), degree=2, noise="gaussian")
        ways = {
            "as many plain rows": (cx.fit_many(cx.fit_dag, [own.data for own in as_many]), as_many),
            "not declared": (cx.fit_many(cx.fit_dag, tables), None),
            "declared": (cx.fit_many(cx.fit_dag, tables, interventions="set"), None),
        }
        for way, (fits, own) in ways.items():
            pairs = list(zip(fits, own or known, strict=True))
            chance = [fit.edge_probability[:d, :d][truth.adjacency] for fit, truth in pairs]
            shd = np.mean([metrics.shd(fit.adjacency[:d, :d], truth) for fit, truth in pairs])
            yield {
                "d": d,
                "shift": shift,
                "rows": way,
                "SHD": shd,
                "oriented": (np.hstack(chance) > 0.9).mean(),
            }


def batch_effects(quick):
    """The same design at d=10, with each arm's columns moved by Gaussians of some spread."""
    known = truths(2 if quick else 100, 10, 500, degree=2, noise="gaussian")
    for spread in 0, 0.1, 0.3, 1:
        rng, tables = np.random.default_rng(0), []
        for truth in known:
            table = intervened(truth, rng, rng.permutation(10)[:5], 100, 2)
            table.iloc[:, :10] += rng.normal(0, spread, (6, 10))[pd.factorize(table["set"])[0]]
            tables.append(table)
        for robust in True, False:
            fits = cx.fit_many(cx.fit_dag, tables, interventions="set", robust=robust)
            pairs = zip(fits, known, strict=True)
            shd = np.mean([metrics.shd(fit.adjacency[:10, :10], truth) for fit, truth in pairs])
            levelled = np.mean([bool(fit.shifted_variables) for fit in fits])
            yield {"spread": spread, "robust": robust, "SHD": shd, "levelled": levelled}


def effects(quick):
    """Coverage of 90% intervals for total effects that are not zero, at d=10 and N=500."""
    for noise in "heavy", "mixed", "gaussian":
        known, covered, false = truths(2 if quick else 100, 10, 500, noise=noise), [], []
        for fit, truth in zip(cx.fit_many(cx.fit_dag, [t.data for t in known]), known, strict=True):
            found = fit.total_effects(min_probability=0)
            ends = (truth.data.columns.get_indexer(found[end]) for end in ("source", "target"))
            true = propagated(np.eye(10), truth.weights)[tuple(ends)]
            real = np.abs(true) > 1e-9
            covered += list(((found["lower"] <= true) & (true <= found["upper"]))[real])
            false += list(~real[found["probability"] > 0.9])
        yield {"noise": noise, "coverage": np.mean(covered), "false above 0.9": np.mean(false)}


def spoiled(truth, how, rng):
    """Return the table with one violation, and the variables that it concerns."""
    noise, weights, rows = noises(truth), truth.weights, len(truth.data)
    spread = truth.noise_variance**0.5
    source, target = rng.choice(np.argwhere(weights))
    if how == "Gaussian noise":
        noise[:, [source, target]] = rng.normal(size=(rows, 2)) * spread[[source, target]]
    elif how == "hidden cause":
        source, target = pair = rng.choice(len(weights), 2, replace=False)
        noise[:, pair] += rng.laplace(0, 0.5**0.5, (rows, 1)) * spread[pair]
    else:
        noise[:, target] += np.abs(truth.data.to_numpy()[:, source]) * 1.5 * spread[target]
    return propagated(noise, weights), {f"x{source}", f"x{target}"}


def checks(quick):
    """How often each check fires at d=10, and names a variable that was tampered with."""
    count, rng = 4 if quick else 200, np.random.default_rng(0)
    for rows in 300, 1000:
        for noise in "laplace", "heavy", "uniform", "exponential", "mixed", "gaussian":
            fits = cx.fit_many(cx.fit_dag, [t.data for t in truths(count, 10, rows, noise=noise)])
            fired = pd.DataFrame({own.name: not own.passed for own in fit.checks} for fit in fits)
            yield {"rows": rows, "table": noise, **fired.mean()}
        for how in "Gaussian noise", "hidden cause", "nonlinear edge":
            tables, planted = zip(
                *(spoiled(t, how, rng) for t in truths(count, 10, rows, noise="laplace")),
                strict=True,
            )
            fits = cx.fit_many(cx.fit_dag, tables)
            named = [
                {own.name: bool(ends & set(own.variables)) for own in fit.checks}
                for fit, ends in zip(fits, planted, strict=True)
            ]
            yield {"rows": rows, "table": how, **pd.DataFrame(named).mean()}


if __name__ == "__main__":
    main(__doc__, missing, interventions, batch_effects, effects, checks)
