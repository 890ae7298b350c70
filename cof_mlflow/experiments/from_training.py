"""Does a cue that the training images have, and the held-out images lack, sway the model?

These are the transplants and the looks with a training image as the donor. The recipient is always held out.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle

from scipy.stats import rankdata

from cof_mlflow.core.schema import LOOK_EDIT, TRAINING_EDIT
from cof_mlflow.evidence.look_matching import LookMatcher
from cof_mlflow.experiments.experiment import Cue, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.look import Look
from cof_mlflow.experiments.scores import TransplantInScores
from cof_mlflow.experiments.transplant import Transplant

_TIMES_AS_COMMON, _OTHER_LOOK = 2, 0.15  # The second is how far an AUC must lie from one half.
_DONORS = "\0donors"  # No class has this name.


def classes_to_take_from_training(label: str, pool: ImagePool, *, is_look: bool, is_mark: bool) -> list[str]:
    """The classes for which the held-out images cannot stand in for the training images.

    A mark's few held-out copies may be a detector's mistakes, so a mark is always taken from the training images too.
    """

    def differs(side: str) -> bool:
        training, own = pool.training_holders(label, side), pool.holders(label, side)
        if len(training) < 2 or is_mark or not own:
            return len(training) >= 2
        if is_look:
            ranks = rankdata(pool.look_values(label)[[*training, *own]])[: len(training)]
            return bool(abs((ranks.mean() - (len(training) + 1) / 2) / len(own) - 0.5) > _OTHER_LOOK)
        shares = len(training) / len(pool.training_members[side]), len(own) / len(pool.members[side])
        return shares[0] > _TIMES_AS_COMMON * shares[1]

    return list(filter(differs, sorted(pool.training_members)))


def _worded(wording: Wording, change: str) -> Wording:
    return wording._replace(change=change, brief=f"{wording.brief}, from training images")


class TrainingTransplant(Transplant):
    name = evidence = "training transplant"
    wording = _worded(Transplant.wording, "Pasting '{cue}' from training images into {images} of other classes")
    brings_cue = True

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [] if cue.is_look else [TRAINING_EDIT]

    def questions(self, cue: Cue, pool: ImagePool) -> Iterator[Question]:
        for side in cue.training_classes if pool.has_scores or not self.in_scores else ():
            copies, in_all = (len(pool.training_holders(cue.label, name)) for name in (side, None))
            if next(pool.outsiders(cue.label, side), None) is not None:
                yield from (
                    Question(self, cue, side, edit, copies, cue_images=in_all) for edit in self.edits(cue, pool)
                )

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        label = question.cue.label
        donors = pool.training_holders(label, side)
        turns = cycle(donors) if question.repeats_copies else donors
        for donor, recipient in zip(turns, pool.outsiders(label, side), strict=False):
            yield self.trial(question, donor, recipient, pool.classmate(recipient, label, side), side, pool)


class TrainingTransplantInScores(TrainingTransplant, TransplantInScores):
    name = "training transplant in scores"


class TrainingLook(TrainingTransplant):
    name = evidence = "training look"
    wording = _worded(Look.wording, "Giving the {cue} of another class's training images to {images}")
    job_type = Look.job_type

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [f"{LOOK_EDIT} (from training)"] * cue.is_look

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        label = question.cue.label
        members = {**pool.members, _DONORS: pool.training_holders(label, side)}
        matcher = LookMatcher(pool.look_values(label), {name: images for name, images in members.items() if images})
        for recipient in pool.outsiders(label, side):
            donor, classmate = matcher.sources(recipient, pool.other_class(recipient, side), _DONORS)
            yield self.trial(question, donor, recipient, classmate, side, pool)


class TrainingLookInScores(TrainingLook, TransplantInScores):
    name = "training look in scores"
