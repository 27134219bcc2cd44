"""Figure 2 of Henao and Winther (2009): the LiNGAM generator at d = 5 and 10, and the times."""

import time

import numpy as np
import pandas as pd
from shared import HAS_PEERS, QUICK_SIZE, Run, legend, lingam_peer, means, panels, score_dag

import causax as cx

MEASURES = ["true_positive_rate", "true_negative_rate", "auc_above_0.9", "ordering_wrong"]
PUBLISHED_SECONDS = {10: 170, 20: 550}


def claims(fits):
    """Give each method's lead over LiNGAM on the same tables, over all sizes."""
    table = fits.set_index(["method", "d", "n", "seed"])[MEASURES].astype(float).sort_index()
    for method in "paper", "default":
        leads = (table.loc[method] - table.loc["ICA-LiNGAM"]) * [1, 1, 1, -1]
        # One seed is one graph at every N, so the seeds are the replicates.
        leads = leads.groupby(["d", "seed"]).mean().reset_index().assign(method=method)
        yield means(leads, ["method", "d"], MEASURES)


def score(result, truth):
    """A complete graph has no true negatives to find."""
    complete = (truth.adjacency | truth.adjacency.T).sum(axis=0).min() == len(truth.adjacency) - 1
    return score_dag(result, truth) | ({"true_negative_rate": np.nan} if complete else {})


def times(run, methods):
    for d in [QUICK_SIZE["d"]] if run.quick else PUBLISHED_SECONDS:
        tables = [cx.simulate.lingam(d, 500, seed=seed).data for seed in run.seeds(3)]
        for name, (fit, _) in methods.items():
            options = {key: own for key, own in fit.items() if key != "fit"}
            function, seconds = cx.fit_dag if fit["fit"] == "dag" else fit["fit"], []
            for table in [tables[0], *tables]:
                start = time.perf_counter()
                function(table, **options)
                seconds.append(time.perf_counter() - start)
            later = pd.Series(seconds[1:])
            published = PUBLISHED_SECONDS.get(d) if name == "paper" else None
            found = {"replicates": len(later), "s": later.mean(), "s.e.": later.sem()}
            yield {"d": d, "method": name, **found, "published s": published}


def main():
    run = Run(__doc__)
    methods = {"paper": ({"fit": "dag", **run.paper}, 50), "default": ({"fit": "dag"}, 1000)}
    if HAS_PEERS:
        methods["ICA-LiNGAM"] = {"fit": lingam_peer("ica_lingam")}, 100
        methods["DirectLiNGAM"] = {"fit": lingam_peer("direct_lingam")}, 100
    sizes = QUICK_SIZE if run.quick else {"d": [5, 10], "n": [200, 500, 1000, 2000]}
    fits = run.sweep({"model": "lingam", **sizes}, methods, score=score).query("error.isna()")
    fits["auc_above_0.9"] = (fits["auc"] > 0.9).where(fits["auc"].notna())
    fits["ordering_wrong"] = fits["ordering_errors"] > 0
    summary = means(fits, ["method", "d", "n"], [*MEASURES, "auc", "shd"])
    run.table("fits", fits, show=False)
    run.table("figure_2", summary)
    if HAS_PEERS:
        run.table("claims", pd.concat(claims(fits)).assign(published="a lead in each"))
    run.table("times", pd.DataFrame(times(run, methods)))

    figure, axes = panels(summary["d"].nunique(), len(MEASURES))
    for row, (d, cells) in zip(axes, summary.groupby("d"), strict=True):
        for ax, measure in zip(row, MEASURES, strict=True):
            for method, own in cells.groupby("method", sort=False):
                ax.errorbar(own["n"], own[measure], own[f"{measure} s.e."], fmt="o-", label=method)
            ax.set(title=f"{measure.replace('_', ' ')}, d={d}", xlabel="N")
    legend(figure, axes[0, 0])
    run.figure("figure_2", figure)


if __name__ == "__main__":
    main()
