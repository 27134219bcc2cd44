"""On a GPU: do the fits agree with the CPU's, and how many sweeps a second does a batch get?"""

import jax
import numpy as np
from common import best_time, main, nothing, timed

import causax as cx
from causax import kernels
from causax.methods.problem import batch_data
from causax.sampling import Schedule, sample_many
from causax.tables import check_table


def agreement(quick):
    """`compare_models` on the default device and on the CPU; they differ by Monte Carlo error."""
    table = cx.simulate.sparse_dag(6, 500, seed=1).data
    for preset in (None,) if quick else (None, "paper"):
        with jax.default_device(jax.devices()[0]):
            seconds, here = timed(lambda: cx.compare_models(table, preset=preset))  # noqa: B023
        with jax.default_device(jax.devices("cpu")[0]):
            cpu_seconds, cpu = timed(lambda: cx.compare_models(table, preset=preset))  # noqa: B023
        yield {
            "preset": preset or "default",
            "device": jax.devices()[0].device_kind,
            "first call s": seconds,
            "on the CPU s": cpu_seconds,
            "edge probability gap": np.abs(
                here.dag.edge_probability - cpu.dag.edge_probability
            ).max(),
            "covariance gap": np.abs(here.factors.covariance - cpu.factors.covariance).max(),
            "log ratio": here.log_ratio,
            "on the CPU": cpu.log_ratio,
        }


def throughput(quick):
    """Sweeps of one chain a second at d=10, N=500, with four chains on each data set."""
    sweeps = {
        "BlockedFactorGibbs": kernels.BlockedFactorGibbs(),
        "FactorGibbs": kernels.FactorGibbs(),
        "DagGibbs": kernels.DagGibbs(),
    }
    for count in (2,) if quick else (1, 1000):
        data = batch_data(
            [check_table(cx.simulate.lingam(10, 500, seed=n).data) for n in range(count)]
        )
        keys, schedule = jax.random.split(jax.random.key(0), count), Schedule(0, 20, 10)
        for name, kernel in sweeps.items():
            start = sample_many(kernel, keys, data, schedule, observe=nothing)

            def run(kernel=kernel, keys=keys, data=data, schedule=schedule, states=start.state):
                return sample_many(kernel, keys, data, schedule, states=states, observe=nothing)

            rate = count * 4 * 200 / best_time(run, 2)
            yield {
                "data sets": count,
                "kernel": name,
                "finite": start.finite.mean(),
                "sweeps/s": rate,
            }


if __name__ == "__main__":
    main(__doc__, agreement, throughput)
