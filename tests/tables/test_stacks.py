import dataclasses

import numpy as np
import pandas as pd
import pytest

from causax.tables import DataError, check_table, check_tables

ROWS = 200
FAULTS = {
    "combination": lambda x: x[:, 1] - x[:, 2],
    "near copy": lambda x: x[:, 1] + 0.01 * x[:, 0],
    "constant": lambda x: 1,
    "counter": lambda x: np.arange(ROWS),
    "date": lambda x: 20200102 + np.arange(ROWS) % 10 * 2,
    "typo": lambda x: np.where(np.arange(ROWS), x[:, 0], 9999),
    "heavy tail": lambda x: x[:, 0] ** 7,
    "infinity": lambda x: np.where(np.arange(ROWS), x[:, 0], np.inf),
    "gaps": lambda x: np.where(x[:, 1] > 1, np.nan, x[:, 0]),
    "rounding": lambda x: x[:, 0].round(1),
    "yes or no": lambda x: x[:, 0] > 0,
}


def tables(dtype):
    """Faulty tables, with clean ones between them, and more than one stack holds."""
    cells = np.random.default_rng(0).laplace(size=(400, ROWS, 4)).astype(dtype)
    for table, fault in zip(cells[::35], FAULTS.values(), strict=False):
        table[:, 0] = fault(table)
    cells[1, -1] = cells[1, :-1].sum(axis=0)
    whole = pd.DataFrame(cells[2].round(), columns=["id", "a", "b", "c"])
    return [*cells, whole, cells[3, :100], cells[3, :2]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_is_checked_in_a_stack_as_it_is_alone(dtype):
    given = tables(dtype)
    stacked = check_tables(given)
    assert sum(isinstance(found, DataError) for found in stacked) == 3
    assert sum(bool(getattr(found, "notes", ())) for found in stacked) == 7
    for data, untouched, found in zip(given, tables(dtype), stacked, strict=True):
        np.testing.assert_array_equal(data, untouched)
        if isinstance(found, DataError):
            with pytest.raises(DataError) as alone:
                check_table(data)
            assert str(alone.value) == str(found)
        else:
            np.testing.assert_equal(*map(dataclasses.astuple, (found, check_table(data))))
            assert found.least_variance == dataclasses.replace(found).least_variance


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_input_is_never_changed(order):
    cells = np.random.default_rng(0).normal(5, 1, (ROWS, 3)).copy(order)
    before = cells.copy()
    for data in cells, pd.DataFrame(cells, copy=False):
        assert not np.shares_memory(check_table(data).values, cells)
    np.testing.assert_array_equal(cells, before)
