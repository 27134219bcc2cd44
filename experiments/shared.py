"""What the experiments share: arguments, the methods that they compare, tables and figures."""

import argparse
import importlib.util
import types
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import peers
from matplotlib.figure import Figure

import causax as cx

# No default was tuned on seeds from here on.
FIRST_SEED = 80_000
# A quick run's tables and chains. They share compiled code with each other, and with the tests.
QUICK_SIZE = {"d": 4, "n": 500}
QUICK_CHAINS = {"chains": 1, "warmup": 500, "sweeps": 1000}
QUICK_PROTEINS = ["raf", "mek", "erk", "pka"]
HAS_PEERS = importlib.util.find_spec("andrey") is not None


class Run:
    """One experiment's folder. Sweeps keep their shards there, so a killed run goes on."""

    def __init__(self, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        parser.add_argument("--quick", action="store_true", help="a small run, to check the script")
        text = "multiply the number of replicates by this"
        parser.add_argument("--more", type=int, default=1, metavar="K", help=text)
        arguments = parser.parse_args()
        self.out, self.quick, self.more = arguments.out, arguments.quick, arguments.more
        self.out.mkdir(parents=True, exist_ok=True)
        warnings.simplefilter("ignore", UserWarning)
        self.lengths = QUICK_CHAINS if self.quick else {}
        self.paper = {"preset": "paper", **self.lengths} | ({"candidates": 2} if self.quick else {})

    def seeds(self, count):
        return range(FIRST_SEED, FIRST_SEED + (2 if self.quick else count * self.more))

    def sweep(self, generators, methods, **options):
        """Run each method, given as (fit, replicates), and join the rows."""
        grids = (
            {"seeds": self.seeds(count), "simulate": generators, "methods": {name: fit}}
            for name, (fit, count) in methods.items()
        )
        table = pd.concat([cx.sweep(grid, out=self.out, **options) for grid in grids])
        if failures := table["error"].count():
            print(f"{failures} of {len(table)} fits failed, and are left out of the means.")
        return table.reset_index(drop=True)

    def table(self, name, table, show=True):
        table.to_csv(self.out / f"{name}.csv", index=False)
        if show:
            print(f"\n{name}\n{table.to_string(index=False, float_format='{:.3g}'.format)}")

    def figure(self, name, figure):
        figure.savefig(self.out / f"{name}.png", dpi=130)


def means(table, by, columns):
    """Return each group's replicates, and each column's mean and standard error."""
    groups = table[columns].astype(float).groupby([table[name] for name in by], sort=False)
    parts = {"replicates": groups[columns[0]].count()}
    for name in columns:
        parts |= {name: groups[name].mean(), f"{name} s.e.": groups[name].sem()}
    return pd.DataFrame(parts).reset_index()


def panels(rows, columns):
    figure = Figure((3.4 * columns, 3 * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def legend(figure, axes):
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)


def lingam_peer(name):
    """Return one of andrey-core's LiNGAMs, with its weights and its ordering."""

    def fit(table):
        import andrey

        options = {"random_state": 0} if name == "ica_lingam" else {}
        found = getattr(andrey, name)(table.to_numpy(), **options)
        return types.SimpleNamespace(adjacency=found.weighted_adjacency, order=found.ordering)

    return fit


def gaussian_peer(name):
    """Return a DAG from the class that a Gaussian search finds, picked blind to the truth."""

    def fit(table):
        import andrey

        if name == "boss":
            return peers.boss(table.to_numpy())
        tails = getattr(andrey, name)(table.to_numpy(), lambda_value=2.0).structure.to_numpy() == 1
        return peers.member_of_class(tails, np.random.default_rng(0))

    return fit


def score_dag(result, truth):
    """The usual metrics, with a peer's ordering if it has one."""
    order = getattr(result, "order", None)
    if isinstance(result, cx.DagResult):
        order = result.best_orderings.columns[0]
    return cx.metrics.score(result, truth, order=order)
