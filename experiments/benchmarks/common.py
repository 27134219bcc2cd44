"""What the benchmark scripts share: arguments, timing, and printing and saving tables."""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd

import causax as cx


def best_time(work, repeats=3):
    """Return the least of several timings, after one call that compiles."""
    work()
    return min(timed(work)[0] for _ in range(repeats))


def timed(work):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def ignore_warnings():
    warnings.simplefilter("ignore", cx.ConvergenceWarning)
    warnings.simplefilter("ignore", cx.DataWarning)


def nothing(kernel, state, info, data):
    """An observer that keeps no draws."""


def main(description, *parts):
    """Run the parts that the command line names. Each takes `quick` and yields rows."""
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--out", type=Path, help="a folder for one CSV table a part")
    parser.add_argument("--quick", action="store_true", help="a small run, to check the script")
    arguments = parser.parse_args()
    ignore_warnings()
    for name in arguments.parts or parts:
        table = pd.DataFrame(parts[name](arguments.quick))
        print(f"\n{name}: {parts[name].__doc__}")
        print(table.to_string(index=False, float_format="{:.4g}".format), flush=True)
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            table.to_csv(arguments.out / f"{name}.csv", index=False)
