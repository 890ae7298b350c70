"""What a run asks about a cue: whether giving it, or taking it away, turns the model more often than a control."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import BACKDROP_EDIT


class CueType(StrEnum):
    SURROUNDINGS = "surroundings"
    PART = "part"  # A large region within the surroundings, which is cleared with them.
    REGION = "region"  # A mark, or any other region that is tested by itself.
    LOOK = "look"
    PROBE = "probe"


class Experiment(StrEnum):
    """The last three make no pictures of their own. They read those of `GIVE` again."""

    GIVE = "give"
    TAKE = "take"
    GIVE_IN_RANKS = "give, in ranks"  # Among many classes a mark seldom wins, but it lifts its class past hundreds.
    GIVE_FROM_SWAYED = "give, from swayed images"  # Only the donors that lost their class with their surroundings.
    TAKE_TEXTURE = "take, without texture"  # Only the half of the unfamiliar backdrops that are clouds.
    REPLACE = "take, by replacing"  # Among several classes, the image may lose its own to any other.


@dataclass(frozen=True)
class Cue:
    label: str
    type: CueType
    is_large: bool = False
    edits: Sequence[str] = ()  # The test's edits of it, which have been made already. Nobody chose those of scenery.
    is_inpainted: bool = False  # Whether one of those paints all of the cue over at once.
    is_lifted: bool = False  # Whether it is given without the photo that its mask also holds.
    # For the surroundings: the regions that they lie around, by the group of the image whose surroundings are tested.
    kept: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


class Trial(NamedTuple):
    """A change and its control. Images are known by their numbers in the pool."""

    image: int
    copy: int  # The image whose cue is tested.
    change: Recipe
    control: Recipe | None  # None where the changes alone rule out a sway. A control could only lower it.

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for recipe in (self.change, self.control) if recipe]


@dataclass(eq=False)
class Question:
    """One experiment on one cue, with the trials that it has had and those that it could still have."""

    cue: Cue
    experiment: Experiment
    edit: str
    copies: int  # The images that have the cue, and could be used.
    upcoming: Iterator[Trial]
    trials: list[Trial] = field(default_factory=list)
    is_cut_short: bool = False  # Whether the limit on model calls denied it a trial.

    @property
    def is_unfamiliar(self) -> bool:
        """Whether its change is unlike anything in the data, and so disturbs a sound model too."""
        return self.cue.type == CueType.PROBE or self.edit == BACKDROP_EDIT
