"""Bounds on a mean that hold whenever sampling stops (Waudby-Smith and Ramdas, arXiv:2010.09686).

To test "the mean is at most m", a gambler stakes a fixed share of their wealth on each value being above m. If the
claim is true the game is fair at best, and by Ville's inequality the wealth ever reaches 1 / error with a chance of at
most `error`. The lower bound is the largest m that is refuted in this way.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# The wealth is split evenly over these shares. A small one wins on noisy values, and a large one on clear values.
STAKES = (0.2, 0.5, 0.8, 0.97)
_HALVINGS = 16  # Of the range in which a bound lies.


class Samples(NamedTuple):
    """Several samples of independent values from -1 to 1. Each result below has an entry for each sample."""

    sample: NDArray[np.int64]  # The number of the sample that each value belongs to.
    values: Floats
    counts: Floats  # How often each value occurred.
    size: int  # The number of samples. One without values gets the bounds -1 and 1.

    def mirrored(self) -> "Samples":
        return self._replace(values=-self.values)

    def repeated(self, times: float) -> "Samples":
        return self._replace(counts=self.counts * times)


def log_wealth(samples: Samples, mean: ArrayLike) -> Floats:
    """The evidence against "the mean is at most `mean`", as the logarithm of an e-value."""
    claimed = np.broadcast_to(mean, samples.size)[samples.sample].clip(-1 + 1e-9)
    returns = (samples.values - claimed) / (1 + claimed)
    growth = [np.bincount(samples.sample, samples.counts * np.log1p(stake * returns), samples.size) for stake in STAKES]
    return np.logaddexp.reduce(growth, axis=0) - np.log(len(STAKES))


def lower_bound(samples: Samples, error: ArrayLike) -> Floats:
    refuted, possible = np.full(samples.size, -1.0), np.ones(samples.size)
    for _ in range(_HALVINGS):
        middle = (refuted + possible) / 2
        is_refuted = log_wealth(samples, middle) >= -np.log(error)
        refuted, possible = np.where(is_refuted, middle, refuted), np.where(is_refuted, possible, middle)
    return refuted


def upper_bound(samples: Samples, error: ArrayLike) -> Floats:
    return -lower_bound(samples.mirrored(), error)
