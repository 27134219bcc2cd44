"""Figure 3 of Henao and Winther (2009): linear data on seven known structures, N = 1000."""

import numpy as np
from shared import (
    HAS_PEERS,
    QUICK_PROTEINS,
    QUICK_SIZE,
    Run,
    gaussian_peer,
    legend,
    lingam_peer,
    means,
    panels,
)

import causax as cx

NETWORKS = ["alarm", "barley", "carpo", "hailfinder", "insurance", "mildew", "water"]
MEASURES = ["false_positive_rate", "false_negative_rate", "auc", "reversed_share"]
# What the paper says of its method beside Gaussian searches, with heavy-tailed noise.
PUBLISHED = ["slightly lower", "comparable", "clearly higher", "clearly lower"]


def on_structure(name, noise, seed):
    return cx.simulate.linear(cx.datasets.network(name), 1000, noise=noise, seed=seed, shuffle=True)


def on_corner(name, noise, seed):
    """Simulate a few of a network's variables, for a quick run."""
    edges = cx.datasets.network(name)
    edges = edges[edges["source"].isin(QUICK_PROTEINS) & edges["target"].isin(QUICK_PROTEINS)]
    return cx.simulate.linear(edges, QUICK_SIZE["n"], noise=noise, seed=seed, shuffle=True)


def score(result, truth):
    """As in the paper, a link counts in either direction, and reversals are counted apart."""
    links, edges = cx.metrics.score_links(result, truth), cx.metrics.score(result, truth)
    return {
        "false_positive_rate": 1 - links["true_negative_rate"],
        "false_negative_rate": 1 - links["true_positive_rate"],
        "auc": edges["auc"],
        "reversed_share": edges["reversed_edges"] / truth.adjacency.sum(),
        "shd": edges["shd"],
    }


def main():
    run = Run(__doc__)
    methods = {"paper": ({"fit": "dag", **run.paper}, 1), "default": ("dag", 5)}
    if HAS_PEERS:
        methods |= {"BOSS": (gaussian_peer("boss"), 5), "GES": (gaussian_peer("ges"), 5)}
        methods["DirectLiNGAM"] = lingam_peer("direct_lingam"), 5
    model, names = (on_corner, ["sachs_bnlearn"]) if run.quick else (on_structure, NETWORKS)
    generators = {"model": model, "name": names, "noise": ["heavy", "gaussian"]}
    fits = run.sweep(generators, methods, score=score)
    summary = means(fits, ["noise", "name", "method"], [*MEASURES, "shd"])
    run.table("fits", fits, show=False)
    run.table("figure_3", summary, show=False)
    overall = means(fits, ["noise", "method"], [*MEASURES, "shd"])
    run.table("all_networks", overall)
    heavy = overall.query("noise == 'heavy'").set_index("method")[MEASURES].T
    run.table("claims", heavy.assign(published=PUBLISHED).reset_index(names="measure"))

    figure, axes = panels(2, len(MEASURES))
    for row, (noise, cells) in zip(axes, summary.groupby("noise", sort=False), strict=True):
        for ax, measure in zip(row, MEASURES, strict=True):
            for at, (method, own) in enumerate(cells.groupby("method", sort=False)):
                places = np.arange(len(own)) + at / (len(methods) + 1)
                error = own[f"{measure} s.e."].fillna(0)
                ax.errorbar(own[measure], places, xerr=error, fmt="o", ms=4, label=method)
            ax.set_title(f"{measure.replace('_', ' ')}, {noise}")
            ax.set_yticks(np.arange(len(names)) + 0.3, names)
    legend(figure, axes[0, 0])
    run.figure("figure_3", figure)


if __name__ == "__main__":
    main()
