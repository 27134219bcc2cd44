import os
from pathlib import Path

import pytest


@pytest.fixture
def sachs():
    """The folder of the Sachs data."""
    if "CAUSAX_DATA" not in os.environ:
        pytest.skip("CAUSAX_DATA does not name a folder that holds the Sachs data")
    return Path(os.environ["CAUSAX_DATA"], "sachs")
