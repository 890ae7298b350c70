"""Does one copy that stood out turn nearly any image to its class?

A cue in a few of a region's masks, such as snow in a few of the `ground` masks, vanishes in the region's mean.
"""

from collections.abc import Iterator

from cof_mlflow.core.schema import RETRY_EDIT
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.rule import ALLOWANCE
from cof_mlflow.experiments.experiment import Cue, Question, Trial
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.transplant import Transplant

_MAX_DONORS = 12  # For each cue.


class Retry(Transplant):
    name = "retry"
    # The donor was chosen for its effect, so it says nothing of the cue's other copies, and it must do much more.
    stage, can_convict, allowance = Stage.LAST, False, 2.5 * ALLOWANCE
    wording = Transplant.wording._replace(
        change="Pasting one image's '{cue}' into {images} of other classes",
        advice="A few copies of it turn nearly any image. Give what they share a mask of its own. They are the donors "
        f"of the result rows whose edit is '{RETRY_EDIT}'.",
    )

    def questions(self, cue: Cue, pool: ImagePool) -> Iterator[Question]:
        if not cue.is_look and len(pool.holders(cue.label, None)) > 1:
            for donor in cue.stood_out[:_MAX_DONORS]:
                if next(pool.outsiders(cue.label, side := pool.rarest_class(donor)), None) is not None:
                    yield Question(self, cue, side, RETRY_EDIT, 1, only_copy=donor)

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        """Each donor starts with other recipients, since the one that it turned before may just be fragile."""
        label, donor = question.cue.label, question.only_copy
        assert donor is not None
        for recipient in pool.outsiders(label, side, start=donor + len(pool) // 2):
            yield self.trial(question, donor, recipient, pool.classmate(recipient, label, side), side, pool)
