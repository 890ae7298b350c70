"""Decides which pixels of a training image may change without losing its subject.

A segmenter that misses the climber gives her pixels to the rock. Replacing that rock would leave a picture of bare rock
with the class `climbing`. So a large change needs a subject that was really found, and is then made around it.
"""

from collections.abc import Collection

import numpy as np

from cof_mlflow.balancing.sources import ImagesByClass, TrainingImage
from cof_mlflow.imaging.region import Mask

# A subject that is smaller than this share of its class's median is taken for a fragment, such as a helmet alone.
_FRAGMENT = 0.25
# Without a subject, a change may cover these shares of the picture and of its middle, as a mark at the edge does.
_SMALL_CHANGE, _SMALL_CHANGE_IN_MIDDLE, _MARGIN = 0.2, 0.1, 0.2
_MOST_UNDER_MARK = 1 / 3  # Of the subject.
_WHOLE_PICTURE, _MARKS_IN_MIDDLE = 0.9, 0.3


class SubjectGuard:
    def __init__(
        self,
        classes: ImagesByClass,
        expected: Collection[str],
        masks_are_guesses: bool,
        marks: Collection[str],
        only_marks: bool,
    ) -> None:
        """`masks_are_guesses` if a pretrained segmenter drew them. It may give the subject to the scenery around it.

        The `marks` are small things that lie on the photos already, wherever they are. They may be the `only_marks`.
        """
        self._marks, self._most_in_middle = marks, _MARKS_IN_MIDDLE if only_marks else _SMALL_CHANGE_IN_MIDDLE
        self.expected = expected
        self._with_subject: set[str] = set()
        for members in classes.values():
            areas = {source.image_id: area for source in members if (area := source.area(expected))}
            least = _FRAGMENT * np.median(list(areas.values())) if areas else 0
            self._with_subject |= {image_id for image_id, area in areas.items() if area >= least}
        # Where no subject is named at all, the user's own masks of the scenery are taken to leave it out.
        self._trusts_masks = not masks_are_guesses and not self._with_subject

    def free(self, source: TrainingImage) -> Mask:
        """The pixels outside every expected segment."""
        return ~source.mask(self.expected)

    def room(self, label: str, wanted: Mask, free: Mask) -> Mask:
        """The part of the `wanted` pixels that the cue may take.

        A mark may lie on some of the subject, as it does in the photos. If only the class that had the mark showed it
        there, the model would learn that instead.
        """
        is_harmless = label in self._marks and (wanted & ~free).sum() <= _MOST_UNDER_MARK * (~free).sum()
        return wanted if is_harmless else wanted & free

    def allows(self, source: TrainingImage, changed: Mask, labels: Collection[str]) -> bool:
        """Whether the subject survives if these free pixels are replaced. They fill the image's masks of `labels`."""
        if source.image_id in self._with_subject:
            return True
        at_risk = changed & ~source.mask(source.flat)
        if self._trusts_masks and at_risk.mean() < _WHOLE_PICTURE:
            at_risk &= ~source.mask(labels)
        rows, columns = (slice(int(_MARGIN * side), side - int(_MARGIN * side)) for side in source.shape)
        return bool(at_risk.mean() <= _SMALL_CHANGE and at_risk[rows, columns].mean() <= self._most_in_middle)
