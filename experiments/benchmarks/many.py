"""Speed and memory of `fit_many` and of sweeps, at d=10 and N=500. Needs Linux and two cores."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import best_time, ignore_warnings, main, timed
from dag_speed import FIRST_SEED, peak_megabytes
from peers import direct_lingam

import causax as cx
from causax.sampling import steps


def tables(count, d=10, rows=500):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    return np.array([cx.simulate.sparse_dag(d, rows, seed=seed).data for seed in seeds])


def in_process(cores, function, *arguments):
    """Call a function of this file in a new process, with no compile cache."""
    code = (
        f"import many; many.ignore_warnings(); print(many.json.dumps(many.{function}{arguments}))"
    )
    own = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = ["taskset", "-c", own, sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))


def time_dags(count, with_peer):
    given = tables(count)
    first = timed(lambda: cx.fit_many(cx.fit_dag, given))[0]
    found = {"first call s": first, "s": best_time(lambda: cx.fit_many(cx.fit_dag, given), 4)}
    if with_peer:
        direct_lingam(given[0])
        found["DirectLiNGAM s"] = timed(lambda: [direct_lingam(table) for table in given])[0]
        found["vmap s"] = best_time(
            lambda: cx.fit_many(cx.fit_dag, given, vectorize=True, chunk_size=32), 2
        )
    return found


def rate(quick):
    """Seconds for 1,000 default DAG fits, beside andrey-core's DirectLiNGAM on one core."""
    for cores in 1, 2:
        yield {"cores": cores, **in_process(cores, "time_dags", 8 if quick else 1000, cores == 1)}


def against_loop(quick):
    """Milliseconds for each table, in a batch and in a loop, once compiled."""
    cases = [
        (cx.fit_skeleton, {}, 10, 1000),
        (cx.fit_skeleton, {}, 100, 100),
        (cx.fit_dag, {}, 10, 500),
        (cx.fit_dag, {}, 20, 64),
        (cx.fit_dag, {"preset": "paper"}, 10, 8),
        (cx.fit_factors, {}, 10, 8),
        (cx.compare_models, {}, 5, 8),
    ]
    for fit, options, d, count in [(cx.fit_skeleton, {}, 10, 8)] if quick else cases:
        given = tables(count, d)

        def batch(fit=fit, given=given, options=options):
            return cx.fit_many(fit, given, **options)

        seeds = [result.settings["seed"] for result in batch()]
        fit(given[0], **options)
        pairs = list(zip(given, seeds, strict=True))
        loop = timed(lambda: [fit(table, seed=seed, **options) for table, seed in pairs])[0]  # noqa: B023
        times = {"batch": 1000 * timed(batch)[0] / count, "loop": 1000 * loop / count}
        yield {"fit": fit.__name__, "preset": options.get("preset", ""), "d": d, **times}


def host(quick):
    """Milliseconds a table outside compiled code under the preset; host_work.py has the default."""
    for options, count in [({}, 8)] if quick else [({"preset": "paper"}, 8)]:
        given, spent = tables(count), []
        originals = {name: getattr(steps, name) for name in ("_answer_calls", "_answer_chains")}

        def timing(answer, spent=spent):
            def timed_answer(*arguments):
                seconds, replies = timed(lambda: answer(*arguments))
                spent.append(seconds)
                return replies

            return timed_answer

        vars(steps).update({name: timing(answer) for name, answer in originals.items()})
        for _ in range(2):
            spent.clear()
            total = timed(lambda: cx.fit_many(cx.fit_dag, given, chunk_size=count, **options))[0]  # noqa: B023
        vars(steps).update(originals)
        yield {"preset": options.get("preset", ""), "ms": 1000 * (total - sum(spent)) / count}


def time_sweep(count):
    grid = {"seeds": {"first": FIRST_SEED, "count": count}, "simulate": {"d": 10, "n": 500}}
    with tempfile.TemporaryDirectory() as out:
        seconds, table = timed(lambda: cx.sweep(grid, out=out))
    return {"s": seconds, "peak MB": peak_megabytes(), "mean SHD": table["shd"].mean()}


def memory(quick):
    """A whole sweep in a new process: simulation, compilation, fits, metrics and shards."""
    for count in (8,) if quick else (1000, 10_000):
        yield {"data sets": count, **in_process(2, "time_sweep", count)}


if __name__ == "__main__":
    ignore_warnings()
    main(__doc__, rate, against_loop, host, memory)
