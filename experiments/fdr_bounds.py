"""The experiments of Tsamardinos, Brown and Triantafillou (2008): each target's FDR and its bound.

An experiment is one target, with its bound and its true FDR averaged over samples. "plain" is the
published method, with our G squared. No peer gives such a bound.
"""

import itertools

import numpy as np
import pandas as pd
from shared import Run, legend, means, panels

import causax as cx
from causax.sampling.threads import in_threads

# Samples of each network. As in the slides, a large network has 37 targets.
NETWORKS = {"alarm": 5, "child": 5, "insurance": 5, "pigs": 1, "gene": 1}
TARGETS = 37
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
METHODS = {"plain": False, "default": True}
LEVELS = np.arange(1, 10) / 10


def runs(run):
    """Yield each fit's bound and FDR, at its cutoff (B-FDR) and at each level (C-FDR)."""
    networks = {"child": 2} if run.quick else NETWORKS
    settings = [(1000, 0.05), (5000, 0.15)] if run.quick else PUBLISHED
    for (name, samples), (rows, threshold) in itertools.product(networks.items(), settings):
        for seed in run.seeds(samples) if name != "gene" or rows == 1000 else ():
            truth = cx.datasets.sample(name, rows, seed=seed)
            linked = pd.DataFrame(truth.adjacency | truth.adjacency.T, *[truth.data.columns] * 2)
            targets = np.random.default_rng(0).permutation(truth.data.columns)[:TARGETS]
            for method, thorough in METHODS.items():

                def around(target, data=truth.data, threshold=threshold, thorough=thorough):
                    return cx.fit_neighbors(
                        data, target, cutoff=threshold, threshold=threshold, thorough=thorough
                    )

                for target, fit in zip(targets, in_threads(around, targets), strict=True):
                    labels = {"method": method, "network": name, "target": target, "rows": rows}
                    labels |= {"threshold": threshold, "tested": fit.guarantee == "full"}
                    for level, edges in [
                        (0, fit.edges()),
                        *((a, fit.edges(a)) for a in LEVELS if threshold == 0.15),
                    ]:
                        false = [
                            not linked.at[pair]
                            for pair in zip(edges.source, edges.target, strict=True)
                        ]
                        bound = fit.bound(edges["p_value"].max()) if false else 0
                        found = {
                            "discoveries": len(false),
                            "fdr": np.mean(false or 0),
                            "bound": bound,
                        }
                        yield labels | {"level": level} | found


def slide_53(fits, published):
    by = ["method", "rows", "threshold"]
    each = fits.groupby([*by, "network", "target"])[["fdr", "bound"]].mean().reset_index()
    gap = each["fdr"] - each["bound"]
    each = each.assign(underestimated=gap > 0, error=gap.clip(0), slack=(-gap).clip(0))
    table = means(each, by, ["underestimated", "error", "slack"])
    figures = [published[cell] for cell in zip(table["rows"], table["threshold"], strict=True)]
    table[[f"published {name}" for name in ("underestimated", "error", "slack")]] = (
        figures / np.array([158, 1, 1])
    )
    return table


def main():
    run = Run(__doc__)
    fits = pd.DataFrame(runs(run))
    bounded = fits.query("level == 0")
    filtered = bounded.query("rows == 1000 and tested")
    curves = means(fits.query("level > 0"), ["method", "level"], ["fdr", "bound"])
    gaps = bounded.assign(gap=bounded["bound"] - bounded["fdr"]).query("0 < discoveries < 10")
    spread = gaps.groupby(["method", "discoveries"])["gap"].agg(["count", "std"]).reset_index()
    run.table("fits", fits, show=False)
    run.table("slide_53", slide_53(bounded, PUBLISHED))
    run.table("slide_55", curves)
    run.table("slide_59", spread)
    run.table("slide_67", slide_53(filtered, {(1000, 0.05): PUBLISHED_FILTERED}))

    figure, (axes,) = panels(1, 3)
    for method in METHODS:
        each = bounded.query("method == @method and rows == 1000").groupby(["network", "target"])
        axes[0].plot(each["bound"].mean(), each["fdr"].mean(), ".", label=method)
        own = curves.query("method == @method")
        axes[1].errorbar(own["bound"], own["fdr"], own["fdr s.e."], fmt="o-")
        axes[2].plot(*spread.query("method == @method")[["discoveries", "std"]].to_numpy().T, "o-")
    for ax, title in zip(
        axes, ["B-FDR of each target, N=1000", "C-FDR at levels 0.1 to 0.9"], strict=False
    ):
        ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        ax.set(title=title, xlabel="bound", ylabel="true FDR")
    axes[2].set(title="Spread of bound less FDR", xlabel="discoveries")
    legend(figure, axes[0])
    run.figure("bounds", figure)


if __name__ == "__main__":
    main()
