"""Intervals and tests. They count images or units, and never segments, which are not independent."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

_Z_95 = 1.959964
Floats = NDArray[np.float64]


def ratio_interval(
    hits: ArrayLike, total: ArrayLike, tail: float = 0.025, unit_size: ArrayLike = 1
) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval for `hits / total`. It covers at least 95%, and the counts may be fractions.

    `unit_size` is the mean of the images' `unit_sizes`.
    """
    hits, total = (np.asarray(count, float) / np.asarray(unit_size, float) for count in (hits, total))
    low = np.where(hits > 0, special.betaincinv(hits, total - hits + 1, tail), 0)
    high = np.where(hits < total, special.betaincinv(hits + 1, total - hits, 1 - tail), 1)
    return np.where(total > 0, low, np.nan), np.where(total > 0, high, np.nan)


def share_interval(
    part: pd.Series,
    whole: pd.Series,
    part_squares: pd.Series,
    products: pd.Series,
    whole_squares: pd.Series,
    unit_size: ArrayLike = 1,
) -> tuple[Floats, Floats]:
    """Korn and Graubard's interval for `part / whole`, a ratio of two counts.

    The last three arguments are sums over images: of the part squared, the part times the whole, and the whole squared.
    """
    share = part / whole
    variance = (part_squares - 2 * share * products + share**2 * whole_squares) / whole**2
    # Kish's sample size assumes that all of an image's counterfactuals fall in one row. That is the safe assumption
    # where the variance is 0 or too small.
    kish_size = whole**2 / whole_squares
    effective_size = np.fmin(share * (1 - share) / variance.where(variance > 1e-12), kish_size)
    return ratio_interval(share * effective_size, effective_size, unit_size=unit_size)


def change_interval(rose: ArrayLike, fell: ArrayLike, pairs: ArrayLike, changes: int = 1) -> tuple[Floats, Floats]:
    """Bonett and Price's 95% interval for the change of a ratio on the same images, as one of so many `changes`."""
    rose, fell, pairs = (np.asarray(count, float) for count in (rose, fell, pairs))
    up, down = (rose + 1) / (pairs + 2), (fell + 1) / (pairs + 2)
    half_width = -special.ndtri(0.025 / changes) * np.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    change = (rose - fell) / np.where(pairs > 0, pairs, np.nan)
    return np.minimum(up - down - half_width, change).clip(-1), np.maximum(up - down + half_width, change).clip(None, 1)


def auc_interval(auc: float, members: int, others: int) -> tuple[float, float]:
    """Newcombe's 95% score interval for the area under the ROC curve. It keeps a width at an AUC of 1."""
    grid = np.linspace(0, 1, 1001)
    shape = (1 - grid) / (2 - grid) + grid / (1 + grid)
    variance = grid * (1 - grid) * (1 + ((members + others) / 2 - 1) * shape) / (members * others)
    plausible = np.append(grid[(grid - auc) ** 2 <= _Z_95**2 * variance], auc)
    return float(plausible.min()), float(plausible.max())


def sign_test(wins: ArrayLike, losses: ArrayLike) -> Floats:
    """The exact one-sided p-value of so many wins, if wins and losses were equally likely."""
    wins, losses = np.asarray(wins, float), np.asarray(losses, float)
    return np.where(wins > 0, special.betainc(np.where(wins > 0, wins, 1), losses + 1, 0.5), 1)


def holm(p_values: pd.Series) -> pd.Series:
    """The p-values with Holm's correction for the number of tests. A missing value does not count as a test."""
    ascending = p_values.dropna().sort_values()
    return (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
