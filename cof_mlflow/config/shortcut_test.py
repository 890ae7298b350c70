"""The test: what to segment, how to edit it, and what the model is allowed to rely on."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
import yaml
from pydantic import Field, ValidationError, field_validator, model_validator

from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow._util.files import atomically
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.settings import ExistingPath, OneOrMore, Settings, as_list, validation_error
from cof_mlflow._util.yaml_text import read_yaml
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.config.label_rules import LabelRules, merged_label
from cof_mlflow.config.learned import put_back, set_aside
from cof_mlflow.config.locations import entries_for, replaced, with_paths
from cof_mlflow.core.segment import LOOK_PREFIX, SUBJECT, SURROUNDINGS, CueKind
from cof_mlflow.cues.conditions import BUILT_IN as BUILT_IN_CONDITIONS
from cof_mlflow.cues.conditions import ConditionSetting
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.naming.vocabulary import Vocabulary
from cof_mlflow.cues.probes import ProbePicture, ProbeSetting, probe_label
from cof_mlflow.datasets.settings import Columns, WindowSetting
from cof_mlflow.edits import AnyEdit, EditKind
from cof_mlflow.edits.blur import Blur
from cof_mlflow.imaging.region import Mask
from cof_mlflow.segmenters import AnySegmenter, SegmenterKind
from cof_mlflow.segmenters.discover import Discover
from cof_mlflow.segmenters.discover.concept import Concept, decode_colours
from cof_mlflow.segmenters.prompt import Prompt
from cof_mlflow.segmenters.subject import Subject, SubjectSetting

TEST_VERSION = 1
EVERY_CLASS = "*"
Expect = Mapping[str, list[str]]


class SetSearchSettings(Settings):
    """Settings for the `labels` and `sets` searches, which edit several segments at once."""

    budget: int = Field(default=100, ge=1, le=100_000)  # The most model calls for one image, beyond its single edits.
    target: str | None = None  # The class that a set must flip to; by default any other.


class ShortcutTest(Settings):
    """Segmenters, edits, expected labels and seed. One test is run on many model versions.

    The keywords are the keys of the test file, and take the same values. A plain function can stand for a
    segmenter or an edit.

    >>> ShortcutTest(segmenters=["grid:2"], edits=["blur", "hue:60"]).edits[1].name
    'hue:60'
    """

    version: int = TEST_VERSION
    name: str = Field("default", min_length=1, max_length=200)
    segmenters: OneOrMore[AnySegmenter] = Field([Prompt(name="prompt")], min_length=1)
    subject: SubjectSetting | None = None  # `all`, the path of a few masks, or a file that `cof subject` wrote.
    labels: LabelRules = LabelRules()
    edits: OneOrMore[AnyEdit] = [Blur(name="blur")]
    edits_by_label: dict[str, OneOrMore[AnyEdit]] = {}
    looks: list[str] = []  # Properties of the whole picture to test, by name, or `all`.
    probes: ProbeSetting = []  # Artefacts to draw into the images: `all`, their names, or the files of pictures.
    conditions: ConditionSetting = []  # Under which to measure the accuracy. `default` stands for the built-in ones.
    backdrop: ExistingPath | None = None  # Photos of the empty place where the model will work.
    vocabulary: Vocabulary = []  # More phrases to name concepts with, or a file of them.
    # The labels that the model may rely on, by class. A plain list applies to every class.
    expect: dict[str, OneOrMore[str]] = {}
    allow: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}  # The largest sway that is accepted as a risk, by label.
    reasons: dict[str, str] = {}  # Who expected or allowed each label, and why.
    # `single` always runs, because the other searches start from its results.
    search: OneOrMore[Literal["single", "labels", "sets"]] = ["single"]
    sets: SetSearchSettings = SetSearchSettings()
    controls: bool = True  # Whether to run the trials, which verdicts need.
    control_calls: int | None = Field(default=None, ge=1)  # The most model calls that they may make.
    # A cue is cleared once its sway is known to be smaller. Half of it takes two to four times the images.
    tolerance: float = Field(default=0.15, gt=0, lt=1)
    seed: int = Field(0, ge=0)
    classifier: ClassifierSettings = ClassifierSettings()
    columns: Columns = Columns()
    window: WindowSetting | None = None  # For images of over 8 bits, the stored values that become 0 and 255.

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise validation_error(error, "Invalid test") from None

    # Without this mark pydantic would route `model_validate` through `__init__` and lose the file's folder.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @staticmethod
    def from_file(path: str | PathLike[str]) -> "ShortcutTest":
        """Read a test file. Its paths are relative to it, and its name defaults to its stem."""
        return _read_test_file(Path(path), stored=False)

    def to_yaml(self) -> str:
        """The test file, with every default spelled out."""
        return _as_yaml(_spelled_out(self))

    @property
    def fingerprint(self) -> str:
        """A hash of the segmenters, subject, labels, edits, looks, window and seed, and of the files that they name."""
        return digest(identity(self))

    @model_validator(mode="before")
    @classmethod
    def _lift_window(cls, given: Any) -> Any:
        """`window` may also stand under `classifier:`, beside the other settings that describe the model's input."""
        classifier = given.get("classifier") if isinstance(given, dict) else None
        if not isinstance(classifier, dict) or "window" not in classifier:
            return given
        rest = {key: value for key, value in classifier.items() if key != "window"}
        return given | {"classifier": rest, "window": given.get("window") or classifier["window"]}

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != TEST_VERSION:
            raise ValueError(f"this release reads version {TEST_VERSION}, not {version}")
        return version

    @field_validator("looks", mode="before")
    @classmethod
    def _looks_by_label(cls, looks: Any) -> list[str]:
        names = ["all"] * looks if isinstance(looks, bool) else [str(name) for name in as_list(looks)]
        wanted = {LOOK_PREFIX + name.removeprefix(LOOK_PREFIX): name for name in names if name != "all"}
        for label, name in wanted.items():
            if label not in LOOKS:
                raise ValueError(f"unknown look '{name}'. {suggest_name(name, [one.name for one in LOOKS.values()])}")
        return [label for label in LOOKS if label in wanted or "all" in names]

    @field_validator("expect", mode="before")
    @classmethod
    def _expect_by_class(cls, expect: Any) -> Any:
        if isinstance(expect, dict):
            return expect
        return {EVERY_CLASS: labels} if (labels := as_list(expect)) else {}

    @model_validator(mode="after")
    def _expect_the_subject(self) -> Self:
        """A subject that the user has shown is expected without saying so."""
        if self.subject and self.subject.source != "guess" and not is_expected(self.expect, SUBJECT, EVERY_CLASS):
            vars(self)["expect"] = self.expect | {EVERY_CLASS: [*self.expect.get(EVERY_CLASS, []), SUBJECT]}
        return self

    @model_validator(mode="after")
    def _check_target_has_search(self) -> Self:
        if self.sets.target is not None and "sets" not in self.search:
            raise ValueError("`target` is for the search for sets. Add `search: [sets]`")
        return self

    @model_validator(mode="after")
    def _check_one_discover(self) -> Self:
        if sum(isinstance(kind, Discover) for kind in self.segmenters) > 1:
            raise ValueError("there are two `discover` segmenters, whose concepts would share labels. Remove one")
        return self

    @model_validator(mode="after")
    def _check_edit_names(self) -> Self:
        by_name: dict[str, EditKind] = {}
        for edits in (self.edits, *self.edits_by_label.values()):
            names = [edit.name for edit in edits]
            for edit in edits:
                if names.count(edit.name) > 1 or by_name.setdefault(edit.name, edit) != edit:
                    raise ValueError(f"two edits are called '{edit.name}'. Remove one, or give each its own `name`")
        if not by_name:
            raise ValueError("there is no edit. Name one, as in `edits: [blur]`")
        return self


def _spelled_out(test: ShortcutTest) -> dict[str, Any]:
    options = test.model_dump(mode="json")
    options["labels"]["unrecognised"] = adds_unrecognised(test)
    options["conditions"] = [
        one.name if one.name in BUILT_IN_CONDITIONS else one.model_dump(mode="json", exclude_none=True)
        for one in test.conditions
    ]
    return options


def _as_yaml(options: dict[str, Any]) -> str:
    return yaml.safe_dump(options, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def yaml_without_paths(test: ShortcutTest) -> tuple[str, dict[str, str]]:
    """The test file of a private run, and the paths for which its entries stand."""
    paths = entries_for(test.model_dump())
    return _as_yaml(replaced(_spelled_out(test), {path: entry for entry, path in paths.items()})), paths


def write_test(test: ShortcutTest, file: Path) -> None:
    """For a person to edit. What was learned goes in a second file, which is written first."""
    options, beside = set_aside(_spelled_out(test), file)
    for path, text in (beside | {file: _as_yaml(options)}).items():
        with atomically(path) as draft:
            draft.write_text(text, encoding="utf-8")


def read_stored_test(file: Path) -> ShortcutTest:
    """Read a run's stored `test.yaml`. The files that it names need not exist on this machine."""
    return _read_test_file(file, stored=True)


def _read_test_file(file: Path, *, stored: bool) -> ShortcutTest:
    options = read_yaml(file) or {}
    if not isinstance(options, dict):
        raise CofError(f"{file} must hold `key: value` lines, such as `edits: [blur]`.")
    version = str(options.get("version"))
    if version.isdecimal() and int(version) > TEST_VERSION:
        raise CofError(f"{file} has version {version}; this release reads up to {TEST_VERSION}. Upgrade cof-mlflow.")
    named = put_back(with_paths(options, file), file) | {"name": options.get("name") or file.stem}
    try:
        return ShortcutTest.model_validate(named, context={"folder": file.parent, "stored": stored})
    except ValidationError as error:
        raise validation_error(error, str(file)) from None


def identity(test: ShortcutTest) -> dict[str, Any]:
    """The values that the fingerprint hashes. Runs with equal values attempted the same edits."""
    optional = {"probes": _picture_digests(test), "subject": test.subject and test.subject.identity()}
    return {
        "version": test.version,
        "segmenters": [kind.identity() for kind in test.segmenters],
        "labels": test.labels.hashable_settings() | {"unrecognised": adds_unrecognised(test)},
        "edits": _sorted_identities(test.edits),
        "edits_by_label": {label: _sorted_identities(edits) for label, edits in test.edits_by_label.items()},
        "looks": test.looks,
        "window": test.window,
        "seed": test.seed,
    } | {key: value for key, value in optional.items() if value}


def _sorted_identities(edits: list[EditKind]) -> list[dict[str, Any]]:
    return sorted((edit.identity() for edit in edits), key=digest)


def searches_further(test: ShortcutTest) -> bool:
    """Whether the test runs any search besides `single`."""
    return any(search != "single" for search in test.search)


def edit_kinds(test: ShortcutTest) -> dict[str, EditKind]:
    return {kind.name: kind for edits in (test.edits, *test.edits_by_label.values()) for kind in edits}


def all_kinds(test: ShortcutTest) -> list[SegmenterKind | EditKind]:
    return [*test.segmenters, *edit_kinds(test).values()]


def discover_of(test: ShortcutTest) -> Discover | None:
    return next((kind for kind in test.segmenters if isinstance(kind, Discover)), None)


def concepts_by_label(test: ShortcutTest) -> dict[str, Concept]:
    """The test's fitted concepts, under the labels that they have after any renaming. Of merged ones, the first."""
    by_label: dict[str, Concept] = {}
    for concept in kind.concepts if (kind := discover_of(test)) else []:
        by_label.setdefault(merged_label(concept.label, test.labels), concept)
    return by_label


def cue_kinds(test: ShortcutTest) -> dict[str, CueKind]:
    """The kind of each cue that nobody named: the concepts, looks and probes. It is empty unless the test is a scan."""
    kinds = {label: concept.kind for label, concept in concepts_by_label(test).items()}
    kinds |= {SUBJECT: CueKind.SUBJECT} if test.subject else {}
    kinds |= {SURROUNDINGS: CueKind.BACKGROUND} if test.subject and not has_whole_subject(test) else {}
    return kinds | dict.fromkeys(test.looks, CueKind.LOOK) | dict.fromkeys(probe_labels(test), CueKind.PROBE)


def opaque_colours(test: ShortcutTest) -> dict[str, Mask]:
    """For each label with a mark that can be lifted, the colours that lifting keeps."""
    colours: dict[str, Mask] = {}
    for concept in kind.concepts if (kind := discover_of(test)) else []:
        if concept.opaque:
            label = merged_label(concept.label, test.labels)
            colours[label] = decode_colours(concept.opaque) | colours.get(label, False)
    return colours


def lifted_marks(test: ShortcutTest) -> dict[str, Mask]:
    """The same for the labels that are lifted off their donors. Merged concepts are, only if each of them can be."""
    concepts = kind.concepts if (kind := discover_of(test)) else []
    pasted_whole = {merged_label(concept.label, test.labels) for concept in concepts if not concept.opaque}
    return {label: colours for label, colours in opaque_colours(test).items() if label not in pasted_whole}


def has_guessed_subject(test: ShortcutTest) -> bool:
    """Whether the subject is a scan's guess that nobody has confirmed."""
    return test.subject is not None and not is_expected(test.expect, SUBJECT, EVERY_CLASS)


def has_whole_subject(test: ShortcutTest) -> bool:
    """Whether all of the picture is the subject, so that it has no surroundings."""
    return test.subject is not None and test.subject.source == "all"


def has_own_subject(test: ShortcutTest) -> bool:
    """Whether it has segmenters beside `discover`, and expects regions. Those are its subject."""
    expected = expected_labels(test.expect).difference(test.looks, probe_labels(test))
    return bool(expected) and not all(isinstance(kind, Discover) for kind in test.segmenters)


def with_subject(test: ShortcutTest, subject: Subject) -> ShortcutTest:
    return ShortcutTest(**dict(test) | {"subject": subject})


def probe_labels(test: ShortcutTest) -> list[str]:
    return list(map(probe_label, test.probes))


def cue_digests(test: ShortcutTest) -> dict[str, str]:
    """What identifies the cues whose labels may mean something else in another run: concepts, and users' probes."""
    return {label: concept.digest for label, concept in concepts_by_label(test).items()} | _picture_digests(test)


def _picture_digests(test: ShortcutTest) -> dict[str, str]:
    return {probe_label(entry): entry.digest for entry in test.probes if isinstance(entry, ProbePicture)}


def adds_unrecognised(test: ShortcutTest) -> bool:
    if test.labels.unrecognised is None:
        return any(kind.covers_image for kind in test.segmenters)
    return test.labels.unrecognised


def is_expected(expect: dict[str, list[str]], label: str, class_name: str) -> bool:
    return label in expect.get(EVERY_CLASS, ()) or label in expect.get(class_name, ())


def expected_mask(rows: pd.DataFrame, expect: Expect) -> pd.Series:
    """Whether each row's `label` is expected for its `original_class`."""
    mask = rows["label"].isin(expect.get(EVERY_CLASS, []))
    for class_name, labels in expect.items():
        mask |= rows["label"].isin(labels) & (rows["original_class"] == class_name)
    return mask


def expected_labels(expect: Expect) -> set[str]:
    """The cues that any class expects."""
    return {label for labels in expect.values() for label in labels}
