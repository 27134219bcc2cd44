"""The route that a skeleton's tests take to a GPU, forced here on whatever device JAX has."""

import pickle

import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax.fdr import offload


@pytest.fixture
def sent(monkeypatch):
    """Send every batch, and list the number of tests in each."""
    batches, send = [], offload.Offload.partial_correlations

    def counted(self, variables):
        batches.append(variables.shape[1])
        return send(self, variables)

    monkeypatch.setattr(offload.Offload, "partial_correlations", counted)
    monkeypatch.setattr(offload, "on_cpu", lambda: False)
    for limit, value in ("_LEAST_ENTRIES", 1), ("_COMPILE_ENTRIES", 1), ("_CHUNK_ENTRIES", 500):
        monkeypatch.setattr(offload, limit, value)
    return batches


def test_skeletons_are_the_same_by_either_route(request):
    tables = [cx.simulate.sparse_dag(12, 500, seed=seed).data for seed in range(3)]

    def fits():
        return [cx.fit_skeleton(tables[0]), *cx.fit_many(cx.fit_skeleton, tables, chunk_size=3)]

    expected, sent = fits(), request.getfixturevalue("sent")
    for found, usual in zip(fits(), expected, strict=True):
        pd.testing.assert_frame_equal(found.edges(), usual.edges(), rtol=1e-9, atol=0)
    assert sum(sent) > 1000


def test_a_test_that_has_used_the_device_keeps_its_precision_when_pickled(sent):
    test = cx.fdr.FisherZ(np.random.default_rng(0).normal(size=(50, 4)))
    before = test(0, 1, [2, 3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(test))(0, 1, [2, 3]), before)
    assert sent == [1, 1]


def test_only_large_batches_move_and_only_once_they_have_cost_a_compilation(monkeypatch):
    monkeypatch.setattr(offload, "on_cpu", lambda: False)
    route = offload.Offload(np.eye(20))
    assert not any(route.pays(14, 1000) for _ in range(10_000))
    moved = [route.pays(14, 65_536) for _ in range(100)]
    assert moved == sorted(moved)
    assert 5 < moved.count(False) < 20
    assert not route.pays(14, 1000)
    assert not route.pays(8, 65_536)
    monkeypatch.setattr(offload, "on_cpu", lambda: True)
    assert not route.pays(14, 65_536)
