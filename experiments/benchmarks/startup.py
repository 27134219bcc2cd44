"""Whole processes that fit one small table, against one that only imports JAX and pandas."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import main, timed

from causax import simulate

IMPORTS = ["-c", "import jax, pandas"]
SCRIPT = ["-c", "import pandas, causax; causax.fit_dag(pandas.read_csv('table.csv')).edges()"]
COMMAND = ["-m", "causax", "dag", "table.csv", "--out", "out"]
QUICKLY = "script, very first run with CAUSAX_COMPILE=quick"
# Each round starts with an empty compile cache, which the first script fills.
CASES = {
    "import jax, pandas": IMPORTS,
    "script, very first run": SCRIPT,
    "script": SCRIPT,
    "causax dag": COMMAND,
    QUICKLY: SCRIPT,
}


def run(words, folder, cache, effort="full"):
    """Time a process whose modules have bytecode, as an installed package's do."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONDONTWRITEBYTECODE" and "COMPILATION_CACHE" not in name
    }
    environment |= {"CAUSAX_CACHE": str(cache), "CAUSAX_COMPILE": effort}
    options = {"cwd": folder, "env": environment}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, _ = timed(
        lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True, **options)
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": seconds, "CPU seconds": processor}


def ratios(quick):
    """Nine columns and 1,000 rows. The median of seven rounds, each of which runs every case."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate.sparse_dag(9, 1000, seed=1).data.to_csv(folder / "table.csv", index=False)
        if not quick:
            run(COMMAND, folder, folder / "unused")  # Writes the bytecode, and matplotlib's fonts.
        for turn in range(1 if quick else 7):
            for case, words in CASES.items():
                effort = "quick" if case == QUICKLY else "full"
                found = run(words, folder, folder / f"cache {turn}", effort)
                rows.append({"process": case, **found})
    table = pd.DataFrame(rows).groupby("process", sort=False).median()
    table[["ratio", "CPU ratio"]] = table / table.iloc[0]
    return table.reset_index().to_dict("records")


if __name__ == "__main__":
    main(__doc__, ratios)
