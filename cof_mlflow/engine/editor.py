"""Applies a test's edits. This is the one place that confines an edit to its segment."""

from collections.abc import Callable
from operator import methodcaller

from cof_mlflow._util.hashing import digest, rng_for
from cof_mlflow.config.shortcut_test import ShortcutTest, edit_kinds
from cof_mlflow.core.segment import Context, Edit, Segment, region_of
from cof_mlflow.imaging.region import Patch, RGBImage
from cof_mlflow.kinds.base import Kind


class Editor:
    def __init__(
        self,
        test: ShortcutTest,
        wrap: Callable[[Edit], Edit] = lambda edit: edit,
        identity: Callable[[Kind], object] = methodcaller("identity"),
    ) -> None:
        """`wrap` is applied to each edit, for example to add a cache. Its `identity` seeds it."""
        self._test = test
        kinds = edit_kinds(test)
        self._edits = {name: wrap(kind.build()) for name, kind in kinds.items()}
        # Seeds come from an edit's identity and not its name. A name may hold a path, and two tests with the same
        # fingerprint must draw the same random numbers.
        self._seeds = {name: digest(test.seed, identity(kind)) for name, kind in kinds.items()}

    def names_for(self, label: str) -> list[str]:
        return [kind.name for kind in self._test.edits_by_label.get(label, self._test.edits)]

    def patch(self, name: str, image: RGBImage, segment: Segment, image_id: str, number: int) -> Patch:
        """The pixels that the edit `name` gives the segment with this `number`. Raises `EditError` if it fails."""
        context = Context(image_id, rng_for(self._seeds[name], image_id, number))
        proposal = self._edits[name](image, segment, context=context)
        return region_of(segment).patch(image, proposal[region_of(segment).window])

    def apply(self, name: str, image: RGBImage, segment: Segment, image_id: str, number: int) -> RGBImage:
        return self.patch(name, image, segment, image_id, number).onto(image)
