"""The commands' flags. Each is named as the API's keyword, and is passed on only if it was given."""

import argparse
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NoReturn

from cof_mlflow.core.errors import CofError

_RUN = "a run id, or a models:/… URI for the run attached to that version"
_NAME = "the test's name, where several are attached"
_DEVICE = "auto (default), cpu, cuda, cuda:N or mps"
_COPY_METRICS = "also log the headline metrics to the version's training run"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a similar flag.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self.add_argument("--traceback", action="store_true", help="show where an error came from")

    def error(self, message: str) -> NoReturn:
        raise CofError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cof", description="Expose an image classifier's shortcuts, and log them to MLflow.")
    parser.add_argument("--version", action="version", version=f"cof-mlflow {_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_flags in (
        ("explain", "edit each segment of each image, and log which edits change the prediction", _explain),
        ("table", "print a run's CoF table", _table),
        ("show", "redraw one image's counterfactuals", _show),
        ("attach", "put a run's table on its model version", _attach),
        ("compare", "compare runs with a baseline, image by image", _compare),
        ("gate", "check a run, tag its version, and exit with 1 if it fails", _gate),
        ("augment", "write training data in which a run's shortcuts no longer tell the class", _augment),
        ("segment", "write the segments as a COCO file and a contact sheet, to check or correct", _segment),
        ("demo", "train two digit classifiers, and find the shortcut in one", lambda _: None),
    ):
        add_flags(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    return parser


def _version() -> str:
    try:
        return version("cof-mlflow")
    except PackageNotFoundError:
        return "(checkout)"


def _explain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        required=True,
        action="append",
        metavar="URI",
        help="models:/NAME/3, models:/NAME@ALIAS, models:/m-ID or runs:/…; repeat it to compare several",
    )
    _segments_of_data(parser)
    add(
        "--edit",
        action="append",
        metavar="KIND[:ARG]",
        help="blur (default), fill:black, hue:60, grey, noise, inpaint, "
        "texture:PATH, diffusion[:PROMPT] or python:FILE.py:FUNCTION",
    )
    add("--expect", action="append", metavar="LABEL", help="a label that the model is supposed to rely on")
    add("--search", action="append", choices=("single", "labels", "sets"), help="also edit several segments at once")
    add("--preprocess", choices=("raw", "unit", "imagenet"), help="pixel values: 0-255, 0-1, or normalised")
    add("--size", metavar="HxW", help="the model's input size")
    add("--classes", metavar="FILE|a,b,c|folders", help="the class names, in id order")
    add("--batch-size", type=int, metavar="N", help="pictures in each call of the model; it changes no result")
    add("--engine", choices=("auto", "onnx", "original"), help="whether a torch model runs on ONNX Runtime")
    add("--spark", metavar="MASTER", help="share the work out on this Spark cluster")
    add("--experiment", metavar="NAME", help="the MLflow experiment to log to")
    add("--no-controls", action="store_true", help="skip the transplants and moved masks, and so the verdicts")
    add("--no-samples", action="store_true", help="keep all pixels out of the artifacts, for private data")
    add("--copy-metrics", action="store_true", help=_COPY_METRICS)
    add("--no-attach", action="store_true", help="leave the registry version as it is")
    add("--json", action="store_true", help="print run_id, model_uri and metrics as a line of JSON for each model")


def _segments_of_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        required=True,
        metavar="PATH",
        help="a folder of images, a CSV or Parquet manifest, one image, or an artifact URI",
    )
    add("--test", metavar="FILE", help="a test file; a flag replaces the file's whole list")
    kinds = "prompt[:rock,water] (default), panoptic[:MODEL], masks:PATH, background, grid:3 or python:FILE.py:FUNCTION"
    add("--segmenter", action="append", metavar="KIND[:ARG]", help=kinds)
    add("--limit", type=int, metavar="N", help="take a seeded sample, drawn across the classes")
    add("--seed", type=int, metavar="N", help="seeds the sample and random edits (default 0)")
    add("--device", help=_DEVICE)


def _segment(parser: argparse.ArgumentParser) -> None:
    _segments_of_data(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="gets annotations.json and contact_sheet.png")


def _run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN)
    parser.add_argument("--name", help=_NAME)


def _show(parser: argparse.ArgumentParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("image_id", metavar="IMAGE_ID", help="as in the report: the image's path from the data root")
    add("--data", metavar="PATH", help="the run's data or just this image, if they have moved")
    add("--out", required=True, metavar="FILE", help="the picture to write, such as explanation.png")


def _attach(parser: argparse.ArgumentParser) -> None:
    _run(parser)
    parser.add_argument("--copy-metrics", action="store_true", help=_COPY_METRICS)


def _augment(parser: argparse.ArgumentParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--data", required=True, metavar="PATH", help="the training images, in class subfolders or a manifest")
    add("--out", required=True, metavar="DIR", help="a new folder; it gets class subfolders and manifest.csv")
    add("--label", action="append", metavar="L", help="a cue to balance; by default the run's shortcuts")
    add("--segmenter", action="append", metavar="KIND[:ARG]", help="in place of the run's, as for this data's masks")
    add("--device", help=_DEVICE)


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("baseline", metavar="BASELINE", help=_RUN)
    add("candidate", metavar="CANDIDATE", nargs="+", help="likewise")
    add("--name", help=_NAME)
    add("--experiment", metavar="NAME", help="the MLflow experiment to log to; by default the first candidate's")
    add("--json", action="store_true", help="print a list with a row for each candidate and label")


def _gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("candidate", metavar="CANDIDATE", help=_RUN)
    add("--no-shortcuts", action="store_true", help="fail on any `shortcut` verdict")
    add("--max", action="append", metavar="LABEL=RATE", help="fail if the label's when_present exceeds the rate (0-1)")
    add("--baseline", metavar="RUN", help="fail if accuracy or an unexpected label is worse beyond noise")
    add("--alias", metavar="NAME", help="give the version this alias if it passes")
    add("--name", help=_NAME)


def _table(parser: argparse.ArgumentParser) -> None:
    _run(parser)
    add = parser.add_argument
    add("--frequency", choices=("count", "share", "of_images", "when_present"), help="default: when_present")
    add("--by", action="append", choices=("class", "true_class", "position"), help="split the rows")
    add("--class", action="append", dest="class_", metavar="C", help="only images predicted as this class")
    add("--label", action="append", metavar="L", help="only this label")
    add("--edit", action="append", metavar="E", help="only this edit")
    add("--only", choices=("misclassified", "corrected"), help="only wrong predictions, or only flips that correct one")
    add("--min-images", type=int, metavar="N", help="drop rows whose edit was made in fewer images")
    add("--min-frequency", type=float, metavar="F", help="drop rows below this count or ratio (0-1)")
    add("--top", type=int, metavar="K", help="keep the first K rows of each group")
    add("--sets", action="store_true", help="the table of label sets, from --search labels or sets")
    add("--format", choices=("text", "markdown", "csv", "json"), help="default: text")
