import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::causax.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", ["README.md", "docs/fits.md", "docs/kernels.md", "docs/simulate.md", "docs/skeleton.md"]
)
def test_the_examples_run(page):
    examples = EXAMPLE.findall((ROOT / page).read_text())
    assert examples
    exec("\n".join(examples), {})
