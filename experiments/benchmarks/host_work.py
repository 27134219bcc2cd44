"""What the host does for each table of a clean 3-D array in `fit_many`, at d=10 and N=500.

A GPU can be no quicker than the host that feeds it. The vmapped path is forced on the CPU, and
the chunks run one after another, so that processor time can be split at each compiled call.
"""

import time
from concurrent.futures import Executor, Future
from unittest import mock

import jax
import numpy as np
from common import main

import causax as cx
from causax.sampling.compiling import Compiled
from causax.tables import check_tables

FIRST_SEED, CHUNK, REPEATS = 70_000, 1024, 5


class InTurn(Executor):
    def submit(self, work, /, *arguments):
        (future := Future()).set_result(work(*arguments))
        return future


def tables(count):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    return np.array([cx.simulate.sparse_dag(10, 500, seed=seed).data for seed in seeds])


def processor_time(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def counted(given):
    """Fit the tables, and return the seconds in all, and what each compiled call took and moved."""
    calls, run = [], Compiled.__call__

    def watched(program, *arguments):
        jax.block_until_ready(arguments)
        seconds, results = processor_time(lambda: jax.block_until_ready(run(program, *arguments)))
        calls.append((seconds, size(arguments), size(results)))
        return results

    how = {"vectorize": True, "executor": InTurn(), "chunk_size": CHUNK}
    with mock.patch.object(Compiled, "__call__", watched):
        seconds, fits = processor_time(lambda: cx.fit_many(cx.fit_dag, given, **how))
    if fits.failed:
        raise RuntimeError(fits.failed[0].reason)
    return seconds, np.array(calls)


def fits(quick):
    """The best of several runs. The targets are 0.1 ms a table and 2 round trips a chunk."""
    given = tables(count := 8 if quick else CHUNK)
    runs = [counted(given) for _ in range(2 if quick else 1 + REPEATS)][1:]  # The first compiles.
    seconds, calls = min(runs, key=lambda run: run[0] - run[1][:, 0].sum())
    compiled, sent, fetched = calls.sum(axis=0)
    yield {
        "host ms a table": 1e3 * (seconds - compiled) / count,
        "round trips a chunk": len(calls),
        "kB sent a table": sent / count / 1e3,
        "kB fetched a table": fetched / count / 1e3,
        "compiled ms a table": 1e3 * compiled / count,
    }


def checks(quick):
    """Microseconds to check a table in a chunk, and to find its precision. The target is 40."""
    whole = tables(8 if quick else CHUNK)
    for given in whole, whole.astype(np.float32), whole[:32]:

        def check(given=given):
            return [table.least_variance for table in check_tables(list(given))]

        seconds = min(processor_time(check)[0] for _ in range(4 * REPEATS))
        yield {"type": given.dtype.name, "tables": len(given), "us": 1e6 * seconds / len(given)}


if __name__ == "__main__":
    main(__doc__, fits, checks)
