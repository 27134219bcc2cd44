"""The experiments of Tsamardinos, Brown and Triantafillou (2008): each target's FDR and its bound.

An experiment is one target, with its bound and its true FDR averaged over samples. "plain" is the
published method, with our G squared. No peer gives such a bound.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from shared import Run, legend, means, panels

import causax as cx
from causax.sampling.threads import in_threads

NETWORKS = ["alarm", "child", "insurance", "gene", "pigs"]
SAMPLES, MOST_TARGETS = 5, 37
# Rows and threshold: the underestimates among 158 experiments, the mean error and the mean slack.
PUBLISHED = {
    (1000, 0.05): (59, 0.018, 0.068),
    (5000, 0.05): (18, 0.005, 0.034),
    (10_000, 0.05): (22, 0.006, 0.025),
    (5000, 0.01): (12, 0.006, 0.005),
    (5000, 0.10): (20, 0.006, 0.064),
    (5000, 0.15): (16, 0.004, 0.087),
}
PUBLISHED_FILTERED = 26, 0.009, 0.068
LEVELS = np.arange(1, 10) / 10
# Rows and threshold of the plain method, and of our default, which chooses its own.
SETTINGS = [*PUBLISHED, (1000, None), (5000, None), (10_000, None)]


def rows_of(truth, target, threshold):
    """Yield one fit's bound and FDR, as it selects (level 0) and at each level of C-FDR."""
    plain = {"cutoff": threshold, "threshold": threshold, "thorough": False}
    fit = cx.fit_neighbors(truth.data, target, **plain if threshold else {})
    true = truth.edges().to_numpy()
    true = true[(true == target).any(axis=1)]
    for level in 0, *(LEVELS if threshold == 0.15 else ()):
        edges = fit.edges(level or None)
        found = (edges["source"].isin(true.flat) & edges["target"].isin(true.flat)).sum()
        yield {
            "method": "plain" if threshold else "default",
            "threshold": threshold or 0.05,
            "target": target,
            "tested": fit.guarantee == "full",
            "level": level,
            "discoveries": len(edges),
            "recall": found / len(true) if len(true) else np.nan,
            "fdr": (len(edges) - found) / max(len(edges), 1),
            "bound": fit.bound(edges["p_value"].max()) if len(edges) else 0,
        }


def runs(run):
    """Yield the rows of each sample of each network."""
    networks = ["child"] if run.quick else NETWORKS
    settings = [(1000, 0.05), (5000, 0.15), (1000, None)] if run.quick else SETTINGS
    for name, (rows, threshold) in itertools.product(networks, settings):
        print(f"{name}, N={rows}, threshold {threshold or 'by default'}", file=sys.stderr)
        for seed in run.seeds(SAMPLES) if name != "gene" or rows == 1000 else ():
            truth = cx.datasets.sample(name, rows, seed=seed)
            targets = np.random.default_rng(0).permutation(truth.data.columns)[:MOST_TARGETS]
            varied = [target for target in targets.tolist() if truth.data[target].nunique() > 1]
            jobs = [rows_of(truth, target, threshold) for target in varied]
            found = pd.DataFrame(itertools.chain(*in_threads(list, jobs)))
            yield found.assign(network=name, rows=rows)


def by_target(fits, by):
    """A target's samples are alike, so the standard errors are over the targets."""
    each = fits.groupby([*by, "network", "target"])[["fdr", "bound", "recall"]]
    return each.mean().reset_index()


def slide_53(fits, published):
    each = by_target(fits, by := ["rows", "threshold"])
    gap = each["fdr"] - each["bound"]
    each = each.assign(underestimated=gap > 0, error=gap.clip(0), slack=(-gap).clip(0))
    table = means(each, by, ["underestimated", "error", "slack"])
    figures = [published[cell] for cell in zip(table["rows"], table["threshold"], strict=True)]
    table[[f"published {name}" for name in ("underestimates", "error", "slack")]] = figures
    return table


def main():
    run = Run(__doc__)
    fits = pd.concat(runs(run), ignore_index=True)
    selected = fits.query("level == 0")
    bounded = selected.query("method == 'plain'")
    filtered = bounded.query("rows == 1000 and tested")
    curve = means(by_target(fits.query("level > 0"), ["level"]), ["level"], ["fdr", "bound"])
    gaps = bounded.assign(gap=bounded["bound"] - bounded["fdr"]).query("0 < discoveries < 10")
    spread = gaps.groupby("discoveries")["gap"].agg(["count", "std"]).reset_index()
    usual = by_target(selected.query("threshold == 0.05"), by := ["method", "rows"])
    run.table("fits", fits, show=False)
    run.table("slide_53", slide_53(bounded, PUBLISHED))
    run.table("slide_55", curve)
    run.table("slide_59", spread)
    run.table("slide_67", slide_53(filtered, {(1000, 0.05): PUBLISHED_FILTERED}))
    run.table("default", means(usual, by, ["fdr", "bound", "recall"]))

    figure, (axes,) = panels(1, 3)
    for method, each in usual.query("rows == 1000").groupby("method"):
        axes[0].plot(each["bound"], each["fdr"], ".", label=method)
    axes[1].errorbar(curve["bound"], curve["fdr"], curve["fdr s.e."], fmt="o-", color="C1")
    axes[2].plot(spread["discoveries"], spread["std"], "o-", color="C1")
    for ax, title in zip(axes, ["Each target, N=1000", "C-FDR at levels 0.1 to 0.9"], strict=False):
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        ax.set(title=title, xlabel="bound", ylabel="true FDR")
    axes[2].set(title="Spread of bound less FDR", xlabel="discoveries")
    legend(figure, axes[0])
    run.figure("bounds", figure)


if __name__ == "__main__":
    main()
