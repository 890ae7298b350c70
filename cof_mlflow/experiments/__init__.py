"""The experiments. To add one, write a subclass of `Experiment` in a module of its own, and list it here."""

import pandas as pd

from cof_mlflow.experiments.apart import LookApart, LookApartInScores, TransplantApart, TransplantApartInScores
from cof_mlflow.experiments.experiment import Experiment
from cof_mlflow.experiments.fading import Fading
from cof_mlflow.experiments.from_training import (
    TrainingLook,
    TrainingLookInScores,
    TrainingTransplant,
    TrainingTransplantInScores,
)
from cof_mlflow.experiments.look import Look
from cof_mlflow.experiments.probe import ProbeInPredictions, ProbeInRanks
from cof_mlflow.experiments.removal import Removal
from cof_mlflow.experiments.replacement import Replacement
from cof_mlflow.experiments.retry import Retry
from cof_mlflow.experiments.scores import LookInScores, TransplantInScores
from cof_mlflow.experiments.swap import Swap
from cof_mlflow.experiments.together import TogetherFaded, TogetherPasted, TogetherReplaced
from cof_mlflow.experiments.transplant import Transplant

_ALL = (
    *(Transplant(), TransplantInScores(), Look(), LookInScores(), Removal(), Replacement(), Swap(), Fading()),
    *(TransplantApart(), TransplantApartInScores(), LookApart(), LookApartInScores()),
    *(TogetherPasted(), TogetherReplaced(), TogetherFaded(), Retry()),
    *(TrainingTransplant(), TrainingTransplantInScores(), TrainingLook(), TrainingLookInScores()),
    *(ProbeInPredictions(), ProbeInRanks()),
)
EXPERIMENTS: dict[str, Experiment] = {experiment.name: experiment for experiment in _ALL}
_PROPERTIES = pd.DataFrame(
    {
        key: {name: getattr(experiment, key) for name, experiment in EXPERIMENTS.items()}
        for key in (
            "evidence",
            "stage",
            "allowance",
            "can_convict",
            "reuses_copies",
            "in_scores",
            "brings_cue",
            "is_guess",
        )
    }
)


def with_properties(questions: pd.DataFrame) -> pd.DataFrame:
    """The questions with all that the rule needs to know of their experiments."""
    return questions.join(_PROPERTIES, on="experiment")
