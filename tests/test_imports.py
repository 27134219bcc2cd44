"""Imports point one way. Those inside functions, and those for type checkers, count too."""

import re
from itertools import combinations
from pathlib import Path

import grimp
import networkx as nx
import pytest

ARCHITECTURE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
LAYER_TABLE = next(part for part in ARCHITECTURE.split("\n\n") if "| In `src/causax/`" in part)
LAYERS = re.findall(r"^\| `(\w+)/` \|", LAYER_TABLE, re.MULTILINE)


@pytest.fixture
def imports():
    return grimp.build_graph("causax", cache_dir=None)


def circles(imports):
    """Return one circle from each set of modules that import each other."""
    graph = nx.DiGraph(
        {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    )
    knots = [graph.subgraph(knot) for knot in nx.strongly_connected_components(graph)]
    return [[name for name, _ in nx.find_cycle(knot)] for knot in knots if len(knot) > 1]


def upward(imports):
    """Return a chain of imports from each layer to each higher one that it reaches."""
    chains = (
        imports.find_shortest_chain(f"causax.{lower}", f"causax.{higher}", as_packages=True)
        for higher, lower in combinations(LAYERS, 2)
    )
    return [chain for chain in chains if chain]


def test_no_modules_import_each_other_in_a_circle(imports):
    assert circles(imports) == []


def test_no_import_points_up_the_table_of_layers(imports):
    assert upward(imports) == []


def test_the_table_has_every_package_but_the_simulators(imports):
    packages = {name for name in imports.find_children("causax") if imports.find_children(name)}
    assert packages == {f"causax.{name}" for name in [*LAYERS, "simulate"]}


def test_a_circle_and_an_upward_import_are_found(imports):
    imports.add_import(importer="causax.results.base", imported="causax.results.dag")
    assert {"causax.results.base", "causax.results.dag"} in map(set, circles(imports))
    imports.add_import(importer="causax.checks", imported="causax.report.page")
    assert any(chain[0].startswith("causax.kernels") for chain in upward(imports))
