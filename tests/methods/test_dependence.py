"""Finding how rows depend on each other, and the skeleton on such rows. Nothing here compiles."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import causax as cx
from causax import simulate
from causax.methods.dependence import panels
from causax.methods.dependence.examine import examined
from causax.methods.dependence.innovations import innovations
from causax.methods.dependence.timeline import Timeline
from causax.methods.dependence.unrolled import unrolled
from causax.tables import check_table
from causax.tables.index import Index, RowOptions

pytestmark = pytest.mark.filterwarnings("ignore::causax.DataWarning")
ROWS = 400
TIME = np.arange(ROWS)[:, None]


def noise(seed=0, rows=ROWS, columns=6):
    return np.random.default_rng(seed).laplace(size=(rows, columns))


def frame(values, **more):
    return pd.DataFrame(values).add_prefix("x").assign(**more)


def wandering(weight=0.8, seed=0, rows=ROWS):
    return lfilter([1], [1, -weight], noise(seed, rows), axis=0)


def examine(data, **options):
    index = Index.of(data, given := RowOptions(**options))
    return examined(data, check_table(data, nominal=True, aside=index.aside), index, given)


def found(data, **options):
    return examine(data, **options)[0].rows_found


def clustered(seed, size=20):
    unit = np.arange(ROWS) // size
    table = frame(noise(seed + 1000)[unit] + noise(seed), school_id=unit)
    return table.sample(frac=1, random_state=seed)


def blocks(seed):
    return np.cumsum(np.random.default_rng(seed).random(ROWS) < 0.05)


def short_panel(seed, steps=5, units=200, weight=0.6):
    pushes = noise(seed + 1000, units) + noise(seed, units * (steps + 30)).reshape(-1, units, 6)
    values = lfilter([1], [1, -weight], pushes, axis=0)[30:].reshape(-1, 6)
    year, firm = np.divmod(np.arange(len(values)), units)
    return frame(values, year=1990 + year, firm=firm)


UNRELATED = {
    "weak": lambda seed: wandering(0.35, seed),
    "strong": lambda seed: wandering(0.99, seed),
    "walks": lambda seed: wandering(1, seed),
    "trends": lambda seed: noise(seed) + 6 * (TIME / ROWS) ** np.arange(1, 7),
    "seasons": lambda seed: noise(seed) + 2 * np.sin(2 * np.pi * TIME / 12 + np.arange(6)),
    "clusters": clustered,
    "unnamed clusters": lambda seed: noise(seed + 1000)[blocks(seed)] + noise(seed),
    "clusters with a constant": lambda seed: (
        noise(seed + 1000)[TIME[:, 0] // 10] + noise(seed) * [0, 1, 1, 1, 1, 1]
    ),
    "laws": lambda seed: frame(
        wandering(0.9, seed), law=TIME[:, 0] > 90, ban=TIME[:, 0] > 250, day=TIME
    ),
    "panel": short_panel,
    "shocks": lambda seed: short_panel(seed, 100, 4).pipe(
        lambda own: own + np.c_[wandering(0.5, seed + 500)[own["year"] - 1990], np.zeros((400, 2))]
    ),
    "growth": lambda seed: np.exp(0.02 * TIME + 0.05 * wandering(1, seed))[:200],
    "copies": lambda seed: noise(seed)[np.random.default_rng(seed).integers(100, size=ROWS)],
}


@pytest.mark.parametrize("kind", UNRELATED)
def test_unrelated_columns_have_no_links_however_their_rows_depend(kind):
    """The FDR is then the chance of any link. At 0.05, over 4 in 20 has a chance of 0.003."""
    tables = [UNRELATED[kind](seed) for seed in range(20)]
    assert sum(cx.fit_skeleton(table).discoveries > 0 for table in tables) <= 4
    if kind != "weak":
        assert sum(cx.fit_skeleton(table, lags=0).discoveries > 0 for table in tables[:6]) >= 3


@pytest.mark.parametrize("seed", range(5))
def test_sorting_is_not_time(seed):
    table = simulate.sparse_dag(8, ROWS, seed=seed).data
    table["kind"] = np.array(list("cab"))[np.digitize(table["x0"], [-0.3, 0.3])]
    numbers = table.drop(columns="kind")
    for order in ["x1"], ["kind"], ["kind", "x2"]:
        assert found(table.sort_values(order, ascending=seed % 2 == 0)) == {}
    assert found(numbers.iloc[np.argsort(numbers @ np.arange(8))]) == {}


def test_a_grid_is_a_design_and_a_growing_population_is_a_series():
    x = np.linspace(0, 5, ROWS)
    assert found(frame(np.c_[x, np.sin(x), x**2] + noise()[:, :3] * [0, 0.3, 0.3])) == {}
    population = np.exp(np.cumsum(0.02 + 0.002 * wandering(0.9, rows=100)[:, 0]))
    river = noise(1, 100)[:, 0] - 3 * (np.arange(100) > 30)
    assert cx.fit_skeleton(frame(np.c_[population, river]), lags=0).discoveries == 1
    assert cx.fit_skeleton(frame(np.c_[population, river])).discoveries == 0


def test_a_factorial_design_in_standard_order_is_left_alone():
    a, b, c, _ = np.indices((2, 3, 4, 10)).reshape(4, -1, order="F")
    outcomes = noise(rows=len(a))[:, :2] + 2 * np.c_[a + b, b - c]
    assert found(frame(outcomes, a=a, b=b, c=c)) == {}


def test_a_lost_label_and_alternating_rows_are_no_time():
    kind, sex = np.arange(ROWS) * 3 // ROWS, (np.arange(ROWS) + (np.arange(ROWS) > 77)) % 2
    assert found(noise() + 3 * noise(1, 3)[kind]) == {}
    assert found(frame(noise() + 2 * sex[:, None], sex=sex)) == {}


def test_undated_rows_have_lags_only_if_a_column_leads():
    values = noise()
    values[1:, 1] += 0.6 * values[:-1, 0]
    assert found(values) == {"lags": 1}
    assert found(wandering()) == {"lags": 1, "reversible": True}


def test_clusters_that_lie_together_are_found_and_a_series_has_none():
    values = 2 * noise(1)[TIME[:, 0] // 8] + noise()
    assert (examine(values)[1].timeline.units == TIME[:, 0] // 8).mean() > 0.99
    wild = noise() * np.exp(noise(1)[:, :1] / 2)
    assert "clusters" not in found(lfilter([1], [1, -0.95], wild, axis=0))


def test_a_law_keeps_its_effect_beside_a_trend():
    law = 1.0 * (TIME[:, 0] > 300)
    values = wandering(0.3) + 8 * (TIME / ROWS) ** 2 + np.outer(law, [-4, 0, 0, 0, 0, 0])
    links = cx.fit_skeleton(frame(values, law=law, day=TIME))
    assert links.edges().iloc[:, :3].to_numpy().tolist() == [["x0", "law", 0]]


def test_a_smoothed_record_is_counted_for_less():
    bursts = np.random.default_rng(0).random((250, 6)) < 0.15
    record = lfilter(np.hanning(9), [1], bursts.repeat(4, axis=0), axis=0) + noise(rows=1000) / 2
    assert examine(record)[1].discount > 2 and not examine(wandering(0.6))[1].discount


def test_a_change_within_subjects_is_found_whatever_the_order_of_the_visits():
    patient, treated = np.divmod(np.arange(200), 2)
    pain = noise(1)[patient, 0] + noise()[:200, 0] + treated
    table = pd.DataFrame({"patient": patient, "treated": treated, "pain": pain})
    assert cx.fit_skeleton(table).edges()["p_value"].item() < 1e-3


def test_trends_and_seasons_are_named():
    weekly = noise(1, 7)[TIME[:, 0] % 7] + noise() + 4 * TIME / ROWS
    assert (found(weekly)["trend"], found(weekly)["seasons"]) == (1, [7])


@pytest.mark.parametrize("lags", [1, 2, 3])
def test_the_lags_are_counted_and_their_links_found(lags):
    truth = simulate.series(6, 1000, lags=lags, seed=lags)
    links = cx.fit_skeleton(truth.data.sample(frac=1, random_state=0))
    assert (links.settings["lags"], links.settings["time"]) == (lags, "time")
    edges, true = (own.edges().query("lag > 0 and source != target") for own in (links, truth))
    shared = edges.merge(true, on=["source", "target", "lag"])
    assert len(shared) >= max(4, len(edges) - 1)
    assert links.adjacency.shape == (6, 6) and "x0[t-1]" in links.columns


def test_neighbors_have_lags_too():
    values = wandering(0.5)
    values[1:, 1] += 0.7 * values[:-1, 0]
    links = cx.fit_neighbors(values, "x1")
    assert links.edges().iloc[:, :3].to_numpy().tolist() == [["x0", "x1", 1]]


DAYS = pd.date_range("2020-01-01", periods=ROWS)
TIMES = {
    "days": DAYS,
    "text": DAYS.strftime("%Y-%m-%d"),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "numbers": DAYS.strftime("%Y%m%d").astype(int),
    "working days": pd.bdate_range("2020-01-01", periods=ROWS),
    "local days": DAYS.tz_localize("Europe/Paris"),
    "hours": pd.date_range("2020-03-20", periods=ROWS, freq="h", tz="Europe/Paris"),
    "month ends": pd.date_range("1990-01-31", periods=ROWS, freq="ME"),
    "months": pd.period_range("1990-01", periods=ROWS, freq="M").astype(str),
    "short years": pd.date_range("1960-01-01", periods=ROWS, freq="MS").strftime("%b-%y"),
    "quarters": pd.period_range("1900Q1", periods=ROWS, freq="Q").astype(str),
    "periods": pd.period_range("1900Q1", periods=ROWS, freq="Q"),
    "decimal years": (1950 + np.arange(ROWS) / 12).round(3),
}


@pytest.mark.parametrize("form", TIMES)
def test_any_form_of_time_in_any_order_gives_the_steps(form):
    table = frame(noise(), date=TIMES[form]).sample(frac=1, random_state=0)
    for data in table, table.set_index("date"):
        index = Index.of(data, RowOptions())
        assert index.time == "date" and index.steps.step.tolist() == table.index.tolist()


def test_no_lag_crosses_a_gap_a_dropped_row_or_two_units():
    table = frame(wandering(), day=np.arange(ROWS) % 200, site=np.arange(ROWS) // 200)
    table.loc[50, "x0"] = np.nan
    checked, dependence = examine(table.drop([10, 11]), time="day", unit="site", lags=2)
    rows = table.drop([10, 11]).index[checked.rows[dependence.timeline.windows(2)[0]]]
    assert set(range(ROWS)) - set(rows) == {0, 1, 10, 11, 12, 13, 50, 51, 52, 200, 201}


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        (np.cumsum(np.abs(noise()[:, 0])), {}, "steps of 'when' are uneven"),
        (np.arange(ROWS) // 40, {}, "several rows have '0' in 'when'"),
        (["soon", "late"] * 200, {}, "must hold numbers, or dates"),
        (np.arange(ROWS), {"unit": "who"}, "who"),
        (np.arange(ROWS), {"lags": 398}, "ask for fewer lags"),
    ],
)
def test_a_time_that_will_not_do_is_refused(column, options, message):
    with pytest.raises(cx.DataError, match=message):
        cx.fit_skeleton(frame(noise(), when=column), time="when", **options)


def test_a_follow_up_time_and_a_date_of_birth_are_no_steps():
    born = DAYS[0] + pd.to_timedelta(np.random.default_rng(0).permutation(9000)[:ROWS], "D")
    table, dependence = examine(frame(noise(), time=np.abs(noise(1)[:, 0]), born=born))
    assert dependence is None and "time" in table.variables and table.rows_found == {}


def test_blank_cells_do_not_make_a_category_a_unit():
    vote = np.array(["yes", "no", None])[np.arange(ROWS) % 3]
    assert Index.of(frame(noise(), vote=vote), RowOptions()) == Index()


def test_copies_count_once_unless_chance_makes_them():
    rows = noise(rows=100)
    assert found(np.tile(rows, (3, 1))) == {"copies": 200}
    assert found(1.0 * (noise(rows=2000) > 0)) == {}
    assert found(np.tile(rows, (3, 1)), lags=0) == {}


def test_deviations_have_the_products_of_centred_rows_and_one_fewer_for_each_unit():
    units, cells = np.random.default_rng(0).integers(150, size=ROWS), noise()
    timeline = Timeline(units, np.arange(ROWS), np.ones(ROWS, bool), units)
    deviations, _ = timeline.adjusted(cells, np.arange(ROWS))
    centred = cells - pd.DataFrame(cells).groupby(units).transform("mean").to_numpy()
    assert len(deviations) == ROWS - len(set(units))
    np.testing.assert_allclose(deviations.T @ deviations, centred.T @ centred)


@pytest.mark.parametrize(("steps", "kept", "seen"), [(5, 1, 1), (8, 0.75, 1), (5, 1, 0.95)])
def test_a_short_panel_has_no_bias(steps, kept, seen, monkeypatch):
    """Centring alone would take about (1 + 0.5) / 4 off the weight."""
    table = short_panel(0, steps, 2000, 0.5).sample(frac=kept, random_state=0)
    table["x0"] = table["x0"].where(np.random.default_rng(0).random(len(table)) < seen)
    checked, dependence = examine(table, lags=1)

    def own_weight():
        table = unrolled(checked, dependence, False, np.random.default_rng(0))
        values = table.values * table.scale
        return np.linalg.lstsq(values[:, 6:], values[:, :6])[0].diagonal().mean()

    assert own_weight() == pytest.approx(0.5, abs=0.035)
    monkeypatch.setattr(panels, "unbiased", lambda cells, *_: (cells, np.arange(len(cells))))
    assert own_weight() < 0.3


def test_a_panel_with_interventions_has_no_bias():
    rng, units = np.random.default_rng(0), 2000
    level, forced = rng.normal(size=(units, 2)), rng.random((30, units)) < 0.4
    values = rng.laplace(size=(30, units, 2))
    for step in range(1, 30):
        values[step] += level + 0.6 * values[step - 1]
        values[step, forced[step], 0] = rng.normal(size=forced[step].sum())
    year, firm = np.divmod(np.arange(8 * units), units)
    data = frame(values[-8:].reshape(-1, 2), year=1990 + year, firm=firm)
    index = Index.of(data, given := RowOptions(lags=1))
    checked = check_table(data, {"x0": forced[-8:].ravel()}, aside=index.aside)
    table = unrolled(*examined(data, checked, index, given), False, rng)
    free = (table.values * table.scale)[~table.forced[:, 0]]
    assert np.polyfit(free[:, 2], free[:, 0], 1)[0] == pytest.approx(0.6, abs=0.04)


def test_constants_are_judged_on_the_units():
    def links(seed):
        table = clustered(seed, size=10)
        table["size"], table["fee"] = noise(seed + 2000)[table["school_id"], :2].T
        table["x0"] += 4 * table["size"]
        return {*map(frozenset, cx.fit_skeleton(table).edges().to_numpy()[:, :2])}

    each = [links(seed) for seed in range(10)]
    assert all(frozenset(["x0", "size"]) in own for own in each)
    assert sum(map(len, each)) <= 13


def test_a_difference_and_a_lag_of_the_users_own_are_set_aside():
    table = frame(wandering(), date=DAYS)
    table = table.assign(change=table["x0"].diff(), before=table["x1"].shift()).iloc[1:]
    assert cx.fit_skeleton(table).set_aside.keys() == {"date", "change", "before"}


def test_innovations_are_the_noise():
    table = innovations(*examine(wandering(0.9)), np.random.default_rng(0))
    assert table.rows.tolist() == list(range(7, ROWS))
    assert np.corrcoef(table.values.T, noise()[7:].T).diagonal(6).min() > 0.95
