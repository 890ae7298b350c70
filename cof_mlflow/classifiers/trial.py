"""Tries a model on a few pictures before any long work: how it is fed, and whether its answers can be trusted."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.onnx_sessions import convert_module
from cof_mlflow.classifiers.decoder import Decoder
from cof_mlflow.classifiers.engine import OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.outputs import CallFailed, ModelOutput
from cof_mlflow.classifiers.preprocessors import choose_preprocessor
from cof_mlflow.classifiers.runner import Prepared, Runner
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.imaging.region import RGBImage

_MAX_ENGINE_ERROR = 5e-5  # The most by which ONNX Runtime's probabilities may differ from the original model's.


class Trial(NamedTuple):
    """A way to feed the model that works, with the trial pictures and the model's answer to them."""

    runner: Runner
    pictures: list[Prepared]
    output: ModelOutput


def try_model(model: LoadedModel, settings: ClassifierSettings, examples: Sequence[RGBImage], batch_size: int) -> Trial:
    """A text column in a signature may mean paths or base64, and only calling the model tells which."""
    if settings.input and model.flavour != "pyfunc":
        raise CofError(f"`input` is for pyfunc models, and this one is {model.flavour}. Remove it.")
    failures, pictures = [], _trial_pictures(examples)
    for form in [settings.input] if settings.input else model.input_forms:
        runner = Runner(model, choose_preprocessor(model, settings, form), settings, batch_size)
        try:
            return _run(runner, [runner.preprocessor.preparer(picture)(None) for picture in pictures])
        except CallFailed as error:
            failures.append(error)
    raise failures[0]


def _trial_pictures(examples: Sequence[RGBImage]) -> list[RGBImage]:
    """The examples at one size, then a black and a white picture, the extremes that edits can produce."""
    first = examples[0]
    real = [first] + [cv2.resize(example, first.shape[1::-1], interpolation=cv2.INTER_AREA) for example in examples[1:]]
    return [*real, np.zeros_like(first), np.full_like(first, 255)]


def _run(runner: Runner, pictures: list[Prepared]) -> Trial:
    """Leaves out the pictures that the model fails on, as long as it takes one of the real ones."""
    try:
        return Trial(runner, pictures, runner.run(pictures))
    except CallFailed:
        usable = [_takes(runner, picture) for picture in pictures]
        if not any(usable[: max(1, len(pictures) - 2)]):
            raise
    if not all(usable):
        return _run(runner, list(compress(pictures, usable)))
    runner.fixed_batch = runner.fixed_batch or 1  # A model that takes one image at a time seldom says so.
    return Trial(runner, pictures, runner.run(pictures))


def _takes(runner: Runner, picture: Prepared) -> bool:
    try:
        runner.run([picture])
    except CallFailed:
        return False
    return True


def check_stability(trial: Trial, decode: Decoder) -> None:
    runner, first = trial.runner, decode(trial.output)
    if predictions_differ(first, decode(runner.run(trial.pictures))):
        raise CofError(
            "The model gives different answers to the same images on two calls, so noise would count as flips. "
            "It was probably saved in train mode, with dropout on. Call model.eval() and log it again."
        )
    if (runner.fixed_batch or runner.batch_size) > 1 and predictions_differ(
        first, [decode(runner.run([picture] * 2))[0] for picture in trial.pictures]
    ):
        raise CofError(
            "The model's answer for an image depends on the rest of the batch, so a neighbour could cause a flip. "
            "Look for batch norm in train mode or without running statistics, or a softmax over the batch axis."
        )


def converted(trial: Trial, decode: Decoder, model_key: object) -> OnnxEngine:
    """The model's copy for ONNX Runtime. Raises `CofError` unless that gives the same answers."""
    runner, model, expected = trial.runner, trial.runner.model, trial.output.scores
    if model.module is None or model.device != "cpu" or expected is None or trial.output.labels is not None:
        raise CofError("only a torch or transformers model on the CPU that gives scores alone converts")
    example, answers = runner.preprocessor.collate(trial.pictures[:1] * (runner.fixed_batch or 1)), decode(trial.output)
    # The cache key uses the last two pictures, all black and all white, which are the same for any data.
    graph = convert_module(model.module, example, (model_key, answers_digest(answers[-2:])), "the model")
    engine = OnnxEngine(graph, trial.pictures[0].shape)
    try:
        output = runner.run(trial.pictures, engine)
        # The raw scores are compared too, because probabilities near 0 and 1 would hide an error in the logits.
        scores = np.asarray(output.scores)
        same = scores.shape == expected.shape and np.abs(scores - expected).max() <= 1e-4 * np.abs(expected).max()
    except (CofError, ValueError):
        same = False
    if not same or predictions_differ(answers, decode(output), _MAX_ENGINE_ERROR):
        raise CofError("its converted copy gives other answers")
    return engine


def predictions_differ(these: Sequence[Prediction], those: Sequence[Prediction], tolerance: float = 1e-3) -> bool:
    """Whether any pair differs by more than `tolerance` in a probability, or in its class if there are no scores.

    The rounding differences between batch sizes or machines are far below the default tolerance.
    """
    return any(
        one.name != other.name
        if one.scores is None or other.scores is None
        else bool(np.abs(one.scores - other.scores).max() > tolerance)
        for one, other in zip(these, those, strict=True)
    )


def answers_digest(predictions: list[Prediction]) -> str:
    """It reveals a change in a model that its files do not show, such as one in code that it imports."""
    return digest([(one.name, 0 if one.scores is None else round(float(one.scores.max()), 3)) for one in predictions])
