"""Speed of the factor pipeline. It pins processes to cores, which needs Linux."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from common import best_time, ignore_warnings, main, nothing, timed

import causax as cx
from causax import kernels
from causax.sampling import Schedule, effective_sample_size, sample


def on_cores(count, work, *arguments):
    """Call `work` in a new process that has only `count` cores, and no compile cache."""
    os.environ["CAUSAX_CACHE"] = "off"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(quietly, work, *arguments).result()
    finally:
        os.sched_setaffinity(0, cores)


def quietly(work, *arguments):
    ignore_warnings()
    return work(*arguments)


def table(rows=500):
    return cx.simulate.lingam(10, rows, seed=100).data


def time_paper(quick):
    normal, keys = (
        jax.jit(lambda key: jax.random.normal(key, (10**6,))),
        jax.random.split(jax.random.key(0), 330),
    )
    keys, data = list(keys), table()
    draws = best_time(
        lambda: [normal(key).block_until_ready().shape for key in keys], 1 if quick else 3
    )
    fit = best_time(lambda: cx.fit_dag(data, preset="paper"), 1 if quick else 3)
    candidates = len(cx.fit_dag(data, preset="paper").orderings)
    return {"candidates": candidates, "fit_dag s": fit, "normals s": draws, "ratio": fit / draws}


def paper(quick):
    """The published schedule at d=10, N=500, beside 330 million normal draws, on one core."""
    yield on_cores(1, time_paper, quick)


def time_factors(sweeps):
    data = table()
    return best_time(lambda: cx.fit_factors(data, sweeps=sweeps))


def cores(quick):
    """Four factor chains at d=10, N=500, on one core and on two."""
    one, two = (on_cores(count, time_factors, 500 if quick else 1500) for count in (1, 2))
    yield {"one core s": one, "two cores s": two, "ratio": one / two}


def time_sweeps(rows):
    data, key = kernels.Data.from_rows(table(rows).to_numpy()), jax.random.key(0)
    row = {"rows": rows}
    for kernel in (kernels.BlockedFactorGibbs(), kernels.FactorGibbs(), kernels.DagGibbs()):
        options = {"chains": 1, "observe": nothing}
        states = sample(kernel, key, data, Schedule(0, 1), **options).state
        sweeps = max(50, 500_000 // rows)
        schedule = Schedule(0, sweeps // 10, 10)
        seconds = best_time(lambda: sample(kernel, key, data, schedule, states=states, **options))  # noqa: B023
        row[type(kernel).__name__] = seconds / sweeps / rows * 1e9
    return row


def rows(quick):
    """Nanoseconds a row for one sweep at d=10, on one core."""
    for count in (500,) if quick else (500, 5000, 20_000, 50_000):
        yield on_cores(1, time_sweeps, count)


def covariance_rate(sampler, seconds, loadings, noise_variance):
    covariance = loadings.swapaxes(2, 3) @ loadings + noise_variance[..., None] * np.eye(10)
    sizes = effective_sample_size(covariance[..., *np.triu_indices(10)])
    median = np.median(sizes)
    return {
        "sampler": sampler,
        "s": seconds,
        "median ESS": median,
        "least ESS": sizes.min(),
        "ESS/s": median / seconds,
    }


def time_ours(data):
    seconds, fit = timed(lambda: cx.fit_factors(data))
    return covariance_rate("fit_factors", seconds, fit.loading_draws, fit.noise_variance_draws)


def time_nuts(data, steps):
    import numpyro
    from numpyro import distributions as dist

    def model(values):
        size = values.shape[1]
        overall = numpyro.sample("overall", dist.HalfCauchy(0.3))
        local = numpyro.sample("local", dist.HalfCauchy(1).expand([size, size]))
        unit = numpyro.sample("unit", dist.Normal().expand([size, size]))
        loadings = numpyro.deterministic("loadings", overall * local * unit)
        psi = numpyro.sample("psi", dist.InverseGamma(2, 0.05).expand([size]))
        factors = numpyro.sample("factors", dist.Laplace(0, 0.5**0.5).expand(values.shape))
        numpyro.sample("values", dist.Normal(factors @ loadings, psi**0.5), obs=values)

    def run():
        chains = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model),
            num_warmup=steps // 2,
            num_samples=steps // 2,
            num_chains=3,
            chain_method="sequential",
            progress_bar=False,
        )
        chains.run(jax.random.key(0), data.to_numpy())
        return jax.device_get(chains.get_samples(group_by_chain=True))

    seconds, draws = timed(run)
    return covariance_rate("NumPyro NUTS", seconds, draws["loadings"], draws["psi"])


def nuts(quick):
    """Effective draws of the implied covariance at d=10, N=500; one core, compilation included."""
    for seed in range(1 if quick else 3):
        data = cx.simulate.lingam(10, 500, seed=100 + seed).data
        ours, peer = (
            on_cores(1, time_ours, data),
            on_cores(1, time_nuts, data, 40 if quick else 1000),
        )
        for row in (ours, peer):
            yield {"table": seed, **row, "ratio": row["ESS/s"] / peer["ESS/s"]}


if __name__ == "__main__":
    main(__doc__, paper, cores, rows, nuts)
