"""Reads the pictures of transplants and looks again, by the model's scores.

With a thousand classes a transplant seldom lands on the donor's class, but it still closes part of the gap to it.
"""

from collections.abc import Sequence

from cof_mlflow.evidence.rule import ALLOWANCE
from cof_mlflow.experiments.answers import Answers
from cof_mlflow.experiments.experiment import Cue, Trial
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.look import Look
from cof_mlflow.experiments.transplant import Transplant


class TransplantInScores(Transplant):
    name = "transplant in scores"
    in_scores, allowance = True, ALLOWANCE  # Scores move with any part of a donor, long before a prediction does.

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return super().edits(cue, pool) if pool.has_scores else []

    def outcome(self, trial: Trial, answers: Answers) -> tuple[float, float] | None:
        """The share of the gap to the donor's class that the cue closes, or else that its control closes.

        A gap under 1 counts as 1, because a picture on the boundary moves across it for no reason.
        """
        change, control = answers.rows(trial.change), answers.rows(trial.control)
        if not (change and control and answers.has_scores(change[0])):
            return None
        gap, control_gap = (max(0, -answers.lead(rows[0], trial.side)) for rows in (change, control))
        closed = (control_gap - gap) / max(1, gap, control_gap)
        return max(0, closed), max(0, -closed)


class LookInScores(TransplantInScores, Look):
    name = "look in scores"
