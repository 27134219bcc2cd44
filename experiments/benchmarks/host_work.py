"""What the host does for each table of a clean 3-D array in `fit_many`, at d=10 and N=500.

A GPU can be no quicker than the host that feeds it. The vmapped path is forced on the CPU, and
the chunks run in this thread. Its processor time outside the compiled calls is the host's work;
XLA's threads stand for the device.
"""

import collections
import gc
import time
from concurrent.futures import Executor, Future
from unittest import mock

import jax
import numpy as np
from common import main

import causax as cx
from causax.sampling.compiling import Compiled
from causax.tables import check_tables

FIRST_SEED, CHUNK, CHUNKS, REPEATS = 70_000, 1024, 5, 20


class InTurn(Executor):
    def submit(self, work, /, *arguments):
        (future := Future()).set_result(work(*arguments))
        return future


def tables(count):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    return np.array([cx.simulate.sparse_dag(10, 500, seed=seed).data for seed in seeds])


def processor_time(work):
    start = time.thread_time()
    result = work()
    return time.thread_time() - start, result


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def counted(given, chunk):
    """Fit the tables, and count the processor's seconds, the compiled calls and their bytes."""
    totals, run = collections.Counter(), Compiled.__call__

    def watched(program, *arguments):
        seconds, results = processor_time(lambda: jax.block_until_ready(run(program, *arguments)))
        totals.update(compiled=seconds, calls=1, sent=size(arguments), fetched=size(results))
        return results

    def collecting(phase, info):
        totals["collector"] += time.thread_time() * (1 if phase == "stop" else -1)

    how = {"vectorize": True, "executor": InTurn(), "chunk_size": chunk}
    gc.callbacks.append(collecting)
    with mock.patch.object(Compiled, "__call__", watched):
        totals["all"], fits = processor_time(lambda: cx.fit_many(cx.fit_dag, given, **how))
    gc.callbacks.remove(collecting)
    if fits.failed:
        raise RuntimeError(fits.failed[0].reason)
    return totals


def fits(quick):
    """One job of five chunks, once compiled. The targets are 0.1 ms and 2 round trips."""
    chunk = tables(8 if quick else CHUNK)
    counted(chunk, len(chunk))
    totals, count = counted(np.tile(chunk, (CHUNKS, 1, 1)), len(chunk)), CHUNKS * len(chunk)
    yield {
        "host ms a table": 1e3 * (totals["all"] - totals["compiled"]) / count,
        "of which garbage collection": 1e3 * totals["collector"] / count,
        "round trips a chunk": totals["calls"] / CHUNKS,
        "kB sent a table": totals["sent"] / count / 1e3,
        "kB fetched a table": totals["fetched"] / count / 1e3,
    }


def checks(quick):
    """Microseconds to check a table in a chunk, and to find its precision. The target is 40."""
    whole = tables(8 if quick else CHUNK)
    for given in whole, whole.astype(np.float32), whole[:32]:

        def check(given=given):
            return [table.least_variance for table in check_tables(list(given))]

        seconds = min(processor_time(check)[0] for _ in range(REPEATS))
        yield {"type": given.dtype.name, "tables": len(given), "us": 1e6 * seconds / len(given)}


if __name__ == "__main__":
    main(__doc__, fits, checks)
