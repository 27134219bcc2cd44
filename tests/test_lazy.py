import importlib
import subprocess
import sys

import pytest


@pytest.mark.parametrize("name", ["causax", "causax.fdr", "causax.kernels", "causax.sampling"])
def test_every_listed_name_loads_and_no_other(name):
    package = importlib.import_module(name)
    assert all(getattr(package, public) is not None for public in package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not any(hasattr(package, absent) for absent in ("absent", "a.b", "__main__", ""))


def test_a_package_loads_only_what_is_asked_for():
    script = """
import sys, causax.fdr, causax.kernels, causax.results, causax.sampling, causax.tables
assert not {"equinox", "scipy", "matplotlib"} & sys.modules.keys()
assert causax.kernels.noise.Laplace is causax.kernels.Laplace
"""
    subprocess.run([sys.executable, "-c", script], check=True)
