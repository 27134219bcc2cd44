import re
import subprocess
import sys
from pathlib import Path

import pytest

from causax.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::causax.ConvergenceWarning", "ignore:The tests of links use")
@pytest.mark.parametrize(
    "page",
    [
        str(path.relative_to(ROOT))
        for path in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
        if EXAMPLE.search(path.read_text())
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if page == "docs/datasets.md":
        request.getfixturevalue("sachs")
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall((ROOT / page).read_text())
    exec("\n".join(examples), {})


@pytest.mark.parametrize(
    "command", ["analyze", "dag", "factors", "neighbors", "batch dag", "simulate"]
)
def test_the_reference_names_every_option(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    options = set(re.findall(r"^  (?:-\w.*?, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    listed = set(re.findall(r"`(--[\w-]+)`", (ROOT / "docs/cli.md").read_text()))
    assert options - listed == {"--help"}


@pytest.mark.parametrize(
    ("script", "table"),
    [
        ("lingam_suite", "figure_2"),
        ("bn_repository", "figure_3"),
        ("model_comparison", "verdicts"),
        ("sachs", "links"),
        ("fdr_bounds", "slide_53"),
    ],
)
def test_an_experiment_runs(script, table, tmp_path, request):
    if script in ("bn_repository", "sachs", "fdr_bounds"):
        request.getfixturevalue("sachs")
    command = [sys.executable, ROOT / f"experiments/{script}.py", "--quick", "--out", tmp_path]
    assert "failed" not in subprocess.check_output(command, text=True)
    assert len((tmp_path / f"{table}.csv").read_text().splitlines()) > 2
    assert list(tmp_path.glob("*.png"))
