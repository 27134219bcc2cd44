import gzip
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from causax import metrics, simulate

# The effect is declared first, and its parents and rows are listed out of order.
BIF = """network garden {
}
variable wet {
  type discrete [ 2 ] { yes, no };
}
variable rain {
  type discrete [ 3 ] { None, <5, 5+ };
}
variable hose {
  type discrete [ 2 ] { 1, 0 };
}
probability ( wet | hose, rain ) {
  (0, 5+) 0.8, 0.2;
  (1, None) 0.7, 0.3;
  (0, None) 0.0, 1.0;
  (1, <5) 0.9, 0.1;
  (0, <5) 0.4, 0.6;
  (1, 5+) 1.0, 0.0;
}
probability ( rain ) {
  table 0.5, 0.3, 0.2;
}
probability ( hose | rain ) {
  (None) 0.6, 0.4;
  (<5) 0.25, 0.75;
  (5+) 0.1, 0.9;
}
"""
EDGES = {("rain", "wet"), ("hose", "wet"), ("rain", "hose")}
NETWORKS = ["alarm", "barley", "child", "hailfinder", "insurance", "mildew", "pigs", "water"]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "garden.bif"
    path.write_text(BIF)
    return path


@pytest.fixture
def networks():
    if "CAUSAX_DATA" not in os.environ:
        pytest.skip("CAUSAX_DATA does not name a folder that holds the networks")
    return Path(os.environ["CAUSAX_DATA"], "networks")


def pairs(edges):
    return set(zip(edges["source"], edges["target"], strict=True))


def test_frequencies_match_the_joint_distribution(path):
    n = 200_000
    rain = np.array([0.5, 0.3, 0.2])
    hose = np.array([[0.6, 0.4], [0.25, 0.75], [0.1, 0.9]])
    wet = np.array([[0.7, 0.0], [0.9, 0.4], [1.0, 0.8]])
    exact = (rain[:, None, None] * hose[..., None] * np.stack([wet, 1 - wet], axis=-1)).ravel()
    counts = simulate.discrete(path, n).data.groupby(["rain", "hose", "wet"], observed=False).size()
    # An impossible cell has no standard error, so it must be empty.
    assert (np.abs(counts.to_numpy() / n - exact) <= 4 * np.sqrt(exact * (1 - exact) / n)).all()


def test_states_keep_their_spelling_and_order(path):
    data = simulate.discrete(str(path), 1).data
    assert list(data) == ["wet", "rain", "hose"]
    assert list(data["rain"].cat.categories) == ["None", "<5", "5+"]
    assert list(data["hose"].cat.categories) == ["1", "0"]
    assert data.notna().all(axis=None)


@pytest.mark.parametrize("seed", range(5))
def test_the_truth_follows_shuffled_columns(path, seed):
    plain, shuffled = (simulate.discrete(path, 50, seed=seed, shuffle=s) for s in (False, True))
    pd.testing.assert_frame_equal(shuffled.data, plain.data, check_like=True)
    assert pairs(shuffled.edges()) == pairs(plain.edges()) == EDGES
    assert metrics.ordering_errors(shuffled.order, shuffled) == 0
    assert metrics.shd(np.zeros((3, 3)), shuffled) == 3


def test_the_seed_changes_the_rows_and_the_shuffle(path):
    assert not simulate.discrete(path, 50).data.equals(simulate.discrete(path, 50, seed=1).data)
    assert len({tuple(simulate.discrete(path, 1, seed=s, shuffle=True).data) for s in range(9)}) > 1


def test_compression_and_line_ends_change_nothing(path):
    packed = path.with_suffix(".bif.gz")
    packed.write_bytes(gzip.compress(BIF.replace("\n", " \r\n").strip().encode()))
    assert simulate.discrete(packed, 50).data.equals(simulate.discrete(path, 50).data)


def test_a_damaged_archive_in_the_home_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.bif.gz").write_bytes(gzip.compress(BIF.encode())[:10] + b"\xff" * 20)
    with pytest.raises(ValueError, match="Cannot sample from"):
        simulate.discrete("~/a.bif.gz", 5)


def test_a_network_is_parsed_again_only_once_it_changes(path, monkeypatch):
    simulate.discrete(path, 5).adjacency[:] = False
    monkeypatch.setitem(sys.modules, "pgmpy.readwrite", None)
    assert pairs(simulate.discrete(path, 5).edges()) == EDGES
    path.write_text(BIF.replace("garden", "lawn"))
    with pytest.raises(ImportError, match="pip install pgmpy"):
        simulate.discrete(path, 5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8, 0.2", "0.8, 0.3", "wet must be non-negative and sum to one"),
        ("0.8, 0.2", "1.2, -0.2", "wet must be non-negative"),
        ("  (0, 5+) 0.8, 0.2;\n", "", "table of wet is partial"),
        ("( rain )", "( rain | wet )", "table of rain is partial"),
        ("( rain )", "( rain | moon )", "moon, a parent of rain, is not declared"),
        ("( rain ) {\n  table", "( rain | wet ) {\n  (yes) 1, 0, 0;\n  (no)", "has a cycle"),
        ("probability ( rain ) {\n  table 0.5, 0.3, 0.2;\n}\n", "", "rain has no probability"),
        ("(<5)", "(lots)", "not valid BIF"),
        ("type discrete [ 2 ] { yes, no };", "", "not valid BIF"),
        (BIF, "a,b\n1,2\n", "at least one variable"),
    ],
    ids=range(10),
)
def test_a_faulty_file_is_refused(path, old, new, message):
    path.write_text(BIF.replace(old, new))
    with pytest.raises(ValueError, match=rf"garden\.bif.*{message}"):
        simulate.discrete(path, 5)


def test_faulty_arguments_are_refused(path):
    with pytest.raises(ValueError, match="n must be"):
        simulate.discrete(path, 0)
    with pytest.raises(FileNotFoundError):
        simulate.discrete(path.with_name("absent.bif"), 5)
    with pytest.raises(ValueError, match="Not a gzipped file"):
        simulate.discrete(path.rename(path.with_suffix(".gz")), 5)


@pytest.mark.parametrize("name", NETWORKS)
def test_published_networks_have_their_edges(networks, name):
    simulation = simulate.discrete(networks / f"{name}.bif.gz", 100, shuffle=True)
    assert pairs(simulation.edges()) == pairs(pd.read_csv(networks / f"{name}.edges.csv"))
    assert simulation.data.notna().all(axis=None)
    assert metrics.ordering_errors(simulation.order, simulation) == 0


def test_noisy_max_tables_are_refused(networks):
    with pytest.raises(ValueError, match="is partial"):
        simulate.discrete(networks / "carpo.bif.gz", 5)
