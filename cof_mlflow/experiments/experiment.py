"""What an experiment is: the cues that it applies to, how it draws a trial, and the words that describe it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any, ClassVar, NamedTuple

from cof_mlflow.core.schema import Role
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.rule import ENOUGH_COPIES
from cof_mlflow.experiments.answers import Answers, RowKey
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.neutralising import Neutraliser
from cof_mlflow.experiments.workbench import Job

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Cue:
    """What is known of a cue before its trials."""

    label: str
    classes: Sequence[str]  # The classes that have it, the one with the most copies first.
    is_look: bool = False
    is_large: bool = False  # Whether it covers `LARGE_AREA` of a picture, on average.
    edits: Sequence[str] = ()  # The test's edits of it.
    is_inpainted: bool = False  # Whether one of those already paints all of the cue over at once.
    # By class, and under None for all: the images in which those edits were made, and the images that they flipped.
    flips: Mapping[str | None, tuple[int, int]] = field(default_factory=dict)
    stood_out: Sequence[int] = ()  # The copies that changed a prediction in some edit or trial.
    kept: tuple[str, ...] = ()  # For the context, the cues that it lies around,
    kept_by_class: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # where a class does not keep fewer.
    neutraliser: Neutraliser | None = None  # Takes the stronger findings out of its trials' pictures.
    training_classes: Sequence[str] = ()  # The classes whose training images have it as the run's images do not.
    targets: Sequence["Target"] = ()  # For a probe, the classes that it may pull images to.


class Target(NamedTuple):
    """A class that a probe's first pictures point to. Its trials use other images, so that choice biases nothing."""

    side: str
    recipients: Sequence[int]  # Images that lack the class, and that the first pictures did not use.
    flips: tuple[int, int] | None = None  # The first pictures that lacked the class, and those that got or lifted it.
    class_id: int | None = None  # Set where it is the class's rank that rose.


@dataclass(frozen=True)
class Question:
    """Whether a cue sways a class in an experiment. With None for the class, it is about all classes together."""

    experiment: "Experiment"
    cue: Cue
    side: str | None  # The class, or for a multi-label model perhaps its absence.
    edit: str
    images: int  # The copies that its trials can use.
    flips: tuple[int, int] | None = None  # As in `Cue.flips`, if its change is one of the test's edits.
    only_copy: int | None = None  # Where it is about one copy, and not about the cue.
    cue_images: int | None = None  # The copies in all classes, where they are not the run's own.

    @property
    def repeats_copies(self) -> bool:
        return self.experiment.reuses_copies and self.images < ENOUGH_COPIES


class Trial(NamedTuple):
    """A change and its control. Images are known by their number in the pool."""

    copy: int  # The image whose cue is tested.
    partner: int  # The other image that the change is made of, or else the copy again.
    change: RowKey
    control: RowKey
    jobs: tuple[Job, ...]  # They make those rows. Trials that need the same pictures have equal jobs, and share them.
    side: str | None  # The class whose answer counts, for a multi-label model. With None, a change of any does.
    # Those of the `jobs` that make the change, if it can be made without its control.
    change_jobs: tuple[Job, ...] = ()


class Wording(NamedTuple):
    """Templates for the sentence "CHANGE RESULT for 20 of them. As a control, CONTROL did so for none of them".

    The fields are `cue`, `edit`, `images`, `class_images` (with their class), `their_class` and `say`.
    """

    change: str
    result: str
    control: str
    brief: str  # As in "Pasted into other classes".
    advice: str = ""  # What to do about a suspicion that more images would not settle.
    sways: str = "sways"  # As in "That cue sways 40% of the images".


class Experiment(ABC):
    name: ClassVar[str]
    evidence: ClassVar[str]  # What stored tables call it.
    wording: ClassVar[Wording]
    control_role: ClassVar[Role]
    stage: ClassVar[Stage] = Stage.SECOND
    can_convict: ClassVar[bool] = True  # False if its control can be unfair, so that it can only suspect.
    allowance: ClassVar[float] = 0  # The sway that it gives a sound model too.
    reuses_copies: ClassVar[bool] = False  # Whether a rare cue's copies get several trials each.
    in_scores: ClassVar[bool] = False
    brings_cue: ClassVar[bool] = False  # Whether its copies come from elsewhere than the run's images.
    is_guess: ClassVar[bool] = False  # Whether no data suggested its cue. Like a rare one, that need not be cleared.

    @abstractmethod
    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        """The names of the changes that it makes to this cue. There are none if it does not apply."""

    @abstractmethod
    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        """The trials for one class, in an order that no result affects."""

    def count(self, cue: Cue, side: str, pool: ImagePool) -> int:
        """How many of the class's copies it can try."""
        return len(pool.holders(cue.label, side))

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        """The effect of the change and that of its control, each from 0 to 1. None if the model failed on either."""
        change, control = answers.rows(trial.change), answers.rows(trial.control)
        if not (change and control):
            return None
        return answers.flips(change, trial.side), answers.flips(control, trial.side)

    def questions(self, cue: Cue, pool: ImagePool) -> Iterator[Question]:
        if not (edits := self.edits(cue, pool)):
            return
        counts: dict[str | None, int] = {side: count for side in cue.classes if (count := self.count(cue, side, pool))}
        if len(counts) > 1:
            counts = {None: min(sum(counts.values()), len(pool.holders(cue.label, None)))} | counts
        for edit in edits:
            for side, count in counts.items():
                # A class's only copy cannot raise a suspicion in one trial, so it is left to the pooled question.
                if count > 1 or self.reuses_copies or len(counts) == 1:
                    question = Question(self, cue, side, edit, count, cue.flips[side] if edit in cue.edits else None)
                    if (side is None or pool.has_units) and count < ENOUGH_COPIES and not self.reuses_copies:
                        # Classes or units may want the same partners, which leaves fewer trials than copies.
                        question = replace(question, images=len(list(self.trials(question, pool))))
                    yield question

    def trials(self, question: Question, pool: ImagePool) -> Iterator[Trial]:
        """The question's trials. No unit is a partner twice, and none is a copy twice unless copies are rare."""
        drawn = self.draw(question, question.side, pool) if question.side else self._pooled(question, pool)
        copies, partners = set[int](), set[int]()
        for trial in drawn:
            copy, partner = pool.unit(trial.copy), pool.unit(trial.partner)
            if partner in partners or (copy in copies and not question.repeats_copies):
                continue
            if pool.has_units and (partner in copies or copy in partners or _mixes_a_unit(trial, pool)):
                continue
            copies.add(copy)
            partners.add(partner)
            yield trial

    def _pooled(self, question: Question, pool: ImagePool) -> Iterator[Trial]:
        """The classes' own trials, in the proportions in which the classes have the cue."""
        holders, by_class, misses = pool.holders(question.cue.label, None), {}, 0
        for image in cycle(holders) if question.repeats_copies else holders:
            if (side := pool.rarest_class(image)) not in by_class:
                by_class[side] = self.draw(question, side, pool)
            if (trial := next(by_class[side], None)) is not None:
                misses = 0
                yield trial if trial.partner != trial.copy else trial._replace(side=None)
            elif (misses := misses + 1) >= len(holders):
                return


def _mixes_a_unit(trial: Trial, pool: ImagePool) -> bool:
    """Whether the changed image would take pixels from its own unit, for the change or for the control."""
    sources = (pool.number(source) for job in trial.jobs for source in job.sources)
    return pool.unit(pool.number(trial.change.image_id)) in map(pool.unit, sources)
