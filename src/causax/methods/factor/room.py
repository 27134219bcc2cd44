"""How many factors a table gets, and which sweep suits them."""

import dataclasses

from jaxtyping import Array, Int

from causax.kernels import Data
from causax.kernels.spectrum import principal_factors
from causax.methods.options import MAX_FACTORS, ROWS_PER_FACTOR, Options
from causax.methods.problem import Problem
from causax.sampling.driver import as_key

# Up to this width a factor for each column is cheap, and the eigenvalues are too few to judge by.
_NARROW = 12
# Past this width the moves of the noise cost too much, since they are quadratic in it.
_MOST_SQUARE = 100
# Up to this width, a table whose count is over this share of its columns gets a factor for each.
_MOST_CROWDED, _CROWDED = 40, 1 / 3


async def with_room(
    options: Options, problem: Problem, graded: bool = False, quick: bool = False
) -> Options:
    """Settle `factors` and `wide`. In a `graded` table, most columns have only levels.

    A table that no few factors explain gets one for each column, unless the fit must be `quick`.
    """
    rows, size = problem.table.values.shape
    if options.paper:
        return options
    options = dataclasses.replace(options, graded=graded)
    square = not graded and rows >= ROWS_PER_FACTOR * size
    if options.factors:
        few = size > _MOST_SQUARE or (size > _NARROW and 2 * options.factors <= size)
        return dataclasses.replace(options, wide=graded or few)
    if square and size <= _NARROW:
        return options
    most = min(MAX_FACTORS, rows // ROWS_PER_FACTOR, size // 2)
    data = problem.data(problem.table.missing)
    count = int(await problem.place.call(_count, problem.seed_of("count"), data, static=(most,)))
    if square and not quick and _CROWDED * size < count and size <= _MOST_CROWDED:
        return options
    counted = "limit" if count == most else "eigenvalues"
    return dataclasses.replace(options, factors=max(count, 1), wide=True, counted=counted)


def _count(most: int, seed: Array, data: Data) -> Int[Array, ""]:
    return principal_factors(as_key(seed), data, most).count
