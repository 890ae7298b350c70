"""A run's findings, and what another run must show to accept or to clear one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pandas as pd

from cof_mlflow._util.hashing import digest
from cof_mlflow.config.shortcut_test import (
    EVERY_CLASS,
    ShortcutTest,
    cue_digests,
    cue_kinds,
    edit_kinds,
    expected_labels,
    has_guessed_subject,
    has_whole_subject,
    is_expected,
    probe_labels,
)
from cof_mlflow.core.schema import TRAINING_EDIT, TRAINING_LOOK_EDIT
from cof_mlflow.core.segment import CONTEXT, REMAINDERS, SURROUNDINGS, UNRECOGNISED, CueKind
from cof_mlflow.evidence.sways import cue_sways, within_limits
from cof_mlflow.evidence.verdict import CLEARING, CONCERNS, RULE_VERSION, Gap, Verdict, Verdicts
from cof_mlflow.gating.evidence import MAX_MISSING, check_coverage, check_predictions
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import distinct_images

_TRAINING_EDITS = (TRAINING_EDIT, TRAINING_LOOK_EDIT)


class Run(Protocol):
    """What the gate reads of a finished run."""

    @property
    def run_id(self) -> str: ...
    @property
    def test(self) -> ShortcutTest: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def version_key(self) -> str | None:
        """It identifies the registry version, whatever its model is called by now."""

    @property
    def is_verified(self) -> bool:
        """False if a server gave the answers, and nothing showed that it runs the version."""

    @property
    def data_location(self) -> str: ...
    @property
    def out_of_budget(self) -> bool: ...
    @property
    def missing_classes(self) -> list[str]: ...
    @property
    def tables(self) -> RunTables: ...
    def segments_in_parts(self) -> Iterator[pd.DataFrame]: ...
    @property
    def training_images(self) -> pd.DataFrame: ...
    @property
    def questions(self) -> pd.DataFrame: ...
    @property
    def conditions(self) -> pd.DataFrame: ...
    @property
    def verdicts(self) -> Verdicts: ...


class Finding(NamedTuple):
    """A cue that a model relies on, or is suspected to."""

    label: str
    verdict: Verdict
    classes: tuple[str, ...]  # Those in which it was seen. There are none if only all classes together showed it.
    edit: str | None  # The test's edit that showed it, if one did.
    concept: str | None  # One of `cue_digests`. A label may say nothing, since each fit has a `concept-1`.
    bound: float = 1  # The largest sway that it may have.
    is_part: bool = False  # Of the surroundings.
    from_training: bool = False  # Whether it showed with donors from the training images.


def findings_of(run: Run) -> list[Finding]:
    """Those that a review has allowed are left out."""
    labels, classes = (rows[rows["verdict"].isin(CONCERNS)] for rows in (run.verdicts.labels, run.verdicts.classes))
    digests, edits = cue_digests(run.test), edit_kinds(run.test)
    bounds, allowed = cue_sways(run.verdicts)["bound"], within_limits(run.verdicts, run.test.allow)
    return [
        Finding(
            row.label,
            Verdict(row.verdict),
            tuple(classes.loc[classes["label"] == row.label, "class"]),
            row.evidence_edit if pd.notna(row.evidence_edit) and row.evidence_edit in edits else None,
            digests.get(row.label),
            bounds.get(row.label, 1),
            row.label in set(run.verdicts.parts["label"]),
            str(row.evidence_edit) in _TRAINING_EDITS,
        )
        for row in labels.itertuples()
        if row.label not in allowed
    ]


def folded_cues_of(run: Run) -> list[Finding]:
    """Each swayed the model, though only through a finding. If that is let through, it is a suspicion of its own."""
    digests = cue_digests(run.test)
    return [Finding(label, Verdict.SUSPECTED, (), None, digests.get(label)) for label in run.verdicts.folded]


def label_in(run: Run, finding: Finding, *, is_review: bool) -> str | None:
    """What another run calls the finding's cue. None if it has no such concept."""
    if finding.concept is not None:
        return {digest: label for label, digest in cue_digests(run.test).items()}.get(finding.concept)
    if finding.label in (UNRECOGNISED, CONTEXT) and run.verdicts.rule_version == RULE_VERSION:
        return CONTEXT if CONTEXT in expected_labels(run.test.expect) else SURROUNDINGS
    new_names = dict(zip(run.questions["cue"], run.questions["label"], strict=True)) if is_review else {}
    return str(new_names.get(finding.label, finding.label))


def accepts(run: Run, label: str, finding: Finding, beside: Sequence[Finding]) -> bool:
    """Whether the run's test expects the cue, or allows its sway. `beside` are the findings of its own run."""
    labels = [label, *[SURROUNDINGS] * finding.is_part]
    classes = finding.classes or [EVERY_CLASS]
    is_legitimate = all(any(is_expected(run.test.expect, one, name) for one in labels) for name in classes)
    return is_legitimate or is_within(finding, label, beside, run.test.allow)


def is_within(finding: Finding, label: str, beside: Sequence[Finding], limits: Mapping[str, float]) -> bool:
    """Whether a limit covers the sway that was found. The surroundings take their parts along."""
    wholes = (one for one in beside if finding.is_part and one.label == SURROUNDINGS)
    return finding.bound <= limits.get(label, -1) or any(one.bound <= limits.get(one.label, -1) for one in wholes)


def has_tested(run: Run, finding: Finding) -> bool:
    """Whether the run could have seen, in its own version, the cue that was found in another."""
    if (label := label_in(run, finding, is_review=True)) is None:
        return False
    if accepts(run, label, finding._replace(bound=1), ()) or (label == SURROUNDINGS and has_whole_subject(run.test)):
        return True
    asked = run.questions[run.questions["label"] == label]
    if finding.from_training and not asked["edit"].isin(_TRAINING_EDITS).any():
        return False
    return label in set(run.verdicts.labels["label"]).difference(run.verdicts.untested["label"])


def clears(run: Run, label: str, finding: Finding, origin: Run) -> bool:
    """Whether the run repeated the test that found the cue, on those images and perhaps more, and saw no reliance.

    The weights have not changed, so other images, other masks or a looser test cannot undo a finding.
    """
    return (
        _has_no_evidence(run, label, finding)
        and run.test.tolerance <= origin.test.tolerance
        and finding.edit in (None, *edit_kinds(run.test))
        and has_images_of(run, origin)
        and origin.training_images["content_hash"].isin(run.training_images["content_hash"]).all()
        and (run.test.columns.unit is not None or origin.test.columns.unit is None)
        # A masks file that lists more images has another fingerprint.
        and (run.fingerprint == origin.fingerprint or _masks(origin, finding.label) <= _masks(run, label))
        and (label not in probe_labels(run.test) or run.test.seed == origin.test.seed)  # The seed draws a probe.
        and _is_sound(run)
        # What a wrong set-up found is cleared by the right one, and never the other way round.
        and (_answers_alike(run, origin) or not origin.is_verified or any(check_predictions(origin.tables)))
    )


def redraws_subject(run: Run, finding: Finding, origin: Run) -> bool:
    """Whether the finding rests on where the subject ends, and the user has since shown that on the same images."""
    before, after = origin.test.subject, run.test.subject
    return (
        cue_kinds(origin.test).get(finding.label) in (CueKind.SUBJECT, CueKind.BACKGROUND, CueKind.DETAIL)
        and (before is not None and after is not None and before.identity() != after.identity())
        and not has_guessed_subject(run.test)
        and run.test.tolerance <= origin.test.tolerance
        and run.verdicts.controlled
        and has_images_of(run, origin)
        and _is_sound(run)
    )


def has_images_of(run: Run | None, other: Run | None) -> bool:
    return run is not None and other is not None and _answers(other).index.isin(_answers(run).index).all()


def _has_no_evidence(run: Run, label: str, finding: Finding) -> bool:
    verdicts = run.verdicts
    if label in (UNRECOGNISED, CONTEXT):  # An earlier rule listed these only while they stood in the way.
        return (run.questions["label"] == CONTEXT).any() and CONTEXT not in set(verdicts.labels["label"])
    # The copies that raised a suspicion are among a rare cue's, so these too can lift it.
    rare = verdicts.rare[verdicts.rare["not_tested_because"] == Gap.RARE]
    lifted = list(rare["label"]) if finding.verdict == Verdict.SUSPECTED else []
    return label in (*verdicts.named(*CLEARING), *lifted) and label not in verdicts.folded


def _is_sound(run: Run) -> bool:
    return run.is_verified and not [*check_coverage(run.tables, run.test.expect), *check_predictions(run.tables)]


def _answers(run: Run) -> pd.DataFrame:
    return distinct_images(run.tables.images).set_index("content_hash")[["original_class_id", "original_class"]]


def _answers_alike(run: Run, origin: Run) -> bool:
    before = _answers(origin)
    agree = (before == _answers(run).loc[before.index]).fillna(False).any(axis=1)
    return bool(agree.mean() >= 1 - MAX_MISSING)


def _masks(run: Run, label: str) -> set[str]:
    """A digest of each of the cue's masks with its image's content. The surroundings depend on all masks."""
    masks, images = set[str](), pd.concat([run.tables.images, run.training_images])
    hashes = dict(zip(images["image_id"], images["content_hash"], strict=True))
    for segments in run.segments_in_parts():
        own = segments if label in REMAINDERS else segments[segments["label"] == label]
        masks.update(digest(hashes[name], str(mask)) for name, mask in zip(own["image_id"], own["mask"], strict=True))
    return masks
