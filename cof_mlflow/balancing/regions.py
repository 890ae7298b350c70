"""Balances one cue that has a mask: which pictures show it, in which it is edited away, and where it goes.

Only removing the cue would backfire: the traces of the edit would mark the class that had the cue. So the cue is always
copied from a donor first, even where it is then edited away, and every class gets the same share of such edits.
"""

from enum import Enum, auto
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.balancing.sources import ImagesByClass, TrainingImage
from cof_mlflow.balancing.subjects import SubjectGuard
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.cues.pasting import destination
from cof_mlflow.imaging.region import Mask, Region

_MAX_DONORS = 200
# Up to this many donors are tried, until this share of the cue lies outside the expected segments.
_DONOR_TRIES, _ENOUGH_FREE_SHARE = 8, 0.9
_MIN_FREE_SHARE = 0.5  # If less is free, the cue is not placed, because a sliver would be a cue of its own.
_VISIBLE = 0.25  # A picture shows the cue if it has at least this share of the cue's usual area.
_MIN_SHOWN_SHARE = 0.5  # Of a class's images. Other classes follow a class with little room no further down.


class Treatment(Enum):
    SHOW = auto()
    EDIT_AWAY = auto()
    NONE = auto()


class Placement(NamedTuple):
    donor: TrainingImage
    recipient: TrainingImage  # Without its mask of the cue, if that is too small to be filled.
    region: Region  # The pixels that change.
    host: str | None  # The recipient's label whose mask is filled.


class RegionCue:
    """A cue with its plan, which is made from the masks alone. Each class's images must come in a seeded order."""

    def __init__(self, label: str, classes: ImagesByClass, guard: SubjectGuard, seed: int) -> None:
        self.label, self._guard, self._seed = label, guard, seed
        areas = np.sort([source.area([label]) for members in classes.values() for source in members])
        # The median is weighted by area, so that a segmenter's many small false finds do not set the standard.
        self.usual_area = float(areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)])
        # Every recipient draws from this one pool, so the cue's appearance says nothing about the class either.
        with_cue = ([one for one in members if self.is_visible(one.area([label]))] for members in classes.values())
        self._donors = [one for turn in zip_longest(*with_cue) for one in turn if one is not None][:_MAX_DONORS]
        if not self._donors:
            raise CofError(f"Every image with '{label}' was left out, so it cannot be balanced. The warnings say why.")
        self._treatments = self._plan(classes)
        # Two classes can cancel each other's surroundings. Many cannot, and learn more where there are none.
        self._shown_beside_photo = 0.75 if len(classes) == 2 else 0.25

    def is_visible(self, area: float) -> bool:
        return area > 0 and area >= _VISIBLE * self.usual_area

    def treat(
        self, source: TrainingImage, side: int, rng: np.random.Generator, is_beside_photo: bool
    ) -> tuple[Treatment, Placement | None]:
        """What the image's picture number `side`, 0 or 1, gets, and where a random donor's cue goes for that.

        If the pair's other picture is the unedited photo, that one shows the surroundings of the image's own class. So
        this one has those of another class, or none. If the donors that `rng` draws find no room, the plan's is used.
        """
        if is_beside_photo and self.label == SURROUNDINGS:
            treatment = Treatment.SHOW if rng.random() < self._shown_beside_photo else Treatment.EDIT_AWAY
            own = set(source.item.classes)
            donors = [one for one in self._donors if own.isdisjoint(one.item.classes)] or self._donors
        else:
            swap = rng_for(self._seed, source.image_id, self.label).integers(2)
            treatment, donors = self._treatments[source.image_id][side ^ swap], self._donors
        if treatment is Treatment.NONE:
            return treatment, None
        return treatment, self._find_room(source, treatment, rng, donors) or self._planned(source, treatment)

    def _planned(self, source: TrainingImage, treatment: Treatment) -> Placement | None:
        rng = rng_for(self._seed, source.image_id, self.label, "plan")
        return self._find_room(source, treatment, rng, self._donors)

    def _find_room(
        self, source: TrainingImage, treatment: Treatment, rng: np.random.Generator, donors: list[TrainingImage]
    ) -> Placement | None:
        # A sliver of the cue is edited away where it is, but to show the cue it takes a donor's whole one.
        if treatment is Treatment.SHOW and not self.is_visible(source.area([self.label])):
            source = source._replace(masks={name: masks for name, masks in source.masks.items() if name != self.label})
        is_own, free = self.label in source.masks, self._guard.free(source)
        may_be_small = is_own and treatment is Treatment.EDIT_AWAY
        best_share, best = 0.0, None
        for index in rng.integers(len(donors), size=1 if is_own else _DONOR_TRIES):
            share, placement = self._try_donor(source, donors[index], free)
            if share >= max(_MIN_FREE_SHARE, best_share) and (may_be_small or self.is_visible(placement.region.area)):
                best_share, best = share, placement
            if best_share >= _ENOUGH_FREE_SHARE:
                break
        return best

    def _try_donor(self, source: TrainingImage, donor: TrainingImage, free: Mask) -> tuple[float, Placement]:
        """The share of the donor's cue that finds room, and its place. The share is 0 if the subject would be lost."""
        masked = donor.without_pixels()
        host, region = destination(
            self.label, source.without_pixels(), masked, masked.region(self.label), self._guard.expected
        )
        allowed = self._guard.room(self.label, region.mask, free)
        placement = Placement(donor, source, Region.of(allowed), host)
        is_safe = self._guard.allows(source, allowed, [host] if host else [])
        return is_safe * placement.region.area / region.area, placement

    def _plan(self, classes: ImagesByClass) -> dict[str, list[Treatment]]:
        """Each image's two treatments, such that all classes show the cue equally often, and its edit too."""
        plan = {
            source.image_id: [Treatment.EDIT_AWAY if self.label in source.masks else Treatment.NONE] * 2
            for members in classes.values()
            for source in members
        }
        with_room = {
            name: [source for source in members if self._planned(source, Treatment.SHOW)]
            for name, members in classes.items()
        }
        shown = max(_MIN_SHOWN_SHARE, min(len(with_room[name]) / len(members) for name, members in classes.items()))
        for name, members in classes.items():
            own_first = sorted(with_room[name], key=lambda source: self.label not in source.masks)
            for source in own_first[: round(shown * len(members))]:
                plan[source.image_id][0] = Treatment.SHOW

        edits = {
            name: sum(plan[source.image_id].count(Treatment.EDIT_AWAY) for source in members)
            for name, members in classes.items()
        }
        edited = max(edits[name] / len(members) for name, members in classes.items())
        for name, members in classes.items():
            pictures = [(plan[source.image_id], side) for side in (1, 0) for source in with_room[name]]
            untouched = [(pair, side) for pair, side in pictures if pair[side] is Treatment.NONE]
            for pair, side in untouched[: max(0, round(edited * len(members)) - edits[name])]:
                pair[side] = Treatment.EDIT_AWAY
        return plan
