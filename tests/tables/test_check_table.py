import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from causax.tables import DataError, check_mixed_table, check_table, read_table


def test_a_clean_table_is_standardised_without_remark(weather):
    table = check_table(weather)
    assert table.names == ("rain", "wet", "slip", "moon")
    assert (table.notes, table.set_aside, table.n_input_rows) == ((), {}, 1000)
    assert_array_equal(table.used, range(4))
    assert_array_equal(table.rows, range(1000))
    assert_allclose(table.mean, weather.mean())
    assert_allclose(table.scale, weather.std(ddof=0))
    assert_allclose(table.values * table.scale + table.mean, weather, atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.astype("Float64"),
        lambda frame: frame.astype(str),
        lambda frame: pytest.importorskip("polars").DataFrame(frame.to_dict("list")),
    ],
    ids=["array", "lists", "mapping", "records", "nullable", "strings", "polars"],
)
def test_every_container_gives_the_same_values(weather, convert):
    assert_allclose(check_table(convert(weather)).values, check_table(weather).values, atol=1e-12)


def test_array_columns_are_named_by_position(weather):
    assert check_table(weather.to_numpy()).names == ("x0", "x1", "x2", "x3")


@pytest.mark.parametrize("order", "CF")
def test_the_callers_data_is_not_modified(weather, order):
    array = np.array(weather, order=order)
    array[3, 1] = 9999
    before = array.copy()
    check_table(array)
    check_table(pd.DataFrame(array, copy=False))
    assert_array_equal(array, before)


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e-200, 0), (1e200, 0)]
)
def test_units_do_not_matter(weather, factor, offset):
    clean = check_table(weather)
    table = check_table(weather.assign(wet=weather.wet * factor + offset))
    assert table.notes == ()
    assert_allclose(table.values, clean.values, atol=1e-6)
    assert_allclose(table.scale[1], clean.scale[1] * factor, rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda f: 7.0, "constant"),
        (lambda f: np.where(f.rain > 0, 0.1 + 0.2, 0.3), "constant"),
        (lambda f: np.where(f.rain > -1, 5.0, np.nan), "constant"),
        (lambda f: 32 - 1.8 * f.wet, "copy, up to units, of 'wet'"),
        (lambda f: (f.rain + f.slip).round(6), "combination of 'rain', 'slip'"),
        (lambda f: [f"P{i}" for i in f.index], "IDs"),
        (lambda f: np.resize(["None", "Mild", "Bad"], 1000), "categories"),
        (lambda f: pd.Categorical(f.index % 3), "categories"),
        (lambda f: pd.Categorical(f.index), "IDs"),
        (lambda f: pd.date_range("2020", periods=1000, tz="UTC"), "dates"),
        (lambda f: pd.date_range("2020", periods=1000).strftime("%d.%m.%Y"), "dates"),
        (lambda f: f.index + 1, "counts the rows"),
        (lambda f: (f.moon**2).where(f.index < 200), "missing"),
        (lambda f: None, "missing"),
    ],
)
def test_a_useless_column_is_set_aside_and_costs_no_rows(weather, column, reason):
    table = check_table(weather.assign(extra=column)[["rain", "wet", "slip", "extra", "moon"]])
    assert table.names[3] == "extra"
    assert_array_equal(table.used, [0, 1, 2, 4])
    assert reason in table.set_aside["extra"]
    assert table.notes[0] == f"Column 'extra' was set aside: {table.set_aside['extra']}."
    assert len(table.notes) == 1 + (reason == "categories")
    assert_allclose(table.values * table.scale + table.mean, weather, atol=1e-12)


def test_a_close_but_noisy_relation_is_kept(weather):
    assert check_table(weather.assign(moon=weather.rain + 1e-3 * weather.moon)).notes == ()


@pytest.mark.parametrize("shape", [(20, 50), (50, 50), (51, 50)])
def test_dependence_is_normal_in_a_wide_table(shape):
    table = check_table(np.random.default_rng(0).laplace(size=shape))
    assert (table.values.shape, table.notes) == (shape, ())


@pytest.mark.parametrize(
    ("n_rows", "typos"),
    [
        (1000, {7: 9999}),
        (20, {7: 9999}),
        (1000, {7: -4321.5}),
        (1000, {7: 9999, 11: 3e8}),
        (1000, dict.fromkeys(range(0, 1000, 25), -999)),
    ],
)
def test_mistyped_cells_count_as_missing_and_are_reported(weather, n_rows, typos):
    frame = weather[:n_rows].copy()
    frame.loc[list(typos), "wet"] = list(typos.values())
    table = check_table(frame)
    whole = (table.values * table.scale + table.mean)[table.complete]
    assert_allclose(whole, frame.drop(index=list(typos)), atol=1e-12)
    row, value = next(iter(typos.items()))
    assert all(part in table.notes[0] for part in ["'wet'", f" {row}", str(value)])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.standard_t(2, size),
        lambda rng, size: rng.lognormal(0, 2, size),
        lambda rng, size: rng.lognormal(3, 1, size) * (rng.random(size) < 0.05),
    ],
    ids=["student_t", "lognormal", "mostly_zero"],
)
def test_honest_heavy_tails_are_untouched(draw):
    assert check_table(draw(np.random.default_rng(0), (1000, 100))).notes == ()


def test_sachs_is_untouched(sachs):
    table = check_table(read_table(sachs / "observational.csv"))
    assert table.notes == ()
    assert table.values.max() > 25


def test_rows_with_missing_cells_are_dropped_and_counted(weather):
    weather.loc[[1, 2], "rain"] = weather.loc[[2, 3, 4], "slip"] = np.nan
    table = check_table(weather)
    assert_array_equal(table.rows, weather.dropna().index)
    assert_allclose(table.values * table.scale + table.mean, weather.dropna(), atol=1e-12)
    assert table.notes == (
        "Dropped 4 of 1,000 rows for their missing cells: 3 in 'slip', 2 in 'rain'.",
    )


def test_masked_cells_are_missing(weather):
    masked = np.ma.masked_greater(weather.to_numpy(), 5)
    table = check_table(masked)
    assert_array_equal(table.missing, masked.mask)
    assert_allclose([table.mean, table.scale], [masked.mean(axis=0), masked.std(axis=0)])
    assert not table.values[table.missing].any() and "had no value" in table.notes[0]


def test_a_column_left_constant_by_dropped_rows_is_set_aside(weather):
    weather["flag"] = weather.index < 10
    weather.loc[:9, "rain"] = np.nan
    assert check_table(weather).set_aside == {"flag": "it is constant in the complete rows"}


def with_cell(frame, value):
    return frame.assign(wet=[*frame.wet[:7], value, *frame.wet[8:]])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: with_cell(f, -np.inf), "infinity in column 'wet', row 7 "),
        (lambda f: with_cell(f, "oops"), "'oops' in the numeric column 'wet', row 7 "),
        (lambda f: with_cell(f, 1j), "'wet' holds complex"),
        (lambda f: f.assign(wet=f.wet.map("{:.0%}".format)), "%' in the numeric column 'wet'"),
        (lambda f: f.rename(columns={"moon": "wet"}), "named 'wet'"),
        (lambda f: f[:1], "1 row and 4 columns"),
        (lambda f: f[["rain"]], "1,000 rows and 1 column;"),
        (lambda f: pd.DataFrame(), "0 rows and 0 columns"),
        (lambda f: f.rain, r"shape \(1000,\)"),
        (lambda f: np.ones((9, 3, 2)), r"shape \(9, 3, 2\)"),
        (lambda f: [[1, 2], [3]], "not a rectangle"),
        (lambda f: {"a": [1, 2], "b": [3]}, "not a rectangle"),
        (lambda f: "weather.csv", "read_table"),
        (lambda f: f[["rain"]].assign(k=1), r"1 column left .* 'k' \(it is constant\)"),
        (lambda f: f.mask(np.eye(4, dtype=bool)[f.index % 2]), "'rain' and 'wet' .* 0 of 1,000"),
    ],
)
def test_unusable_data_is_refused_in_one_line(weather, spoil, message):
    with pytest.raises(DataError, match=message) as caught:
        check_table(spoil(weather))
    assert "\n" not in str(caught.value)


def test_numeric_identifiers_are_set_aside_but_ranks_and_counts_are_not():
    rng = np.random.default_rng(0)
    columns = {name: rng.permutation(100) for name in ("patient_id", "userID", "rank", "acid")}
    columns |= {"line": np.sort(rng.choice(120, 100, replace=False)), "ID": rng.normal(size=100)}
    assert set(check_table(columns).set_aside) == {"patient_id", "userID", "line"}


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([True, False, True, None], [1, 0, 1]),
        (["north", "no", "North", "NO", "north.", "\uff4eorth"], [1, 0, 1, 0, 1, 1]),
        (["K\xf6ln", "Bonn", "Ko\u0308ln"], [1, 0, 1]),
        (["AA", "Aa", "aa", "a", "A"], [2, 3, 4, 1, 0]),
    ],
    ids=["gaps", "typed", "accents", "genotypes"],
)
def test_a_category_is_one_however_it_is_typed(weather, cells, codes):
    column = pd.Series(cells * 1000, dtype=object)[:1000]
    table, categorical = check_mixed_table(weather.assign(moon=column))
    assert categorical.tolist() == [False, False, False, True]
    assert table.values[: len(codes), 3].tolist() == codes
