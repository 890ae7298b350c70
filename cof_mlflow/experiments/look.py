"""Does giving an image the look of another class, such as its warmth, make the model say that class?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cof_mlflow.core.schema import LOOK_COLUMNS, LOOK_EDIT
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.experiments.experiment import Cue, Question, Trial, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.transplant import ROLES, Paste, Transplant
from cof_mlflow.experiments.workbench import Workbench
from cof_mlflow.imaging.region import Patch, Region


@dataclass(frozen=True)
class MatchLook(Paste):
    """Moves the recipient's look to the donor's value, and as the control to the classmate's."""

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        variants, sources = bench.variants, [bench.explained[name] for name in self.sources]
        whole, attempts = Region.whole(variants.image), []
        for role, source in zip(ROLES, sources, strict=True):
            value = source.row[LOOK_COLUMNS[self.label]]
            with variants.timer("edit"):
                patch = Patch(whole.window, LOOKS[self.label].moved(variants.image, value, source.load))
            attempt = EditAttempt(role, self.label, self.edit, donor_id=self.sources[0], donor=sources[0].prediction)
            attempt = replace(attempt, source_id=source.item.image_id, look_value=value)
            attempts.append(attempt.submitted(variants, whole, patch))
        return attempts


class Look(Transplant):
    name = "look"
    wording = Wording(
        change="Giving the {cue} of another class to {images}",
        result="made the model {say} {their_class}",
        control="taking the {cue} from an image of their own class",
        brief="Given to other classes",
    )
    job_type = MatchLook

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [LOOK_EDIT] * cue.is_look

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        matcher = pool.look_matcher(question.cue.label)
        for recipient in pool.outsiders(question.cue.label, side):
            donor, classmate = matcher.sources(recipient, pool.other_class(recipient, side), side)
            yield self.trial(question, donor, recipient, classmate, side, pool)
