"""Tango's score interval for a difference of paired shares (Statistics in Medicine 17, 1998), with half a trial's
correction for continuity.

`wins` is the share of trials in which only the change turned the model, and `losses` the share in which only the
control did. The sway is their difference. `size` is the number of independent trials, and need not be whole.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtr

Floats = NDArray[np.float64]
_HALVINGS = 20  # Of the range in which a bound lies.


def p_value(wins: ArrayLike, losses: ArrayLike, size: ArrayLike, sway: ArrayLike) -> Floats:
    """The chance of a result as high as this one, if the true sway were `sway`."""
    wins, losses, size, sway = (np.asarray(one, float) for one in (wins, losses, size, sway))
    linear = (2 - wins + losses) * sway - wins - losses
    likeliest_losses = (np.sqrt(np.maximum(linear**2 + 8 * losses * sway * (1 - sway), 0)) - linear) / 4
    variance = np.maximum(2 * likeliest_losses + sway * (1 - sway), 1e-12)
    size = np.maximum(size, 1e-9)
    return ndtr(-(wins - losses - sway - 0.5 / size) * np.sqrt(size / variance))


def lower_bound(wins: ArrayLike, losses: ArrayLike, size: ArrayLike, error: ArrayLike) -> Floats:
    """The true sway is lower than this with a chance of about `error`."""
    possible = np.subtract(wins, losses, dtype=float)
    refuted = np.full_like(possible, -1)
    for _ in range(_HALVINGS):
        middle = (refuted + possible) / 2
        is_refuted = p_value(wins, losses, size, middle) <= np.asarray(error)
        refuted, possible = np.where(is_refuted, middle, refuted), np.where(is_refuted, possible, middle)
    return refuted


def upper_bound(wins: ArrayLike, losses: ArrayLike, size: ArrayLike, error: ArrayLike) -> Floats:
    """A control can only lower a sway. So Clopper and Pearson's bound on the wins holds too, and may be tighter."""
    hits, misses = np.multiply(wins, size), np.subtract(1, wins) * np.asarray(size)
    of_wins = np.where(misses > 0, betaincinv(hits + 1, misses, np.subtract(1, error)), 1)
    return np.minimum(-lower_bound(losses, wins, size, error), of_wins)
