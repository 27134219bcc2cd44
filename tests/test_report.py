import dataclasses
import html
import os
import pickle
import re
import shutil
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

import causax as cx
from causax.report import render, render_batch
from causax.report.page import cell
from causax.results import BestOrderings, EdgeDraws
from causax.results.sample import Sample

NAMES = (
    *("=1+1", "<script>document.title='run'</script>", 'a"b', "$x$", "größe", "压力"),
    *("two\nlines", "long" * 50, "</text></svg><img src=picture.png>", "{{ 1 }}&amp;"),
)


def chain(names, linked=None, **changes):
    """A DAG in which each of the first `linked` variables halves the next."""
    rng, size = np.random.default_rng(0), len(names)
    source = np.arange(size - 1 if linked is None else linked)
    drawn = rng.normal(0.5, 1e-5, (2, 10, len(source)))
    edges = EdgeDraws(source, source + 1, drawn, np.ones(drawn.shape, bool))
    probability, weights = edges.moments(size)
    fields = dict(
        names=tuple(names),
        settings={"method": "order", "seed": 41},
        set_aside={},
        notes=(),
        edge_probability=probability,
        weights=weights,
        edge_draws=edges,
        best_orderings=BestOrderings(np.arange(size)[None], np.ones(1), np.zeros(1)),
        diagnostics=cx.Diagnostics((), np.empty(0), np.empty(0), {}, 0.0, 2, 10, 0, {}, None),
        residuals=rng.laplace(size=(50, size)),
    )
    return cx.DagResult(**fields | changes)


def compared(dag):
    """A comparison that a model of one shared factor wins."""
    size, common = len(dag.names), (dag.names, dag.settings, dag.set_aside, dag.notes)
    ones, stuck = np.ones((1, size)), dataclasses.replace(dag.diagnostics, excluded={1: "NaN"})
    moments = ones, ones, ones[0], 1 + np.eye(size), np.zeros((50, 1))
    draws = np.ones((2, 10, 1, size)), np.ones((2, 10, size))
    factors = cx.FactorResult(*common, *moments, *draws, stuck)
    return cx.Comparison(
        *common, "factor", -50.0, 5.0, np.zeros(50), np.ones(50), dag, dag, factors
    )


def table(names):
    values = np.random.default_rng(0).normal(size=(500, len(names)))
    return pd.DataFrame(values.cumsum(axis=1), columns=names)


def sections(page):
    """Each section's text, by its heading."""
    found = re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
    plain = ((title, re.sub(r"<[^>]*>", "", body.replace("</td>", " "))) for title, body in found)
    return {title: " ".join(html.unescape(body).split()) for title, body in plain}


@pytest.fixture(scope="module")
def hostile():
    dag = chain(NAMES, dependent_pairs=(NAMES[1:3], NAMES[5:7]), notes=(f"Of {NAMES[8]}.",))
    return compared(dag), cx.fit_skeleton(table(NAMES))


def test_the_page_leads_with_findings_and_caveats():
    names = "rain", "wet", "slip", "moon", "id"
    dag = chain(names, 2, set_aside={"id": "it is text"}, notes=("Two cells were missing.",))
    page = sections(render(dataclasses.replace(dag, dependent_pairs=(("rain", "moon"),))))
    assert list(page)[:6] == ["Findings", "Caveats", "Graph", "Edges", "Total effects", "Checks"]
    assert "2 likely links among 4 variables. It fails a check" in page["Findings"]
    assert "rain raises wet directly, by 0.500 per unit" in page["Findings"]
    assert "No link was found for moon," in page["Findings"]
    for caveat in "Two cells were missing.", "'id' was set aside: it is text", "rain and moon":
        assert page["Caveats"].count(caveat) == 1
    assert "rain slip 0.250 0.250 0.250 >99% no" in page["Total effects"]
    assert "Failed — independent residuals" in page["Checks"]
    assert "seed 41" in page["Settings"]


def test_required_and_undecided_edges_are_not_stated_as_effects():
    knowledge = {"required": [["a", "b"]], "forbidden": [["d", "a"]], "tiers": [["a"], ["b", "c"]]}
    knowledge["forbidden_paths"] = [["d", "b"]]
    settings = {"seed": 0, "knowledge": knowledge, "interventions": {"b": 1200}}
    page = sections(render(chain("abcd", settings=settings, gaussian_edges=(("b", "c"),))))
    assert re.findall(r"(\w) raises (\w)", page["Findings"]) == [("c", "d")]
    assert "2 likely links among 4 variables, besides 1 assumed" in page["Findings"]
    assert "which way: b with c" in page["Findings"]
    assert "required a → b" in page["Caveats"] and "any path from d to b" in page["Caveats"]
    assert "forbidden paths d → … → b" in page["Settings"]
    assert re.findall("assumed|undecided|found", page["Edges"]) == ["assumed", "undecided", "found"]
    assert "a b 0.500 0.500 0.500 >99% assumed" in page["Total effects"]
    for setting in "forbidden edges d → a", "tier 2 b, c", "interventions b in 1,200 rows":
        assert setting in page["Settings"]


def test_stability_is_measured_only_on_a_small_table_unless_asked_for():
    def edges(rows, **options):
        sample = Sample(cx.tables.check_table(np.random.default_rng(0).normal(size=(rows, 2))))
        halves = [np.eye(2, k=step, dtype=bool) for step in (1, 1, -1, 2)]
        dag = chain(["x0", "x1"], sample=sample, refit=lambda splits: halves)
        return sections(render(dag, **options))["Edges"]

    assert "x0 x1 >99% <1% 50% 25% 0.500" in edges(500)
    assert "was not measured, to save time" in edges(50_000)
    assert "split at random 7 times" in edges(50_000, splits=7)


def test_open_directions_get_advice_and_disputed_adjustments_a_mark():
    # In half of the graphs b is a common cause of a and c, and in the others it lies between them.
    forward = np.arange(20).reshape(2, 10, 1) < 10
    included = np.dstack([forward, ~forward, forward | True, forward | True])
    ends = np.array([[0, 1, 1, 0], [1, 0, 2, 2]])
    draws = EdgeDraws(*ends, 1.0 * included, included)
    fields = dict(zip(["edge_probability", "weights"], draws.moments(3), strict=True))
    sample = Sample(cx.tables.check_table(table(list("abc"))))
    page = sections(render(dag := chain("abc", edge_draws=draws, sample=sample, **fields)))
    assert page["Open directions"] == dag.advice[0]
    remark = r"Unshrunk: (\S+) \([^)]*\), adjusted for nothing. Graphs disagree: adjusting for b"
    estimates = re.search(remark + r" gives (\S+)\.", page["Total effects"]).groups()
    assert list(map(float, estimates)) == pytest.approx([1, 0], abs=0.2)


def test_a_comparison_gives_its_verdict_and_the_skeletons_opinion(hostile):
    page = sections(render(hostile[0], skeleton=hostile[1]))
    assert page["Findings"].startswith("A model of hidden factors predicts these data better")
    assert "not decisively, since some chains have not converged" in page["Findings"]
    assert "The DAG has 9 of these" in page["Findings"]
    assert page["Caveats"].startswith("The factor model is preferred")
    assert "Factor model: Chain 1 was left out" in page["Caveats"]
    assert "skeleton: fdr 0.05" in page["Settings"]


def test_factors_skeletons_and_neighbours_have_pages_of_their_own():
    factors = sections(render(compared(chain("abc")).factors))
    assert "Factor f0 is shared by a, b, c." in factors["Findings"]
    skeleton = sections(render(cx.fit_skeleton(table(list("abcd")))))
    assert "3 links among 4 variables" in skeleton["Findings"]
    assert list(skeleton) == ["Findings", "Caveats", "Skeleton", "Settings"]
    near = sections(render(cx.fit_neighbors(table(list("abcd")), "a")))
    assert "within 1 step of a" in near["Findings"]


def test_finding_nothing_makes_a_page_too():
    noise = np.random.default_rng(0).normal(size=(100, 2))
    page = sections(render(chain(["x0", "x1"], 0), skeleton=cx.fit_skeleton(noise)))
    assert page["Findings"].count("0 l") == 2
    assert "Edges" not in page and "No link found" in page["Graph"]


def test_a_wide_table_gives_a_bounded_page_that_says_so():
    text = render(chain([f"v{at}" for at in range(2000)], 500))
    page = sections(text)
    assert len(text) < 1_000_000
    assert "first 200 of 500 rows" in page["Edges"]
    assert "Only the 10 sources" in page["Total effects"]


def test_a_number_that_rounds_to_a_hundred_has_no_trailing_point():
    assert [cell(99.94), cell(99.96), cell(-99.99)] == ["99.9", "100", "-100"]


def test_only_results_are_reported():
    with pytest.raises(TypeError, match="not a Fits"):
        render(cx.Fits())
    with pytest.raises(TypeError, match="fit_skeleton"):
        render(chain("ab"), skeleton=chain("ab"))


def test_the_bytes_are_the_same_in_a_new_process_and_under_any_style(hostile):
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight"}):
        here = render(hostile[0], skeleton=hostile[1])
        assert matplotlib.rcParams["font.size"] == 30
    script = """
import pickle, sys
from causax.report import render
result, skeleton = pickle.load(sys.stdin.buffer)
sys.stdout.buffer.write(render(result, skeleton=skeleton).encode())
assert "matplotlib.pyplot" not in sys.modules
"""
    command = [sys.executable, "-c", script]
    there = subprocess.run(command, input=pickle.dumps(hostile), capture_output=True, check=True)
    assert (there.stdout, there.stderr) == (here.encode(), b"")


def test_a_batch_counts_verdicts_and_lists_failures():
    fitted = {"error": None, "warnings": None, "preferred": "dag", "decisive": True}
    rows = [{"dataset": f"{at}.csv", **fitted, "converged": at > 1} for at in range(300)]
    rows.append({"dataset": "<b>.csv", "error": "It is empty.", "warnings": None})
    page = sections(render_batch(pd.DataFrame(rows), "Many"))
    assert "Fitted 300 of 301 tables. The DAG is preferred for 300 tables" in page["Findings"]
    assert "1 table could not be fitted. 2 tables had chains" in page["Caveats"]
    assert "<b>.csv It is empty." in page["Failures"]
    assert "first 200 of 300 rows" in page["Fits"]


def test_in_a_browser_names_stay_text_and_the_page_is_offline_and_fits(hostile, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    path, requests, complaints = tmp_path / "report.html", [], []
    path.write_text(render(hostile[0], skeleton=hostile[1], title=NAMES[1]), "utf-8")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium,
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            args=["--disable-background-networking", "--disable-quic"],
        )
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        # What the page's own policy blocks shows up here, and not as a request.
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert page.title() == NAMES[1]
        assert page.locator("script, img").count() == 0
        assert set(NAMES) <= set(page.locator("td").all_text_contents())
        assert {"=1+1", 'a"b', "$x$", "压力"} <= set(page.locator("svg text").all_text_contents())
        for width in 1200, 360:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not complaints
