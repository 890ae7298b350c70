"""Every option of the public functions, each declared once.

The keyword arguments, their docstrings, the command line's flags, the MLproject parameters and the evaluator's keys
all derive from the classes here. This module imports nothing heavy, so that `cof --help` is quick.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal, Required, TypeAlias, TypedDict

from cof_mlflow.api.declaring import Group, Option, switch

if TYPE_CHECKING:
    from cof_mlflow import Explanation, ShortcutTest
    from cof_mlflow.datasets import DataLike

KindLike: TypeAlias = str | Mapping[str, Any] | Callable[..., Any]
Names: TypeAlias = str | Sequence[str]


_DEVICE = Option("Where models run: auto (default), cpu, cuda, cuda:N or mps.", Group.SPEED, "DEVICE", "auto")
_TRUE_CLASSES = Option("For a list or an array of images, each one's class.", Group.INPUT, python_only=True)
_COPY_METRICS = switch("Also log the headline metrics to the version's training run.", Group.OUTPUT)


class RunOptions(TypedDict, total=False):
    name: Annotated[str | None, Option("The test's name, where a version has several.", Group.INPUT, "NAME")]


class SegmentingOptions(TypedDict, total=False):
    test: Annotated["ShortcutTest | str | PathLike[str] | None", Option("A test file.", Group.TEST, "FILE")]
    segmenter: Annotated[
        KindLike | Sequence[KindLike],
        Option(
            "How to cut images into labelled segments, such as prompt (default), prompt:rock,water, panoptic, "
            "masks:PATH, background, grid:3 or python:FILE.py:FUNCTION.",
            Group.TEST, "KIND[:ARG]", (), test_key="segmenters",
        ),
    ]  # fmt: skip
    subject: Annotated[
        str | PathLike[str] | None,
        Option(
            "What the model is meant to look at: masks of three or more of the images, a file that `cof subject` "
            "wrote, or `all` for the whole picture.",
            Group.TEST, "PATH|all", test_key="subject",
        ),
    ]  # fmt: skip
    seed: Annotated[
        int | None, Option("Seeds the sample and random edits (default 0).", Group.TEST, "N", type=int, test_key="seed")
    ]
    limit: Annotated[int | None, Option("Take a sample of N images, across the classes.", Group.INPUT, "N", type=int)]
    image_column: Annotated[
        str | None, Option("The manifest's column of images.", Group.INPUT, "NAME", test_key="columns.image")
    ]
    class_column: Annotated[
        Names,
        Option(
            "The manifest's column of classes. Repeat it for a column of 0 and 1 for each class.",
            Group.INPUT, "NAME", (), test_key="columns.classes",
        ),
    ]  # fmt: skip
    window: Annotated[
        str | Sequence[float] | None,
        Option(
            "For images of over 8 bits, the stored values that become black and white, such as 0,4095.",
            Group.INPUT, "LOW,HIGH", test_key="window",
        ),
    ]  # fmt: skip
    device: Annotated[str, _DEVICE]


class SegmentOptions(SegmentingOptions, total=False):
    out: Required[Annotated[str | PathLike[str], Option("The folder to write to.", Group.OUTPUT, "DIR", required=True)]]


class ExplainOptions(SegmentingOptions, total=False):
    true_classes: Annotated[Iterable[object] | None, _TRUE_CLASSES]
    backdrop: Annotated[
        str | PathLike[str] | None,
        Option(
            "Photos of the empty place where the model will work. Its accuracy is measured with the subjects on them.",
            Group.INPUT, "PATH", test_key="backdrop",
        ),
    ]  # fmt: skip
    group: Annotated[
        str | None,
        Option(
            "A column of the manifest, such as the site. Accuracy and cues are given for each of its values.",
            Group.INPUT, "COLUMN", test_key="columns.group",
        ),
    ]  # fmt: skip
    unit: Annotated[
        str | None,
        Option(
            "A column of the manifest, such as the patient. Images with one value are treated as one.",
            Group.INPUT, "COLUMN", test_key="columns.unit",
        ),
    ]  # fmt: skip
    edit: Annotated[
        KindLike | Sequence[KindLike],
        Option(
            "How to change a segment, such as blur (default), fill:black, hue:60, grey, noise, inpaint, texture:PATH, "
            "diffusion:PROMPT or python:FILE.py:FUNCTION.",
            Group.TEST, "KIND[:ARG]", (), test_key="edits",
        ),
    ]  # fmt: skip
    expect: Annotated[
        Names | Mapping[str, Sequence[str]],
        Option("A cue that the model is supposed to rely on.", Group.TEST, "LABEL", (), test_key="expect"),
    ]
    search: Annotated[
        Names,
        Option(
            "Also edit several segments at once: all of one label, or a small set that changes the prediction.",
            Group.TEST, default=(), choices=("single", "labels", "sets"), test_key="search",
        ),
    ]  # fmt: skip
    no_controls: Annotated[bool, switch("Skip the controls, and with them the verdicts.", Group.TEST)]
    preprocess: Annotated[
        Literal["raw", "unit", "symmetric", "imagenet"] | None,
        Option(
            "The pixel values that the model takes: 0-255, 0-1, -1 to 1, or 0-1 normalised as for ImageNet.",
            Group.MODEL, choices=("raw", "unit", "symmetric", "imagenet"), test_key="classifier.preprocess",
        ),
    ]  # fmt: skip
    size: Annotated[
        str | int | tuple[int, int] | None,
        Option("The model's input size, such as 224 or 240x320.", Group.MODEL, "HxW", test_key="classifier.resize"),
    ]
    crop: Annotated[
        str | int | tuple[int, int] | None,
        Option(
            "Cut this size out of the centre, after --size has set the shorter side: --size 256 --crop 224.",
            Group.MODEL, "N", test_key="classifier.crop",
        ),
    ]  # fmt: skip
    channels: Annotated[
        Literal["rgb", "bgr", "grey"] | None,
        Option(
            "The colours that the model takes. By default RGB, or grey for an input of one channel.",
            Group.MODEL, choices=("rgb", "bgr", "grey"), test_key="classifier.channels",
        ),
    ]  # fmt: skip
    interpolation: Annotated[
        Literal["antialias", "bilinear", "bicubic", "nearest"] | None,
        Option(
            "How training resized the images. By default as the framework's own loader does.",
            Group.MODEL, choices=("antialias", "bilinear", "bicubic", "nearest"), test_key="classifier.interpolation",
        ),
    ]  # fmt: skip
    classes: Annotated[
        str | PathLike[str] | Sequence[str] | None,
        Option(
            "The class names in id order, a file of them, or `folders` for the sorted folder names.",
            Group.MODEL, "FILE|a,b,c|folders", test_key="classifier.classes",
        ),
    ]  # fmt: skip
    model_env: Annotated[
        Literal["local", "uv", "virtualenv", "conda"],
        Option(
            "Run the model here (local, the default), or in the environment that it was logged with.",
            Group.MODEL, default="local", choices=("local", "uv", "virtualenv", "conda"),
        ),
    ]  # fmt: skip
    endpoint: Annotated[
        str | None,
        Option(
            "Ask this MLflow scoring server, with any token in COF_ENDPOINT_TOKEN. --model then only names the "
            "version to attach to.",
            Group.MODEL, "URL",
        ),
    ]  # fmt: skip
    batch_size: Annotated[
        int | None, Option("Pictures in each call of the model. It changes no result.", Group.SPEED, "N", type=int)
    ]
    engine: Annotated[
        Literal["auto", "onnx", "original"],
        Option(
            "Whether a torch model on the CPU runs on ONNX Runtime: where that pays (default), always, or never.",
            Group.SPEED, default="auto", choices=("auto", "onnx", "original"),
        ),
    ]  # fmt: skip
    spark: Annotated[Any, Option("Share the work out on this Spark cluster.", Group.SPEED, "MASTER")]
    experiment: Annotated[str | None, Option("The MLflow experiment, created if need be.", Group.OUTPUT, "NAME")]
    no_samples: Annotated[bool, switch("Keep pixels and paths out of the reports, for private data.", Group.OUTPUT)]
    no_attach: Annotated[bool, switch("Leave the registry version as it is.", Group.OUTPUT)]
    copy_metrics: Annotated[bool, _COPY_METRICS]


class ScanOptions(ExplainOptions, total=False):
    train: Annotated[
        "DataLike | None",
        Option("The model's training images. Their cues are pasted into the held-out ones too.", Group.INPUT, "PATH"),
    ]
    probe: Annotated[
        str | PathLike[str] | Sequence[str | PathLike[str]],
        Option(
            "A known artefact to draw into the images: all (default), none, a name such as ruler, or a picture to add.",
            Group.TEST, "NAME|FILE", (),
        ),
    ]  # fmt: skip
    vocabulary: Annotated[
        str | PathLike[str] | Sequence[str] | None,
        Option("A file of more phrases to name concepts with, one on each line.", Group.TEST, "FILE"),
    ]


class TableOptions(RunOptions, total=False):
    frequency: Annotated[
        Literal["count", "share", "of_images", "when_present"],
        Option(
            "The frequency to sort by (default when_present).",
            Group.OUTPUT, default="when_present", choices=("count", "share", "of_images", "when_present"),
        ),
    ]  # fmt: skip
    by: Annotated[
        Names,
        Option(
            "Split the rows. `class` is the prediction before the edit.",
            Group.OUTPUT, default=(), choices=("class", "true_class", "position"),
        ),
    ]  # fmt: skip
    class_: Annotated[Names, Option("Count only the images predicted as this class.", Group.ROWS, "CLASS", ())]
    label: Annotated[Names, Option("Count only this cue.", Group.ROWS, "LABEL", ())]
    edit: Annotated[Names, Option("Count only this edit.", Group.ROWS, "EDIT", ())]
    only: Annotated[
        Literal["misclassified", "corrected"] | None,
        Option(
            "Count only wrong predictions, or only the edits that correct one.",
            Group.ROWS, choices=("misclassified", "corrected"),
        ),
    ]  # fmt: skip
    verdict: Annotated[
        Names,
        Option(
            "Keep the rows with this verdict.",
            Group.ROWS, default=(),
            choices=("shortcut", "relied on", "suspected", "expected", "minor", "no evidence", "too few"),
        ),
    ]  # fmt: skip
    position: Annotated[
        Names, Option("Split the rows by position, and keep this one, such as 'top left'.", Group.ROWS, "POSITION", ())
    ]
    min_images: Annotated[int, Option("Drop rows whose edit was made in fewer images.", Group.ROWS, "N", 0, int)]
    min_frequency: Annotated[
        float | None, Option("Drop rows below this count, or this ratio (0-1).", Group.ROWS, "F", type=float)
    ]
    top: Annotated[int | None, Option("Keep the first K rows of each group.", Group.ROWS, "K", type=int)]
    sets: Annotated[bool, switch("Give the table of label sets, from the searches `labels` and `sets`.", Group.OUTPUT)]


class ShowOptions(RunOptions, total=False):
    data: Annotated[Any, Option("The run's data or just this image, if they have moved.", Group.INPUT, "PATH")]
    out: Annotated[
        str | PathLike[str] | None, Option("The picture to write, such as explanation.png.", Group.OUTPUT, "FILE")
    ]


class ReviewOptions(RunOptions, total=False):
    expect: Annotated[
        Names | Mapping[str, Sequence[str]],
        Option("A cue that the model may rely on, beside those that the test expects.", Group.INPUT, "LABEL", ()),
    ]
    allow: Annotated[
        Names | Mapping[str, float],
        Option(
            "Accept the risk of a cue up to this sway (0-1), for later versions too.", Group.INPUT, "LABEL=RATE", ()
        ),
    ]
    reason: Annotated[str | None, Option("Why. --allow needs one, and a pass prints it.", Group.INPUT, "TEXT")]
    undo: Annotated[Names, Option("Withdraw what was expected or allowed of a cue.", Group.INPUT, "LABEL", ())]
    rename: Annotated[
        Names | Mapping[str, str],
        Option("Give a cue a name. Cues with one name are joined.", Group.INPUT, "OLD=NEW", ()),
    ]
    out: Annotated[
        str | PathLike[str] | None, Option("Write the reviewed test here, for the next run.", Group.OUTPUT, "TEST.yaml")
    ]


class SubjectOptions(RunOptions, total=False):
    data: Annotated[
        "DataLike | None", Option("The images to show. By default those of the version's run.", Group.INPUT, "PATH")
    ]
    out: Annotated[
        str | PathLike[str] | None, Option("Also write the subject here, for --subject.", Group.OUTPUT, "FILE")
    ]
    port: Annotated[int, Option("The page's port on 127.0.0.1. By default any free one.", Group.OUTPUT, "N", 0, int)]
    device: Annotated[str, _DEVICE]


class ImagesOptions(RunOptions, total=False):
    train: Annotated[
        "DataLike | None",
        Option("Search all of these training images, in place of the scan's sample of them.", Group.INPUT, "PATH"),
    ]
    label: Annotated[Names, Option("List only the images that have this cue.", Group.ROWS, "LABEL", ())]
    class_: Annotated[
        Names,
        Option("List only the images predicted as this class, or without a model, of it.", Group.ROWS, "CLASS", ()),
    ]
    flipped: Annotated[bool, switch("List only the images whose prediction an edit of the cue changed.", Group.ROWS)]


class AttachOptions(RunOptions, total=False):
    copy_metrics: Annotated[bool, _COPY_METRICS]


class CompareOptions(RunOptions, total=False):
    experiment: Annotated[
        str | None, Option("The MLflow experiment. By default the first candidate's.", Group.OUTPUT, "NAME")
    ]


class GateOptions(RunOptions, total=False):
    no_shortcuts: Annotated[
        bool,
        switch("Pass only if the run tested its cues, and none is a finding or suspected.", Group.CHECKS),
    ]
    max: Annotated[
        Names | Mapping[str, float],
        Option(
            "Pass only if the cue's sway, and the share of its images that it flips, are surely within this (0-1).",
            Group.CHECKS,
            "LABEL=RATE",
            (),
        ),
    ]
    baseline: Annotated[
        "str | Explanation | None",
        Option("Fail if accuracy or an unexpected cue is worse than in this run, beyond noise.", Group.CHECKS, "RUN"),
    ]
    max_drop: Annotated[
        float | None,
        Option("Fail if a condition costs more than this share (0-1) of accuracy.", Group.CHECKS, "RATE", type=float),
    ]
    allow_missing_classes: Annotated[
        bool, switch("It is intended that some of the model's classes have no images.", Group.CHECKS)
    ]
    alias: Annotated[
        str | None,
        Option("Give the version this alias if it passes, and has no open finding.", Group.OUTPUT, "NAME"),
    ]


class BalancingOptions(RunOptions, total=False):
    label: Annotated[
        Names, Option("A cue, or a condition to train for. By default the findings.", Group.INPUT, "LABEL", ())
    ]
    segmenter: Annotated[
        KindLike | Sequence[KindLike],
        Option("Replaces the run's, as when its stored masks do not cover this data.", Group.INPUT, "KIND[:ARG]", ()),
    ]
    true_classes: Annotated[Iterable[object] | None, _TRUE_CLASSES]
    device: Annotated[str, _DEVICE]


class RepairOptions(BalancingOptions, total=False):
    held_out: Annotated[
        "DataLike | None", Option("The run's images, if they have moved or were in memory.", Group.INPUT, "PATH")
    ]
    rounds: Annotated[
        int, Option("Train at most N times, for cues that are left or new (default 3).", Group.TEST, "N", 3, type=int)
    ]
    time_budget: Annotated[
        float | None,
        Option("After the first stage, start none that would end later than this.", Group.TEST, "MINUTES", type=float),
    ]
    max_accuracy_loss: Annotated[
        float | None,
        Option(
            "Register no version that loses more held-out accuracy than this, even if that was owed to the shortcut.",
            Group.TEST,
            "SHARE",
            type=float,
        ),
    ]


class AugmentOptions(BalancingOptions, total=False):
    out: Required[
        Annotated[str | PathLike[str], Option("A new or empty folder to write to.", Group.OUTPUT, "DIR", required=True)]
    ]
