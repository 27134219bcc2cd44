"""The families of equations of `Additive`, kept apart from it so that a fit starts quickly."""

import enum
from typing import Any, NamedTuple

import numpy as np

# The terms of an ordered source: its value, its warp and five cosines.
TERMS_EACH = 7
# The most values that an ordered column may have, to be part of a table of counts.
MOST_LEVELS = 10


class Response(enum.IntEnum):
    """The likelihood of a target."""

    CONTINUOUS = 0
    #: An ordered logit, for yes/no answers, ratings and counts.
    ORDERED = 1
    #: Whether an amount is above its floor, and then an ordered logit for how far.
    HURDLE = 2
    #: A multinomial logit.
    NOMINAL = 3


class Scale(enum.IntEnum):
    """The scale on which a continuous variable's equation adds up."""

    RECORDED = 0
    #: Each column under the logarithm or arcsinh, if any, that makes it most nearly Gaussian.
    WARPED = 1
    #: Whichever of those two suits the parents better.
    EITHER = 2
    NORMAL_SCORES = 3


class Family(NamedTuple):
    """What an equation may hold. The default is the richest.

    Attributes
    ----------
    scale
        A `Scale`.
    curved, uneven, shaped
        Whether a continuous variable's mean may bend, its spread may depend on its parents, and
        its noise may be other than Gaussian.
    leak
        The share of the information between two columns that an edge must add to the other
        parents. Less is put down to a noisy or badly modelled third column.
    """

    scale: Any = Scale.EITHER
    curved: Any = True
    uneven: Any = True
    shaped: Any = True
    leak: Any = 0.0

    def as_arrays(self) -> "Family":
        """Give each field the type that one compiled program takes."""
        curved, uneven, shaped = map(np.bool_, self[1:-1])
        return Family(np.int32(self.scale), curved, uneven, shaped, np.float32(self.leak))
