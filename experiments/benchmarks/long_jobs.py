"""Memory and memory mappings over many fits of varied shapes in one process. It needs Linux.

Nearly all of the time is compilation, so a second run is quicker: it has the compile cache.
"""

import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import main

import causax as cx


def table(rng, widths, lengths):
    width, rows = (int(rng.integers(*bounds)) for bounds in (widths, lengths))
    return cx.simulate.sparse_dag(width, rows, degree=2, seed=int(rng.integers(2**31))).data


def dag(rng):
    cx.fit_dag(table(rng, (3, 30), (150, 289))).edges()


def skeleton(rng):
    cx.fit_skeleton(table(rng, (3, 60), (100, 3000)))


def categorical_skeleton(rng):
    cx.fit_skeleton(table(rng, (3, 12), (100, 3000)).map(lambda x: "ab"[x > 0]))


def mixed_skeleton(rng):
    data = table(rng, (3, 12), (100, 3000))
    cx.fit_skeleton(data.assign(x0=np.where(data["x0"] > 0, "a", "b")))


def comparison(rng):
    cx.compare_models(table(rng, (3, 9), (150, 193)))


def many_dags(rng):
    width = int(rng.integers(3, 9))
    cx.fit_many(cx.fit_dag, [table(rng, (width, width + 1), (150, 289)) for _ in range(40)])


# Each kind of call, and its share of the calls.
SHARES = {
    dag: 0.3,
    skeleton: 0.46,
    categorical_skeleton: 0.1,
    mixed_skeleton: 0.1,
    comparison: 0.02,
    many_dags: 0.02,
}


def varied_fits(quick):
    """The most that the process held in each tenth of 1,000 calls, in a seeded random order."""
    rng, loads, held = np.random.default_rng(0), [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: loads.append(event.endswith("backend_compile_duration"))
    )
    calls = 10 if quick else 1000
    for done, fit in enumerate(rng.choice(list(SHARES), calls, p=list(SHARES.values())), 1):
        (skeleton if quick else fit)(rng)
        held.append(holdings())
        if done % (calls // 10) == 0:
            row = {"calls": done, "programs loaded": sum(loads), "CPU s": int(time.process_time())}
            row |= pd.DataFrame(held).max().to_dict()
            print(row, flush=True)
            yield row
            held.clear()


def holdings():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "programs held": len(jax.devices()[0].client.live_executables()),
        "mappings": Path("/proc/self/maps").read_bytes().count(b"\n"),
        "resident MB": int(status["VmRSS"].split()[0]) // 1024,
    }


if __name__ == "__main__":
    main(__doc__, varied_fits)
