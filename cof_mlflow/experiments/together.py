"""Do the cues that showed nothing alone sway the model together?

These experiments change the context: all of the picture but the cues that are expected, found or suspected. A model
passes the gate only once all of those are accepted, so the trials serve a later review too.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from cof_mlflow.config.shortcut_test import ShortcutTest, expected_labels, is_expected
from cof_mlflow.core.segment import CONTEXT
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.experiments.answers import Answers
from cof_mlflow.experiments.erasing import GREY_EDIT
from cof_mlflow.experiments.experiment import Cue, Experiment, Question, Trial
from cof_mlflow.experiments.fading import Fading
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.replacement import Replacement
from cof_mlflow.experiments.transplant import TRANSPLANT_EDIT, Transplant

_ADVICE = (
    "That is all but the cues that were expected or found, and no one region of it sways the model alone. Cues "
    "may act together, or lie outside all masks: look for them with `cof scan`. If the pictures show only more of the "
    f"subject, accept it with `cof review --expect '{CONTEXT}'`."
)


def add_context(pool: ImagePool, kept: Collection[str], class_names: Mapping[str, str], test: ShortcutTest) -> Cue:
    """The context, as a cue of the images that have one of the `kept` cues. In the others it holds the subject.

    A cue that only other classes expect is part of a class's context, if it is common enough there to matter.
    """
    pool.add_union(CONTEXT, kept)
    having, expected = sorted(side for side in class_names if pool.holders(CONTEXT, side)), expected_labels(test.expect)

    def keeps(side: str, label: str) -> bool:
        is_common = len(pool.holders(label, side)) >= test.tolerance * len(pool.members[side])
        return label not in expected or is_expected(test.expect, label, class_names[side]) or not is_common

    by_class = {side: tuple(label for label in sorted(kept) if keeps(side, label)) for side in having}
    return Cue(CONTEXT, having, is_large=True, kept=tuple(sorted(kept)), kept_by_class=by_class)


class _OnContext(Experiment):
    stage, can_convict = Stage.LAST, False  # The context holds the slivers of the subject that its masks miss.

    def draw(self, question: Question, side: str, pool: ImagePool) -> Iterator[Trial]:
        cue = replace(question.cue, kept=question.cue.kept_by_class.get(side) or question.cue.kept)
        for trial in super().draw(replace(question, cue=cue), side, pool):  # type: ignore[safe-super]
            change, control = (key._replace(kept=cue.kept) for key in (trial.change, trial.control))
            yield trial._replace(change=change, control=control)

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
