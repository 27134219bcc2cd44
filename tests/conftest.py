import os
from pathlib import Path

import pytest

# Test processes, and the commands that they start, share what they compile.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/jax")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture
def sachs():
    """The folder of the Sachs data."""
    if "CAUSAX_DATA" not in os.environ:
        pytest.skip("CAUSAX_DATA does not name a folder that holds the Sachs data")
    return Path(os.environ["CAUSAX_DATA"], "sachs")
