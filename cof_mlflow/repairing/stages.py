"""Trains more and more of a model, and stops as soon as no cue sways it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.repairing.checking import SetAsideCheck
from cof_mlflow.repairing.last_layer import refit
from cof_mlflow.repairing.pictures import Pictures
from cof_mlflow.repairing.trainer import Batch, Link, Trainer

# On the images that were set aside. The last layer alone must also leave the scores still: it keeps the features with
# which the old model has learned those images by heart, so their predictions flatter it.
MAX_SWAY, _MAX_SCORE_SHIFT = 0.05, 0.05
_NOISE = 0.03  # In accuracy. A deeper stage is kept unless it is worse by more.
_LAST_LAYER = "the last layer"
_LEAST_STEPS, _EPOCHS, _WARM_UP = 90, 3, 0.2
_MAX_FEATURE_BYTES = 1 << 30


class _Stage(NamedTuple):
    name: str
    share: float  # Of the layers, from the end.
    rate: float  # The highest learning rate.


_DEEPER_STAGES = (_Stage("the last block", 0.25, 1e-3), _Stage("the whole network", 1, 2e-4))
_STAGE_NAMES = [_LAST_LAYER, *(stage.name for stage in _DEEPER_STAGES)]


class Fitted(NamedTuple):
    """`before` and `after` are what `SetAsideCheck.measure` returns."""

    trained: str  # As in "the last layer".
    before: pd.DataFrame
    after: pd.DataFrame
    weights: list[NDArray[Any]]


def fit(trainer: Trainer, classifier: Classifier, pictures: Pictures, earlier: Fitted | None) -> Fitted:
    """Leaves the trainer with the weights of the best stage, which is the last unless training went astray.

    The trainer comes with the old model's weights. Training goes on from those of an `earlier` round, if there is one.
    """
    gives_probabilities = classifier.output_kind == "probabilities"
    width = trainer.outputs(pictures.collate([pictures.prepared(pictures.training[0].item.load())] * 2)).shape[1]
    link = Link(classifier.threshold is not None or width == 1, gives_probabilities)
    check = SetAsideCheck(pictures, link, classifier.threshold)
    before, best = check.measure(trainer), None
    trainer.set_weights(start := earlier.weights if earlier else trainer.weights())
    for name in _train_in_stages(trainer, pictures, link, width, check.example):
        after = check.measure(trainer)
        sway, accuracy = after["sway"].max(), balanced_accuracy(after)
        logger.info(f"After training {name}, the cues sway up to {sway:.0%}, and the accuracy is {accuracy:.0%}.")
        if best is None or accuracy - sway >= best[0] - _NOISE:
            deepest = max(name, earlier.trained if earlier else name, key=_STAGE_NAMES.index)
            best = accuracy - sway, Fitted(deepest, before, after, trainer.weights())
        # A last layer that could only give up on its features would pass no gradient on to the layers before it.
        trainer.set_weights(best[1].weights if best[0] > balanced_accuracy(before) - before["sway"].max() else start)
        # A model that has only forgotten its cue, and cannot yet see its subject, is not swayed either.
        is_accurate = accuracy >= balanced_accuracy(before) - _NOISE
        is_still = name != _LAST_LAYER or after["score_shift"].max() <= _MAX_SCORE_SHIFT
        if is_accurate and is_still and after["sure_sway"].max() <= MAX_SWAY:
            break
    assert best is not None
    trainer.set_weights(best[1].weights)
    return best[1]


def balanced_accuracy(measured: pd.DataFrame) -> float:
    return float(measured[["with_cue", "without_cue"]].to_numpy().mean())


def _train_in_stages(
    trainer: Trainer, pictures: Pictures, link: Link, width: int, example: NDArray[Any]
) -> Iterator[str]:
    """Yields each stage's name once it is done."""
    if _has_plain_head(trainer, example, link, 2 * len(pictures.training)):
        parts = [
            batch._replace(inputs=trainer.features(batch.inputs))  # type: ignore[arg-type]
            for batch in _batches(pictures, "Refitting the last layer", range(1), width)
        ]
        examples = Batch(*map(np.concatenate, zip(*parts, strict=True)))
        trainer.set_head(refit(examples, link, has_bias=trainer.head().bias is not None))
        yield _LAST_LAYER
    epochs = max(_EPOCHS, -(-_LEAST_STEPS // pictures.batches_per_epoch))
    for number, stage in enumerate(_DEEPER_STAGES):
        numbers = range(1 + number * epochs, 1 + (number + 1) * epochs)
        done = (np.arange(steps := epochs * pictures.batches_per_epoch) + 0.5) / steps
        rates = stage.rate * np.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        trainer.train(_batches(pictures, f"Training {stage.name}", numbers, width), rates.tolist(), stage.share, link)
        yield stage.name


def _has_plain_head(trainer: Trainer, example: NDArray[Any], link: Link, pictures: int) -> bool:
    """Whether the last linear layer alone gives the model's answer, and its features fit in memory."""
    features = trainer.features(example)
    if features is None or features[0].nbytes * pictures > _MAX_FEATURE_BYTES:
        return False
    weight, bias = trainer.head()
    ours, theirs = link.of_logits(features @ weight + (0 if bias is None else bias)), trainer.outputs(example)
    return ours.shape == theirs.shape and np.allclose(ours, link.of_outputs(theirs), atol=1e-3)


def _batches(pictures: Pictures, activity: str, epochs: range, width: int) -> Iterator[Batch]:
    with progress(activity, len(epochs) * pictures.batches_per_epoch) as advance:
        for number in epochs:
            for batches in pictures.epoch(number, width):
                yield from batches
                advance()
