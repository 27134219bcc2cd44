import os
from pathlib import Path

# The test processes fill the cores, so OpenBLAS's threads would spin, waiting for each other.
# It reads this when it loads, which in workers and commands is after this line.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import jaxtyping
import pytest

# Every call in these packages has its shape annotations checked. The others have few, and some
# raise warnings that name the caller's line, which a wrapper would hide.
CHECKED = ["kernels", "sampling", "fdr", "tables", "plots", "results", "simulate", "metrics"]
CHECKED += ["methods.dag", "methods.factor", "methods.skeleton", "methods.chains"]
jaxtyping.install_import_hook([f"causax.{name}" for name in CHECKED], "shape_checks.checked")

from causax.sampling.cache import cache_compiled_code  # noqa: E402

# Broadcasting that adds an axis is an error, here and in the commands that the tests start.
rank_promotion = os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
jax.config.update("jax_numpy_rank_promotion", rank_promotion)

# Test processes, and the commands that they start, share what they compile, apart from the user's.
# JAX's cache takes what ours does not: the tests' own functions, and everything after a patch.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/jax")
)
os.environ.setdefault("CAUSAX_CACHE", os.environ["JAX_COMPILATION_CACHE_DIR"])
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
cache_compiled_code()

# Most tests make a few small fits, and would spend their time compiling.
os.environ.setdefault("CAUSAX_COMPILE", "quick")
# XLA's tiled emitter takes a tenth of that time, and fits this small are no quicker for it.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_backend_extra_options=xla_cpu_disable_tiled_emitter",
)


@pytest.fixture
def unchecked():
    """Turn the shape checks off, so that a wrong argument gets the error that a user would see."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def sachs():
    """The folder of the Sachs data."""
    if "CAUSAX_DATA" not in os.environ:
        pytest.skip("CAUSAX_DATA does not name a folder that holds the Sachs data")
    return Path(os.environ["CAUSAX_DATA"], "sachs")


@pytest.fixture
def compilations(monkeypatch):
    """The programs that have been compiled, or fetched from JAX's cache, since the test began."""
    monkeypatch.setenv("CAUSAX_CACHE", "off")
    seen = []

    def listen(event, duration, **more):
        if event.endswith("backend_compile_duration"):
            seen.append(more)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
