"""Do the cues that showed nothing alone sway the model together?

These experiments change the context: all of the picture but the cues that are expected, found or suspected. A model
passes the gate only once all of those are accepted, so the trials serve any later review, whatever it expects.
"""

from collections.abc import Collection, Sequence

from cof_mlflow.core.segment import CONTEXT
from cof_mlflow.experiments.answers import Answers
from cof_mlflow.experiments.erasing import GREY_EDIT
from cof_mlflow.experiments.experiment import Cue, Experiment, Trial
from cof_mlflow.experiments.fading import Fading
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.replacement import Replacement
from cof_mlflow.experiments.transplant import TRANSPLANT_EDIT, Transplant
from cof_mlflow.verdicts.budget import Stage

_ADVICE = (
    "The model relies on what lies around the cues that were expected or found, though on no one region alone. Cues "
    "may act together, or lie outside all masks: look for them with `cof scan`. If the pictures show only more of the "
    f"subject, accept it with `cof review --expect '{CONTEXT}'`."
)


def add_context(pool: ImagePool, kept: Collection[str], classes: Collection[str]) -> Cue:
    """The context, as a cue of the images that have one of the `kept` cues. In the others it holds the subject."""
    pool.add_union(CONTEXT, kept)
    having = sorted(side for side in classes if pool.holders(CONTEXT, side))
    return Cue(CONTEXT, having, is_large=True, kept=tuple(sorted(kept)))


class _OnContext(Experiment):
    stage, can_convict = Stage.LAST, False  # The context holds the slivers of the subject that its masks miss.

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        """Where the kept cues fill the picture, there is nothing around them that could sway."""
        return super().outcome(trial, answers) if answers.was_tried(trial.control) else (0, 0)


class TogetherPasted(_OnContext, Transplant):
    name = evidence = "together"
    wording = Transplant.wording._replace(advice=_ADVICE)

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [TRANSPLANT_EDIT] if cue.kept else []


class TogetherReplaced(_OnContext, Replacement):
    name, evidence = "together, replaced", "together"
    wording = Replacement.wording._replace(advice=_ADVICE)

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [TRANSPLANT_EDIT] if cue.kept and not pool.has_yes_no_answers else []


class TogetherFaded(_OnContext, Fading):
    name, evidence = "together, faded", "together"
    wording = Fading.wording._replace(advice=_ADVICE)

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [GREY_EDIT] if cue.kept else []
