"""`write_report`: a result's page, as a file."""

import os
from typing import Any

from causax.report.fit import render
from causax.results.export import written


def write_report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    skeleton: Any = None,
    title: str | None = None,
    splits: int | None = None,
) -> None:
    """Write one offline HTML page. `skeleton` is a fit of the same table to show beside a DAG.

    `splits` is for a DAG's `stability`, and 0 skips it. By default only small tables have a few.
    """
    written(render(result, skeleton=skeleton, title=title, splits=splits), path)
