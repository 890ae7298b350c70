"""Records what a person knows about a run's cues, and judges the stored evidence again."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from cof_mlflow._util.errors import CofError, format_names, suggest_name
from cof_mlflow._util.files import disk_errors
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow._util.settings import as_list
from cof_mlflow.api.declaring import takes_options
from cof_mlflow.api.explanation import Explanation, open_own_run, open_run
from cof_mlflow.api.options import ReviewOptions
from cof_mlflow.config.rates import rates_by_label
from cof_mlflow.config.revising import revised_test, with_decisions
from cof_mlflow.config.shortcut_test import (
    EVERY_CLASS,
    ShortcutTest,
    concepts_by_label,
    cue_kinds,
    expected_labels,
    probe_labels,
    read_stored_test,
    write_test,
)
from cof_mlflow.core.segment import CONTEXT, LOOK_PREFIX, REMAINDERS, SUBJECT, SURROUNDINGS
from cof_mlflow.engine.compute import judge_results
from cof_mlflow.engine.survey import Survey
from cof_mlflow.evidence.relabelling import relabelled
from cof_mlflow.evidence.sways import within_limits
from cof_mlflow.evidence.verdict import CONCERNS, RULE_VERSION, Verdicts
from cof_mlflow.report.run_page import RunIdentity, TestRecord
from cof_mlflow.report.wording import time_of
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.associations import association_table
from cof_mlflow.tables.multilabel import class_names
from cof_mlflow.tracking import upgrade
from cof_mlflow.tracking.history import now
from cof_mlflow.tracking.log_results import log_results, log_survey
from cof_mlflow.tracking.registry import attach_review, newest_review, standing_cues
from cof_mlflow.tracking.review_files import copy_files, samples_from_thumbnails
from cof_mlflow.tracking.runs import RunWriter, current_user, tracked_run
from cof_mlflow.tracking.stored_run import StoredRun


class _StoredData(NamedTuple):
    name: str
    location: str
    digest: str


@takes_options
@disk_errors()
def review(run: str | Explanation, **options: Unpack[ReviewOptions]) -> Explanation:
    """Judge a run again with what is expected, allowed or renamed, as a new run that takes its place on the version.

    It needs neither the model nor the images, and adds to any earlier review of the run on its version. `expect` may
    also map classes to labels, `allow` labels to rates, and `rename` labels to names.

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
    stored, renamed = newest_review(stored)
    labels = {*stored.areas["label"].unique(), *stored.training_areas["label"], *cue_kinds(stored.test)}
    labels |= {CONTEXT, SURROUNDINGS}
    names = _new_names(options["rename"], labels, stored.test, renamed)
    # A report may be older than the last review, and so give a cue the name that it had before.
    aliases = {old: names.get(new, new) for old, new in renamed.items()} | names
    known = sorted({names.get(label, label) for label in labels})
    expect = _expected(options["expect"], known, aliases, stored)
    rates = rates_by_label(options["allow"], "--allow").items()
    allow = {_known_label("--allow", label, known, aliases): rate for label, rate in rates}
    test = revised_test(stored.test, expect, names)
    undo = _withdrawn(as_list(options["undo"]), test, aliases, {*expected_labels(expect), *allow})
    if not (is_changed := bool(names or expect or allow or undo)) and not options["out"]:
        raise CofError("Give the review something to do: --expect, --allow, --undo, --rename or --out.")
    if allow and not (options["reason"] or "").strip():
        raise CofError("--allow accepts a risk, so it needs a --reason. Every pass prints that.")
    _check_new_names_accept_nothing(stored, names, {*expected_labels(expect), *allow})
    statement = ": ".join(filter(None, [f"{current_user()} on {time_of(now())}", (options["reason"] or "").strip()]))
    test = with_decisions(test, allow, undo, dict.fromkeys([*expected_labels(expect), *allow], statement))
    out = _destination(Path(options["out"]).expanduser()) if options["out"] else None
    reviewed = _log_review(stored, test, names, {*expected_labels(expect), *allow}) if is_changed else stored
    if out:
        write_test(test, out)
        logger.info(f"Wrote {out}. Give it to the next run as --test.")
    if reviewed is not stored:
        attach_review(reviewed, stored)
    return Explanation(reviewed)


def _new_names(given: Any, labels: set[str], test: ShortcutTest, renamed: dict[str, str]) -> dict[str, str]:
    pairs = given.items() if isinstance(given, Mapping) else (str(one).partition("=")[::2] for one in as_list(given))
    names: dict[str, str] = {}
    for old, new in ((str(old).strip(), str(new).strip()) for old, new in pairs):
        if not new:
            raise CofError(f"--rename takes OLD=NEW, as in concept-1=watermark, and '{old}' has no new name.")
        if (old := old if old in labels else renamed.get(old, old)) not in labels:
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


def _expected(given: Any, known: list[str], aliases: dict[str, str], stored: StoredRun) -> dict[str, list[str]]:
    """By class, and under the new names. The old ones are understood too."""
    images, expect = stored.images, {}
    named = [*images["original_class"], *images["true_class"], *class_names(images), *stored.test.expect, EVERY_CLASS]
    named += list(stored.verdicts.classes["class"]) if stored.has_model else []  # A probe's class may be in no image.
    classes = sorted({name for name in named if isinstance(name, str)})
    for class_name, wanted in ShortcutTest(expect=given).expect.items():
        if class_name not in classes:
            raise CofError(f"--expect: the run has no class '{class_name}'. {suggest_name(class_name, classes)}")
        expect[class_name] = [_known_label("--expect", label, known, aliases) for label in wanted]
    return expect


def _known_label(flag: str, label: str, known: list[str], aliases: dict[str, str]) -> str:
    if (label := label if label in known else aliases.get(label, label)) not in known:
        raise CofError(f"{flag}: the run has no cue '{label}'. {suggest_name(label, known)}")
    return label


def _withdrawn(given: list[Any], test: ShortcutTest, aliases: dict[str, str], accepted: set[str]) -> set[str]:
    decided = sorted({*expected_labels(test.expect), *test.allow})
    labels = {label if label in decided else aliases.get(label, label) for label in map(str, given)}
    for label in labels.difference(decided):
        raise CofError(f"--undo: '{label}' is neither expected nor allowed. {suggest_name(label, decided)}")
    for label in labels & accepted:
        raise CofError(f"'{label}' cannot be accepted and withdrawn in one review. Give --undo first.")
    if test.subject and SUBJECT in labels:
        raise CofError("The subject cannot be withdrawn. To change it, use `cof subject` and scan again.")
    return labels


def _check_new_names_accept_nothing(stored: StoredRun, names: dict[str, str], accepted: set[str]) -> None:
    """An expectation follows its cue to a new name, and must not thereby accept what another run found."""
    renamed = {
        names[label] for label in (*expected_labels(stored.test.expect), *stored.test.allow) if label in names
    } - accepted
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


def _log_review(stored: StoredRun, test: ShortcutTest, names: dict[str, str], accepted: set[str]) -> StoredRun:
    files, old = ScratchFolder(), stored.summary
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
        results = replace(results, verdicts=results.verdicts.with_names(suggested), missing_classes=old.missing_classes)
        _check_nothing_is_hidden(stored, test, results.verdicts, names, accepted)
        _advise_on_parts(results.verdicts, accepted)

    title = f"{stored.info.run_name.removesuffix(' (reviewed)')} (reviewed)"
    with tracked_run(title, None, stored.info.experiment_id) as run:
        about = _log_start(run, stored, test, bool(names), title)
        run.log_inputs(data, stored.model_id, private=old.private)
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


def _check_nothing_is_hidden(
    stored: StoredRun, test: ShortcutTest, after: Verdicts, names: dict[str, str], accepted: set[str]
) -> None:
    """A cue that is joined with an accepted one becomes accepted too, and only --expect or --allow may do that."""
    before = stored.verdicts
    allowed, passing = within_limits(before, stored.test.allow), within_limits(after, test.allow)
    passing.update(after.labels.query("expected")["label"])
    for label in (*before.named(*CONCERNS), *before.folded):
        name = names.get(label, label)
        if name in names.values() and name not in accepted and label not in allowed and name in passing:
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
