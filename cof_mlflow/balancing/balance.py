"""Makes two pictures of each image, such that over a whole class no cue is more common than in another class."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cachedmethod

from cof_mlflow._util.errors import CofError, format_names
from cof_mlflow._util.hashing import digest, rng_for
from cof_mlflow._util.log import logger
from cof_mlflow.balancing.looks import ORDER, LookCue
from cof_mlflow.balancing.regions import Placement, RegionCue, Treatment
from cof_mlflow.balancing.sources import TrainingImage, by_class
from cof_mlflow.balancing.subjects import SubjectGuard
from cof_mlflow.balancing.tones import ToneCurves
from cof_mlflow.core.schema import BACKDROP_EDIT
from cof_mlflow.core.segment import SURROUNDINGS, segment_of
from cof_mlflow.cues.erasing import as_clouds, as_negative
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.pasting import MaskedImage, give
from cof_mlflow.cues.probes.overlay import Probe
from cof_mlflow.cues.under_condition import Conditions
from cof_mlflow.datasets.dataset import count_classes
from cof_mlflow.edits.inpaint import painted_over
from cof_mlflow.engine.editor import Editor
from cof_mlflow.imaging.region import Mask, RGBImage

_MAX_CACHED_BYTES = 512 << 20


class BalancedPicture(NamedTuple):
    pixels: RGBImage
    donors: dict[str, str]  # For each cue that can be seen in the picture, the id of the image that gave it.
    edits: dict[str, str]  # For each cue that was edited away, the edit.
    areas: dict[str, float]  # For each cue with a mask, the share of the picture in which it can be seen.
    replaced: float  # The share of the picture whose pixels were replaced.


class Balancer:
    """It can be pickled, for a data loader's workers, if `make_editor` can.

    Attributes:
        sources: The images that can be balanced.
        left_out: The images in which a cue cannot be replaced without the risk of losing the subject.
    """

    def __init__(
        self,
        sources: Sequence[TrainingImage],
        cues: list[str],
        guard: SubjectGuard,
        make_editor: Callable[[], Editor],
        seed: int,
        probes: Mapping[str, Probe],
        conditions: Conditions | None,
        lifted: Mapping[str, Mask],
    ) -> None:
        """The `lifted` marks, with their opaque colours, are given without the photo that their masks also hold."""
        self._guard, self._make_editor, self._seed = guard, make_editor, seed
        self.expected = guard.expected
        self.probes = {label: probe for label, probe in probes.items() if label in cues}
        self._conditions, self._lifted = conditions, lifted
        self.conditions = [cue for cue in cues if conditions and cue in conditions.needs_subject]
        labels = [cue for cue in cues if cue not in (*LOOKS, *probes, *self.conditions)]
        self.sources: list[TrainingImage] = []
        self.left_out: list[TrainingImage] = []
        for source in sources:
            is_safe = guard.allows(source, source.mask(labels) & guard.free(source), labels)
            (self.sources if is_safe else self.left_out).append(source)
        _report_left_out(self.left_out, sources)
        classes = by_class(sorted(self.sources, key=lambda source: digest(seed, source.image_id)))
        # Large cues are placed first, so that a mark goes on top of a background.
        regions = (RegionCue(label, classes, guard, seed) for label in labels)
        self.regions = sorted(regions, key=lambda cue: -cue.usual_area)
        self.looks = [LookCue(label, classes) for label in ORDER if label in cues]
        self._tones = ToneCurves(cues, classes, seed)

    def picture(
        self,
        source: TrainingImage,
        image: RGBImage,
        side: int,
        variant: int = 0,
        *,
        with_looks: bool = True,
        is_beside_photo: bool = False,
    ) -> BalancedPicture:
        """The image's picture number `side`, 0 or 1. Each `variant` of it has other donors."""
        shown = {cue.label: source.mask([cue.label]) for cue in self.regions}
        donors, edits = dict.fromkeys(shown, source.image_id), {}
        replaced, hosts = np.zeros(source.shape, bool), list(shown)
        # The image's own cues are certain to go, so other cues may take only the room that is safe beside them.
        at_stake = source.mask(shown) & self._guard.free(source)
        for cue in self.regions:
            rng = rng_for(self._seed, source.image_id, cue.label, side, variant)
            treatment, placement = cue.treat(source, side, rng, is_beside_photo)
            if placement is None:
                continue
            mask, host = placement.region.mask, [placement.host] if placement.host else []
            if not self._guard.allows(source, at_stake | replaced | mask, hosts + host):
                continue
            if treatment is Treatment.SHOW and self._keeps_own(cue.label, placement) and not replaced[mask].any():
                continue
            image, replaced, hosts = self._paste(cue.label, image, placement), replaced | mask, hosts + host
            shown = {label: earlier & ~mask for label, earlier in shown.items()}
            if treatment is Treatment.SHOW:
                shown[cue.label] |= mask
                donors[cue.label] = placement.donor.image_id
            else:
                edits[cue.label], image = self._taken(cue.label, image, placement, rng)
        image = self._tones.applied(image, source, side, variant) if with_looks else image
        for look in self.looks if with_looks else ():
            upper = rng_for(self._seed, source.image_id, look.label).integers(2) == side
            image = look.moved(image, source, upper, rng_for(self._seed, source.image_id, look.label, side, variant))
        areas = {label: float(mask.mean()) for label, mask in shown.items()}
        visible = {cue.label: donors[cue.label] for cue in self.regions if cue.is_visible(areas[cue.label])}
        for label, probe in self.probes.items():  # Every image of every class shows each in one of its two pictures.
            areas[label] = 0
            if rng_for(self._seed, source.image_id, label).integers(2) == side:
                region, patch = probe.drawn(image, self._seed, source.image_id, "balancing", variant)
                image, visible[label], areas[label] = patch.onto(image), source.image_id, region.area
                replaced = replaced | region.mask
        if self._conditions and self.conditions and side:  # One at a time, as the model will meet them.
            name = str(rng_for(self._seed, source.image_id, "condition", variant).choice(self.conditions))
            kept = tuple(self._guard.expected) if self._conditions.needs_subject[name] else ()
            if not kept or self._guard.allows(source, self._guard.free(source), ()):
                masked = MaskedImage(image, source.masks)
                image = self._conditions.applied(name, masked, kept, source.image_id, variant)[1].onto(image)
                visible[name] = source.image_id
        return BalancedPicture(image, visible, edits, areas, float(replaced.mean()))

    def _taken(self, label: str, image: RGBImage, place: Placement, rng: np.random.Generator) -> tuple[str, RGBImage]:
        """One of the ways in which the trials take the cue away, and the picture after it."""
        name = str(rng.choice([*self._editor.names_for(label), *[BACKDROP_EDIT] * (label == SURROUNDINGS)]))
        if name == BACKDROP_EDIT:
            patch = as_clouds(image, place.region, rng) if rng.random() < 0.5 else as_negative(image, place.region)
            return name, patch.onto(image)
        segment, number = segment_of(label, place.region), int(rng.integers(2**31))
        return name, self._editor.apply(name, image, segment, place.recipient.image_id, number)

    def _keeps_own(self, label: str, placement: Placement) -> bool:
        """An image's own mark is as good as one lifted off a classmate, and bears no trace of an edit."""
        donor, recipient = placement.donor, placement.recipient
        return label in self._lifted and label in recipient.masks and donor.item.classes == recipient.item.classes

    def _paste(self, label: str, image: RGBImage, placement: Placement) -> RGBImage:
        donor, region = self._donor_image(placement.donor), placement.region
        recipient = MaskedImage(image, placement.recipient.masks)
        place, patch = give(label, recipient, donor, donor, self._guard.expected)
        under = image
        if label in self._lifted:
            under = painted_over(image, place.mask) if label in recipient.labels else image
            patch = donor.lifted(label, self._lifted[label]).onto(under, place)
        return region.patch(image, patch.onto(under)[region.window]).onto(image)

    @cachedmethod(lambda self: self._donor_images, key=lambda _, donor: donor.image_id)
    def _donor_image(self, donor: TrainingImage) -> MaskedImage:
        return MaskedImage(donor.item.load(), donor.masks)

    @cached_property
    def _donor_images(self) -> LRUCache[str, MaskedImage]:
        return LRUCache(_MAX_CACHED_BYTES, lambda masked: masked.image.nbytes)

    @cached_property
    def _editor(self) -> Editor:
        return self._make_editor()

    def __getstate__(self) -> dict[str, Any]:
        """Each process makes its own editor and cache."""
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}


def _report_left_out(left_out: list[TrainingImage], sources: Sequence[TrainingImage]) -> None:
    if not left_out:
        return
    reason = "a cue covers much of them and no subject was found in them, so replacing the cue could erase the subject"
    sizes = count_classes(source.item for source in sources)
    for name, lost in count_classes(source.item for source in left_out).items():
        if lost >= sizes[name] / 2:
            raise CofError(
                f"{lost} of the {sizes[name]} images of '{name}' cannot be balanced: {reason}. Name the "
                "subject with `cof review --expect`, give masks that find it with --segmenter, or choose other cues "
                "with --label."
            )
    names = format_names([source.image_id for source in left_out], 3)
    logger.warning(f"{len(left_out)} of {len(sources)} images cannot be balanced: {reason}. They are {names}.")
