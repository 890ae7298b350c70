"""Chooses the donor and the classmate whose values of a look a recipient is moved to.

Photos differ in any look far more than a cue shifts it, so a random donor's value would be mostly chance. Instead the
donor ranks in its class where the recipient ranks in its own, which moves a picture as far as the classes differ. The
classmate lies as far away in the opposite direction, so a model that is merely upset by a change gains nothing.
"""

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray


class LookMatcher:
    def __init__(self, values: NDArray[np.float64], members: Mapping[Hashable, Sequence[int]]) -> None:
        """`values` are one look's, by image number, and `members` are each class's images in ascending order."""
        self._values, self._members = values, members
        self._ranked, self._places = {}, {}
        for name, images in members.items():
            order = np.argsort(values[images], kind="stable")
            self._ranked[name], self._places[name] = np.asarray(images)[order], np.argsort(order).astype(np.int32)

    def sources(self, recipient: int, own_class: Hashable, donor_class: Hashable) -> tuple[int, int]:
        own, donors, values = self._ranked[own_class], self._ranked[donor_class], self._values
        rank = (self._places[own_class][bisect_left(self._members[own_class], recipient)] + 0.5) / len(own)
        donor = int(donors[int(len(donors) * rank)])
        mirrored = 2 * values[recipient] - values[donor]
        place = bisect_left(own, mirrored, key=values.__getitem__)
        near = (image for image in own[max(0, place - 2) : place + 2].tolist() if image != recipient)
        return donor, min(near, key=lambda image: abs(values[image] - mirrored))
