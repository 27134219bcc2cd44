import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from causax.tables import DataError, check_table

ROWS = 1000
SIZES = ["small", "medium", "large"]


def recorded(table, name):
    at = table.used.tolist().index(table.names.index(name))
    return table.values[:, at] * table.scale[at] + table.mean[at]


def labels(table, name):
    return [table.levels[name][code] for code in recorded(table, name).round().astype(int)]


@pytest.mark.parametrize(
    ("kind", "draw"),
    [
        ("binary", lambda rng: rng.choice([1.5, 7], ROWS)),
        ("binary", lambda rng: rng.random(ROWS) < 0.01),
        ("binary", lambda rng: rng.choice(["Yes", "no", None], ROWS)),
        ("ordinal", lambda rng: rng.integers(3, size=ROWS)),
        ("ordinal", lambda rng: rng.binomial(6, 0.5, ROWS)),
        ("ordinal", lambda rng: rng.choice(6, ROWS, p=[0.33, 0.29, 0.15, 0.12, 0.08, 0.03])),
        ("ordinal", lambda rng: rng.choice([1, 2, 3, 4, 999], ROWS, p=[0.24] * 4 + [0.04])),
        ("ordinal", lambda rng: pd.Categorical(rng.choice(SIZES, ROWS), SIZES, ordered=True)),
        ("count", lambda rng: rng.poisson(0.5, ROWS)),
        ("count", lambda rng: rng.poisson(8, ROWS)),
        ("count", lambda rng: rng.negative_binomial(1, 0.1, ROWS) * (rng.random(ROWS) < 0.2)),
        ("nominal", lambda rng: rng.choice(SIZES, ROWS)),
        ("nominal", lambda rng: pd.Categorical(rng.integers(1, 5, ROWS))),
        ("continuous", lambda rng: 18 + rng.geometric(0.08, ROWS)),
        ("continuous", lambda rng: rng.integers(30, size=ROWS)),
        ("continuous", lambda rng: rng.lognormal(5, 1, ROWS).round() * (rng.random(ROWS) < 0.3)),
        ("continuous", lambda rng: rng.exponential(size=ROWS).round(1)),
    ],
)
def test_a_kind_follows_from_the_type_and_the_values(weather, kind, draw):
    table = check_table(weather.assign(moon=draw(np.random.default_rng(1))), nominal=True)
    assert table.kinds == ("continuous",) * 3 + (kind,)


@pytest.mark.parametrize(
    ("cells", "kind", "levels"),
    [
        (["Yes", "no", "no", "NO"], None, ("no", "Yes")),
        ([True, False], None, (False, True)),
        (["10", "9", "2"], "ordinal", ("2", "9", "10")),
        (np.array([30, 4, 100]), "nominal", (4, 30, 100)),
        (SIZES[::-1], ["tiny", *SIZES], tuple(SIZES)),
        (pd.Categorical(SIZES[::-1], ["tiny", *SIZES]), None, tuple(SIZES)),
    ],
)
def test_levels_are_as_typed_whatever_the_order_of_the_rows(weather, cells, kind, levels):
    frame = weather.assign(moon=pd.Series(cells).take(weather.index % len(cells)).array)
    for rows in frame, frame[::-1]:
        table = check_table(rows, kinds=kind and {"moon": kind}, nominal=True)
        assert json.dumps(table.levels) == json.dumps({"moon": levels})
        assert (
            labels(table, "moon")
            == rows.moon.replace({"NO": "no"} if "NO" in cells else {}).tolist()
        )


def test_a_level_goes_with_its_dropped_rows(weather):
    weather["moon"] = ["half", *["full", "new"] * 499, "new"]
    weather.loc[0, "rain"] = np.nan
    table = check_table(weather, nominal=True)
    assert (table.kinds[3], labels(table, "moon")) == ("binary", weather.moon[1:].tolist())


@pytest.mark.parametrize(
    ("kinds", "error", "message"),
    [
        ({"rian": "count"}, DataError, "did you mean 'rain'"),
        ({"rain": "real"}, ValueError, "'rain' cannot be 'real'; the kinds are"),
        (["rain"], TypeError, "must map"),
        ({"size": "continuous"}, DataError, "'size' cannot be continuous, since it holds text"),
        ({"size": "binary"}, DataError, "it has 3 values"),
        ({"size": "ordinal"}, DataError, "ordered pandas Categorical"),
        ({"size": SIZES[:2]}, DataError, "lacks 'large'"),
        ({"rain": "count"}, DataError, "cannot be a count, since it holds -"),
        ({"rain": "ordinal"}, DataError, "1,000 values"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(weather, kinds, error, message):
    with pytest.raises(error, match=message):
        check_table(weather.assign(size=np.resize(SIZES, ROWS)), kinds=kinds)


def test_nominal_codes_are_not_treated_as_amounts(weather):
    a, b, site = np.random.default_rng(0).integers(3, size=(3, ROWS))
    codes = {"a": a, "b": b, "sum": a + b, "odd": np.where(weather.index, a, 999), "town": site}
    frame = weather.assign(**codes, size=np.take(SIZES, a), site=site)
    table = check_table(frame, groups="site", kinds=dict.fromkeys(codes, "nominal"), nominal=True)
    assert list(table.set_aside) == ["town", "size", "site"]
    assert table.set_aside["size"] == "it is a copy, up to labels, of 'a'"
    assert_allclose(recorded(table, "sum"), a + b, atol=1e-9)
    assert table.levels["odd"] == (0, 1, 2, 999)
