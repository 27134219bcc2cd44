"""The model comparison of Henao and Winther (2009): is a table of 5 variables from a DAG?

The paper gives no recipe for its factor models, so those rows are not like for like. No peer
makes this comparison.
"""

from scipy.stats import binomtest
from shared import QUICK_SIZE, Run, legend, means, panels

PUBLISHED = {
    ("lingam", 500): 0.915,
    ("factor_model", 500): 0.892,
    ("lingam", 1000): 0.985,
    ("factor_model", 1000): 0.946,
}


def main():
    run = Run(__doc__)
    methods = {
        "paper": ({"fit": "compare", **run.paper}, 40),
        "default": ({"fit": "compare", "model": "linear", **run.lengths}, 25),
    }
    sizes = QUICK_SIZE if run.quick else {"d": 5, "n": [500, 1000]}
    fits = run.sweep({"model": ["lingam", "factor_model"], **sizes}, methods)
    summary = means(fits, ["model", "n", "method"], ["correct", "decisive"])
    right = (summary["correct"] * summary["replicates"]).round().astype(int)
    tests = map(binomtest, right, summary["replicates"], strict=True)
    summary[["95% lower", "95% upper"]] = [tuple(test.proportion_ci()) for test in tests]
    summary["published"] = [PUBLISHED[cell] for cell in zip(summary.model, summary.n, strict=True)]
    run.table("fits", fits, show=False)
    run.table("verdicts", summary)

    figure, (axes,) = panels(1, 2)
    for ax, (model, cells) in zip(axes, summary.groupby("model", sort=False), strict=True):
        for method, own in cells.groupby("method", sort=False):
            reach = (own[["95% lower", "95% upper"]].T - own["correct"]).abs()
            ax.errorbar(own["n"], own["correct"], reach, fmt="o-", label=method)
        ax.plot(own["n"], own["published"], "ks--", label="published")
        ax.set(title=f"Right verdicts: {model}", xlabel="N")
    legend(figure, axes[0])
    run.figure("verdicts", figure)


if __name__ == "__main__":
    main()
