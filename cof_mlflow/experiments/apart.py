"""Does the cue sway the model apart from the stronger findings?

The transplants and the looks are tried again, on pictures from which those findings were taken out. That shows a cue
that they outweighed. It also shows where a cue swayed only through them, as a look whose edit fades a mark does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, ShortcutTest, cue_kinds, expected_labels
from cof_mlflow.core.schema import LOOK_COLUMNS
from cof_mlflow.core.segment import SMALL_KINDS
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.pasting import MaskedImage, transplant
from cof_mlflow.engine.attempts import EditAttempt
from cof_mlflow.evidence.budget import Stage
from cof_mlflow.evidence.rule import Answer
from cof_mlflow.experiments.experiment import Cue, Question, Wording
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.look import Look
from cof_mlflow.experiments.neutralising import Neutraliser
from cof_mlflow.experiments.scores import LookInScores, TransplantInScores
from cof_mlflow.experiments.transplant import ROLES, Paste, Transplant
from cof_mlflow.experiments.workbench import Workbench
from cof_mlflow.imaging.region import Patch, Region


def removable_findings(answers: pd.DataFrame, cues: Sequence[Cue], test: ShortcutTest) -> list[str]:
    """The findings that are surely not the subject, and can be taken out of a picture, the strongest first.

    Marks come before looks, because a look's edit changes a mark, and a mark hardly changes a look.
    """
    kinds, found = cue_kinds(test), answers[(answers["answer"] == Answer.FINDING) & ~answers["brings_cue"]]
    removable = {
        cue.label: cue.is_look
        for cue in cues
        if cue.is_look or (kinds[cue.label] in SMALL_KINDS if cue.label in kinds else test.expect and not cue.is_large)
    }
    found = found[found["label"].isin(removable.keys() - expected_labels(test.expect))]
    strengths = (found["sway"] - found["allowance"]).groupby(found["label"]).max()
    return sorted(strengths.index, key=lambda label: (removable[label], -strengths[label]))


def cues_to_test_apart(answers: pd.DataFrame, cues: Sequence[Cue], pool: ImagePool, test: ShortcutTest) -> list[Cue]:
    """Each cue that has stronger findings, with the means to take those out. The other findings come first."""
    findings, chosen = removable_findings(answers, cues, test), []
    concerns = set(answers.loc[answers["answer"] <= Answer.SUSPECTED, "label"])
    for cue in sorted(cues, key=lambda cue: cue.label not in concerns):
        stronger = tuple(findings[: findings.index(cue.label)] if cue.label in findings else findings)
        if stronger and cue.label not in test.expect.get(EVERY_CLASS, []):
            chosen.append(replace(cue, neutraliser=Neutraliser(stronger, tuple(map(pool.median, stronger)))))
    return chosen


def patches_apart(
    label: str,
    neutraliser: Neutraliser,
    recipient: MaskedImage,
    sources: Sequence[MaskedImage],
    values: Sequence[Any],
    test: ShortcutTest,
) -> list[Patch]:
    """The change and its control. `sources` are the donor and the classmate, and `values` their values of a look."""
    recipient = neutraliser.without_marks(recipient, test)
    if label in LOOKS:  # One look shifts another, so the findings among them are set afterwards.
        moved = (
            LOOKS[label].moved(recipient.image, value, source.image.view)
            for source, value in zip(sources, values, strict=True)
        )
        pictures = list(map(neutraliser.with_median_looks, moved))
    else:
        images = [recipient, *(neutraliser.without_marks(source, test) for source in sources)]
        recipient, donor, classmate = (one.with_image(neutraliser.with_median_looks(one.image)) for one in images)
        _, *patches = transplant(label, recipient, donor, classmate, expected_labels(test.expect))
        pictures = [patch.onto(recipient.image) for patch in patches]
    return [Patch(Region.whole(picture).window, picture) for picture in pictures]


@dataclass(frozen=True, kw_only=True)
class PasteApart(Paste):
    neutraliser: Neutraliser

    def attempts(self, bench: Workbench) -> list[EditAttempt]:
        # Grain and JPEG blocks exist only at the full size.
        is_plain = LOOKS.keys().isdisjoint([self.label, *self.neutraliser.labels])
        recipient, variants = bench.for_pasting if is_plain else (bench.recipient, bench.variants)
        values = [bench.explained[name].row.get(LOOK_COLUMNS.get(self.label, "")) for name in self.sources]
        sources, whole = list(map(bench.source, self.sources)), Region.whole(recipient.image)
        with variants.timer("edit"):
            patches = patches_apart(self.label, self.neutraliser, recipient, sources, values, bench.test)
        donor = bench.explained[self.sources[0]]
        shared = EditAttempt(ROLES[0], self.label, self.edit, donor_id=self.sources[0], donor=donor.prediction)
        shared = replace(shared, neutralised=self.neutraliser.labels, neutral_values=self.neutraliser.values)
        return [
            replace(shared, role=role, source_id=source, look_value=value).submitted(variants, whole, patch)
            for role, source, value, patch in zip(ROLES, self.sources, values, patches, strict=True)
        ]


class _Apart(Transplant):
    stage = Stage.APART

    def edits(self, cue: Cue, pool: ImagePool) -> Sequence[str]:
        return [f"{edit} (findings taken out)" for edit in super().edits(cue, pool)] if cue.neutraliser else []

    def job(self, question: Question, recipient: str, sources: tuple[str, str]) -> Paste:
        cue = question.cue
        assert cue.neutraliser is not None
        return PasteApart(recipient, cue.label, sources, calls=2, edit=question.edit, neutraliser=cue.neutraliser)


def _worded(wording: Wording) -> Wording:
    change = f"With the stronger findings taken out, {wording.change[0].lower()}{wording.change[1:]}"
    return wording._replace(change=change, brief=f"{wording.brief}, apart from the findings")


class TransplantApart(_Apart):
    name, wording = "transplant apart", _worded(Transplant.wording)


class TransplantApartInScores(_Apart, TransplantInScores):
    name, wording = "transplant apart in scores", _worded(Transplant.wording)


class LookApart(_Apart, Look):
    name, wording = "look apart", _worded(Look.wording)


class LookApartInScores(_Apart, LookInScores):
    name, wording = "look apart in scores", _worded(Look.wording)
