"""Chooses the donor and the classmate whose values of a look a recipient is moved to.

Photos differ in any look far more than a cue shifts it, so a random donor's value would be mostly chance. Instead the
donor ranks in its class a little beyond where the recipient ranks in its own. The classmate lies as far away in the
opposite direction, so a model that is merely upset by a change gains nothing.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_BEYOND = 0.35  # Of the way from the recipient's rank to the end at which the donor's class lies.


class LookMatcher:
    def __init__(self, values: NDArray[np.float64], members: Mapping[str, Sequence[int]]) -> None:
        """`values` are one look's, by image number, and `members` are each class's images in ascending order."""
        self._values, self._members = values, members
        self._ranked, self._places, self._mean_rank = {}, {}, {}
        ranks = pd.Series(values).rank().to_numpy()
        for name, images in members.items():
            order = np.argsort(values[images], kind="stable")
            self._ranked[name], self._places[name] = np.asarray(images)[order], np.argsort(order).astype(np.int32)
            self._mean_rank[name] = ranks[images].mean()

    def sources(self, recipient: int, own_class: str, donor_class: str) -> tuple[int, int]:
        own, donors, values = self._ranked[own_class], self._ranked[donor_class], self._values
        rank = (self._places[own_class][bisect_left(self._members[own_class], recipient)] + 0.5) / len(own)
        end = self._mean_rank[donor_class] > self._mean_rank[own_class]
        donor = int(donors[int(len(donors) * (rank + _BEYOND * (end - rank)))])
        mirrored = 2 * values[recipient] - values[donor]
        place = bisect_left(own, mirrored, key=values.__getitem__)
        near = (image for image in own[max(0, place - 2) : place + 2].tolist() if image != recipient)
        return donor, min(near, key=lambda image: abs(values[image] - mirrored))
