"""A recipe: all that is needed to make one changed picture. Each row of the result table stores its own."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from cof_mlflow.core.schema import Role


class Recipe(NamedTuple):
    """`engine/rendering.py` makes the picture. The `role` says what is done to the cue `label` in the image."""

    image_id: str
    role: Role
    label: str
    edit: str
    donor_id: str | None = None  # The image whose cue is given. It decides where the control goes too.
    # The image that the new pixels, or the look's value, come from. Without one, a donor's mark is lifted off it.
    source_id: str | None = None
    kept: tuple[str, ...] = ()  # For the surroundings, the regions that they lie around.
    look_value: float | None = None
    segment: int | None = None
    members: tuple[tuple[int, str, str], ...] = ()  # For a set, each segment's number, label and edit.

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        """The recipe of a result row."""
        is_set = row["segments"] is not None
        return cls(
            row["image_id"],
            Role(row["role"]),
            row["label"],
            row["edit"],
            row["donor_id"],
            row["source_id"],
            () if row["kept"] is None else tuple(row["kept"]),
            row["look_value"],
            row["segment"],
            tuple(zip(row["segments"], row["labels"], row["edits"], strict=True)) if is_set else (),
        )

    @property
    def image_ids(self) -> set[str]:
        """The images that it is made of."""
        return {name for name in (self.image_id, self.donor_id, self.source_id) if name is not None}
