"""Records what a person knows about a run's cues, and judges the stored evidence again."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from cof_mlflow._util.errors import CofError, format_names, suggest_name
from cof_mlflow._util.files import atomically, disk_errors
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_own_run, open_run
from cof_mlflow.api.options import ReviewOptions
from cof_mlflow.config.revising import revised_test
from cof_mlflow.config.shortcut_test import (
    EVERY_CLASS,
    ShortcutTest,
    concepts_by_label,
    cue_kinds,
    expected_labels,
    probe_labels,
    read_stored_test,
)
from cof_mlflow.core.segment import CONTEXT, LOOK_PREFIX, REMAINDERS, SUBJECT, SURROUNDINGS
from cof_mlflow.engine.compute import judge_results
from cof_mlflow.engine.survey import Survey
from cof_mlflow.evidence.relabelling import relabelled
from cof_mlflow.evidence.verdict import CONCERNS, RULE_VERSION, Verdicts
from cof_mlflow.report.run_page import RunIdentity, TestRecord
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.multilabel import class_names
from cof_mlflow.tracking import upgrade
from cof_mlflow.tracking.log_results import log_results, log_survey
from cof_mlflow.tracking.registry import attach_review, standing_cues
from cof_mlflow.tracking.review_files import copy_files, samples_from_thumbnails
from cof_mlflow.tracking.runs import RunWriter, tracked_run
from cof_mlflow.tracking.stored_run import StoredRun


class _StoredData(NamedTuple):
    name: str
    location: str
    digest: str


@takes_options
@disk_errors()
def review(run: str | Explanation, **options: Unpack[ReviewOptions]) -> Explanation:
    """Judge a run again with more expected labels or new names, as a new run that takes its place on the version.

    It needs neither the model nor the images. `expect` may also map classes to labels, and `rename` labels to names.

    Args:
        run: An `Explanation`, or what `load_run` takes with `name`.

    Example:
        >>> run = cof.explain("models:/animals/1", "photos", test="corners.yaml", no_attach=True)
        >>> cof.review(run, rename={"top left": "logo"}, out="reviewed.yaml").findings["label"].tolist()
        ['logo', 'surroundings']
    """
    stored = open_run(run, options["name"])
    stored = open_own_run(run, options["name"]) if stored.has_model else stored
    if stored.is_deleted():
        raise CofError(f"The run {stored.run_id} is deleted. Restore it first.")
    labels = {*stored.areas["label"].unique(), *stored.training_areas["label"], *cue_kinds(stored.test)}
    labels |= {CONTEXT, SURROUNDINGS}
    names = _new_names(options["rename"], labels, stored.test)
    expect = _expected(options["expect"], labels, names, stored)
    if not (names or expect or options["out"]):
        raise CofError("Give the review something to do: --expect LABEL, --rename OLD=NEW or --out TEST.yaml.")
    _check_new_names_accept_nothing(stored, names, expected_labels(expect))
    test = revised_test(stored.test, expect, names)
    out = _destination(Path(options["out"]).expanduser()) if options["out"] else None
    reviewed = _log_review(stored, test, names, expect) if names or expect else stored
    if out:
        with atomically(out) as draft:
            draft.write_text(test.to_yaml(), encoding="utf-8")
        logger.info(f"Wrote {out}. Give it to the next run as --test.")
    if reviewed is not stored:
        attach_review(reviewed, stored)
    return Explanation(reviewed)


def _new_names(given: Any, labels: set[str], test: ShortcutTest) -> dict[str, str]:
    pairs = given.items() if isinstance(given, Mapping) else (str(one).partition("=")[::2] for one in as_list(given))
    names: dict[str, str] = {}
    for old, new in ((str(old).strip(), str(new).strip()) for old, new in pairs):
        if not new:
            raise CofError(f"--rename takes OLD=NEW, as in concept-1=watermark, and '{old}' has no new name.")
        if old not in labels:
            raise CofError(f"--rename: the run has no cue '{old}'. {suggest_name(old, sorted(labels))}")
        if (
            old in test.looks
            or {old, new} & {*REMAINDERS, *probe_labels(test), *([SUBJECT, SURROUNDINGS] if test.subject else [])}
            or new.startswith((LOOK_PREFIX, "concept-"))
        ):
            raise CofError(
                f"'{old}' cannot become '{new}': the subject, its surroundings, looks, probes, concept numbers and "
                "`unrecognised` are fixed."
            )
        if names.setdefault(old, new) != new:
            raise CofError(f"--rename gives '{old}' two names: '{names[old]}' and '{new}'.")
    return {old: new for old, new in names.items() if old != new}


def _expected(given: Any, labels: set[str], names: dict[str, str], stored: StoredRun) -> dict[str, list[str]]:
    """By class, and under the new names. The old ones are understood too."""
    known = sorted({names.get(label, label) for label in labels})
    images, expect = stored.images, {}
    named = [*images["original_class"], *images["true_class"], *class_names(images), *stored.test.expect, EVERY_CLASS]
    named += list(stored.verdicts.classes["class"]) if stored.has_model else []  # A probe's class may be in no image.
    classes = sorted({name for name in named if isinstance(name, str)})
    for class_name, wanted in ShortcutTest(expect=given).expect.items():
        if class_name not in classes:
            raise CofError(f"--expect: the run has no class '{class_name}'. {suggest_name(class_name, classes)}")
        expect[class_name] = [label if label in known else names.get(label, label) for label in wanted]
        for label in set(expect[class_name]).difference(known):
            raise CofError(f"--expect: the run has no cue '{label}'. {suggest_name(label, known)}")
    return expect


def _check_new_names_accept_nothing(stored: StoredRun, names: dict[str, str], accepted: set[str]) -> None:
    """An expectation follows its cue to a new name, and must not thereby accept what another run found."""
    renamed = {names[label] for label in expected_labels(stored.test.expect) if label in names} - accepted
    if renamed and stored.version_key and (hidden := sorted(renamed & standing_cues(stored))):
        raise CofError(
            f"Calling an expected cue '{hidden[0]}' would hide its finding on this version. Choose another name, or "
            "accept it with --expect."
        )


def _destination(out: Path) -> Path:
    """Only a test file is overwritten, as when a scan's own --test is reviewed again."""
    if out.suffix.lower() not in (".yaml", ".yml") or out.is_dir():
        raise CofError(f"--out must be a test file, such as scan.yaml, not {out}.")
    if out.exists():
        try:
            read_stored_test(out)
        except CofError:
            raise CofError(f"{out} exists and is no test file. Choose another --out.") from None
    return out


def _log_review(
    stored: StoredRun, test: ShortcutTest, names: dict[str, str], expect: dict[str, list[str]]
) -> StoredRun:
    files, old = tempfile.TemporaryDirectory(prefix="cof-"), stored.summary
    folder = Path(files.name)
    copy_files(stored, names, folder)
    data = _StoredData(old.data_name, old.data_location, stored.params["cof_data_digest"])
    suggested = {label: name for label, name in old.concept_names.items() if label not in names}
    if stored.has_model:
        given = relabelled(stored.verdicts, names, test) if old.rule_version < RULE_VERSION else None
        results = judge_results(test, data, folder, old.recipe, test.sets.target, given)
        results = replace(
            results, warnings=old.warnings, out_of_budget=old.out_of_budget, training_location=old.training_location
        )
        results = replace(results, verdicts=results.verdicts.with_names(suggested))
        _check_nothing_is_hidden(stored.verdicts, results.verdicts, names, expected_labels(expect))
        _advise_on_parts(results.verdicts, expected_labels(expect))

    title = f"{stored.info.run_name.removesuffix(' (reviewed)')} (reviewed)"
    with tracked_run(title, None, stored.info.experiment_id) as run:
        about = _log_start(run, stored, test, bool(names), title)
        run.log_inputs(data, stored.model_id)
        if stored.has_model:
            log_results(run, about, results, stored.model_id, None if old.private else samples_from_thumbnails)
        else:
            table = association_table(stored.images, read_areas(folder / "segments.parquet"), test)
            log_survey(run, about, Survey(test, data, folder, stored.images, table, suggested, {}), private=old.private)
    return StoredRun(run.run_id, files, None if stored.lost_functions else test)


def _advise_on_parts(verdicts: Verdicts, accepted: set[str]) -> None:
    if SURROUNDINGS in verdicts.named(*CONCERNS) and (parts := accepted.intersection(verdicts.parts["label"])):
        logger.info(
            f"The surroundings were tested with {format_names(sorted(parts))} in them. To test the rest, run the "
            "reviewed test again. To accept all of them, give --expect surroundings."
        )


def _check_nothing_is_hidden(before: Verdicts, after: Verdicts, names: dict[str, str], accepted: set[str]) -> None:
    """A cue that is joined with an expected one becomes expected too, and only --expect may accept a finding."""
    for label in (*before.named(*CONCERNS), *before.folded):
        name = names.get(label, label)
        if name in names.values() and name not in accepted and name in set(after.labels.query("expected")["label"]):
            raise CofError(
                f"Joining '{label}' with other cues as '{name}' would hide its finding. Name it apart, or accept it "
                "with --expect."
            )


def _log_start(run: RunWriter, stored: StoredRun, test: ShortcutTest, is_renamed: bool, title: str) -> RunIdentity:
    """The fingerprint follows the names, so that the review compares with later runs of its test file."""
    params = {key: value for key, value in stored.params.items() if key.startswith("cof_")}
    params.setdefault("cof_review_of", stored.run_id)
    params.setdefault("cof_evidence_time", str(stored.info.start_time))
    parts = stored.summary.test_parts
    if is_renamed and not stored.lost_functions and upgrade.is_unchanged(stored.summary, stored.test):
        params["cof_fingerprint"], parts = upgrade.fingerprint_and_parts(stored.summary, test)
    elif is_renamed:  # The test's files are elsewhere or have changed, so no later run can be taken for its like.
        changes = test.labels.model_dump(), list(concepts_by_label(test))
        params["cof_fingerprint"] = digest(params["cof_fingerprint"], *changes)
        parts = parts | {"labels": params["cof_fingerprint"]}
    run.log_params(params)
    return RunIdentity(title, run.run_id, stored.summary.model_uri, params, TestRecord(parts, stored.summary.in_memory))
