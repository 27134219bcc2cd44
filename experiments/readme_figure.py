"""Draw docs/example.png: the DAG that `fit_dag` finds in 500 simulated rows."""

from pathlib import Path

import pandas as pd

import causax as cx

EDGES = [
    ("sun", "heat", 0.9),
    ("sun", "rain", -0.7),
    ("rain", "wet road", 1.0),
    ("heat", "wet road", -0.5),
    ("rain", "traffic", 0.4),
    ("wet road", "crashes", 0.8),
    ("traffic", "crashes", 0.6),
    ("moon", None, None),
]

if __name__ == "__main__":
    truth = cx.simulate.linear(pd.DataFrame(EDGES, columns=["source", "target", "weight"]), 500)
    cx.fit_dag(truth.data).plot().savefig(Path(__file__).parents[1] / "docs/example.png", dpi=110)
