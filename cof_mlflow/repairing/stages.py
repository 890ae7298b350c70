"""Trains more and more of a model, and stops at the first stage that works."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cof_mlflow._util.log import logger
from cof_mlflow._util.progress import progress
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.engine.estimate import duration
from cof_mlflow.repairing.checking import SetAsideCheck
from cof_mlflow.repairing.last_layer import refit
from cof_mlflow.repairing.pictures import Pictures
from cof_mlflow.repairing.trainer import Batch, Link, Trainer

MAX_SWAY = 0.05  # On the images that were set aside.
_NOISE = 0.03  # In accuracy.
# A deeper stage is kept unless it is worse by more than this. The old layers know the set-aside images by heart, which
# flatters the stage that keeps them.
_FLATTERY = 0.15
_EPOCHS, _WARM_UP = 3, 0.2
_MAX_FEATURE_BYTES = 1 << 30


class Stage(NamedTuple):
    name: str
    share: float  # Of the layers, from the end. With 0, the last layer is refitted.
    rate: float  # The highest learning rate.
    least_steps: int = 90
    varies_pictures: bool = False


_LAST_LAYER = Stage("the last layer", 0, 0)
_STAGES = (_LAST_LAYER, Stage("the last block", 0.25, 1e-3), Stage("the whole network", 1, 2e-4))
# Batch normalisation lets all of a network learn quickly. One that has read little but its cue must learn its subject
# from the start, and shifted pictures keep it from learning those by heart.
_STAGES_WITH_BATCH_NORM = (_LAST_LAYER, Stage("the whole network", 1, 1e-3, 150, varies_pictures=True))


class Fitted(NamedTuple):
    """`before` and `after` are what `SetAsideCheck.measure` returns."""

    stage: Stage  # The deepest that the weights have been through.
    before: pd.DataFrame
    after: pd.DataFrame
    weights: list[NDArray[Any]]
    deeper_seconds: float | None  # About how long the next stage would take, if one is left to try.


def fit(
    trainer: Trainer, classifier: Classifier, pictures: Pictures, earlier: Fitted | None, deadline: float
) -> Fitted:
    """Leaves the trainer, which comes with the old model's weights, with those of the best stage.

    After an `earlier` round, training goes on from its weights, and for the same cues deeper. The first stage
    always runs. A later one runs only if it would end before the `deadline`, which is a time of `time.monotonic`.
    """
    width = trainer.outputs(pictures.collate([pictures.prepared(pictures.training[0].item.load())] * 2)).shape[1]
    link = Link(classifier.threshold is not None or width == 1, classifier.output_kind == "probabilities")
    check = SetAsideCheck(pictures, link, classifier.threshold)
    before, best = check.measure(trainer), None
    has_head = _has_plain_head(trainer, check.example, link, 2 * len(pictures.training))
    stages = _STAGES_WITH_BATCH_NORM if trainer.has_batch_norm else _STAGES
    first = stages.index(earlier.stage) + 1 if earlier and earlier.before.index.equals(before.index) else 0
    seconds = _estimate(trainer, pictures, width, stages[max(first, not has_head) :] or stages[-1:])
    is_from_old = earlier is None or (trainer.has_batch_norm and not earlier.stage.share)
    trainer.set_weights(start := earlier.weights if earlier and not is_from_old else trainer.weights())
    for stage in seconds:
        if best and time.monotonic() + seconds[stage] > deadline:
            logger.info(f"The time budget leaves no room to train {stage.name}.")
            break
        _train(trainer, pictures, stage, link, width)
        after = check.measure(trainer)
        sway, accuracy = after["sway"].max(), balanced_accuracy(after)
        logger.info(f"After training {stage.name}, the sway is up to {sway:.0%}, and the accuracy {accuracy:.0%}.")
        if best is None or accuracy - sway >= best[0] - _FLATTERY:
            deepest = max(stage, earlier.stage if earlier else stage, key=stages.index)
            best = accuracy - sway, Fitted(deepest, before, after, trainer.weights(), None)
        # A last layer that could only give up on its features would pass no gradient on to the layers before it.
        # Any other would hold them to the old features, which matters if they have the time to learn new ones.
        has_gained = best[0] > balanced_accuracy(before) - before["sway"].max()
        trainer.set_weights(best[1].weights if has_gained and not trainer.has_batch_norm else start)
        # A model that has only forgotten its cue, and cannot yet see its subject, is not swayed either.
        if after["sure_sway"].max() <= MAX_SWAY and accuracy >= before["unedited"].max() - 2 * _NOISE:
            break
    assert best is not None
    trainer.set_weights(best[1].weights)
    deeper = () if stage == stages[-1] else stages[stages.index(best[1].stage) + 1 :]
    return best[1]._replace(deeper_seconds=seconds[deeper[0]] if deeper else None)


def balanced_accuracy(measured: pd.DataFrame) -> float:
    return float(measured[["with_cue", "without_cue"]].to_numpy().mean())


def _epochs(pictures: Pictures, stage: Stage) -> int:
    steps = stage.least_steps * (pictures.steps_factor if stage.varies_pictures else 1)
    return max(_EPOCHS, -(-steps // pictures.batches_per_epoch)) if stage.share else 1


def _estimate(trainer: Trainer, pictures: Pictures, width: int, stages: tuple[Stage, ...]) -> dict[Stage, float]:
    """Each stage's seconds, from the time of one batch. The backward pass takes about twice the forward pass."""
    started = time.monotonic()
    batches, drawn = next(pictures.epoch(0, width)), time.monotonic()
    for batch in batches:
        trainer.outputs(batch.inputs)
    drawing, forward = drawn - started, time.monotonic() - drawn
    seconds = {
        stage: _epochs(pictures, stage) * pictures.batches_per_epoch * (drawing + forward * (1 + 2 * stage.share))
        for stage in stages
    }
    cheapest, *others = seconds.values()
    more = f" If that is not enough, deeper layers take about {duration(sum(others))} more." if others else ""
    logger.info(f"Training {stages[0].name} takes about {duration(cheapest)}.{more} The test follows.")
    return seconds


def _train(trainer: Trainer, pictures: Pictures, stage: Stage, link: Link, width: int) -> None:
    epochs, first = _epochs(pictures, stage), round(1_000 * stage.share)  # Each stage gets other pictures.
    batches = _batches(pictures, stage, range(first, first + epochs), width)
    if stage.share:
        done = (np.arange(steps := epochs * pictures.batches_per_epoch) + 0.5) / steps
        rates = stage.rate * np.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        trainer.train(batches, rates.tolist(), stage.share, link)
    else:
        parts = [batch._replace(inputs=trainer.features(batch.inputs)) for batch in batches]  # type: ignore[arg-type]
        examples = Batch(*map(np.concatenate, zip(*parts, strict=True)))
        trainer.set_head(refit(examples, link, has_bias=trainer.head().bias is not None))


def _has_plain_head(trainer: Trainer, example: NDArray[Any], link: Link, pictures: int) -> bool:
    """Whether the last linear layer alone gives the model's answer, and its features fit in memory."""
    features = trainer.features(example)
    if features is None or features[0].nbytes * pictures > _MAX_FEATURE_BYTES:
        return False
    weight, bias = trainer.head()
    ours, theirs = link.of_logits(features @ weight + (0 if bias is None else bias)), trainer.outputs(example)
    return ours.shape == theirs.shape and np.allclose(ours, link.of_outputs(theirs), atol=1e-3)


def _batches(pictures: Pictures, stage: Stage, epochs: range, width: int) -> Iterator[Batch]:
    with progress(f"Training {stage.name}", len(epochs) * pictures.batches_per_epoch) as advance:
        for number in epochs:
            for batches in pictures.epoch(number, width, is_varied=stage.varies_pictures):
                yield from batches
                advance()
