"""The classifier that the search calls, and the checks that it must pass first."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import compress
from threading import Lock
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.devices import is_out_of_memory
from cof_mlflow._util.errors import BatchTooLarge, CofError, describe, format_names
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.log import logger
from cof_mlflow._util.onnx_sessions import convert_module
from cof_mlflow.classifiers.classes import choose_names
from cof_mlflow.classifiers.engine import Conversion, OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel, missing_dependency, ways_to_feed
from cof_mlflow.classifiers.outputs import (
    CallFailed,
    ModelOutput,
    choose_output,
    infer_output_kind,
    parse_output,
    probabilities,
    refuse_independent_scores,
)
from cof_mlflow.classifiers.preprocessors import choose_preprocessor
from cof_mlflow.classifiers.resize_and_crop import Preparer
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.core.prediction import MODEL_FAILED, Prediction, name_of_classes
from cof_mlflow.imaging.region import RGBImage

# A prediction is a near tie if its two highest probabilities are within this margin.
# The engine's is not narrowed to the error on the trial images, because a model can lose far more digits on others.
_TIE_MARGIN, _ENGINE_TIE_MARGIN = 1e-4, 1e-3
_MAX_ENGINE_ERROR = 5e-5  # The most by which ONNX Runtime's probabilities may differ from the original model's.
_MAX_MULTILABEL_CLASSES = 200  # The analysis goes through the results once for each.


class Classifier:
    """A loaded model together with its preprocessing, batching and class names.

    The constructor calls the model on a few probe pictures made from `examples`, and refuses a model whose outputs
    cannot be trusted. With `engine`, a converted copy that has passed those checks on the same examples, it calls
    only the copy.
    """

    def __init__(
        self,
        model: LoadedModel,
        settings: ClassifierSettings,
        examples: Sequence[RGBImage],
        folders: list[str],
        batch_size: int | None = None,
        engine: OnnxEngine | None = None,
    ) -> None:
        self._model, self._model_in_use = model, Lock()
        self._batch_size = batch_size or model.batch_size
        self._engine: OnnxEngine | None = None
        self._requested_batch_size = batch_size
        if engine:
            self._use(engine)
        self.sees_grain = (settings.interpolation or model.interpolation) in ("bilinear", "nearest")
        self.checks_class_order = settings.check_class_order is not False
        self._head, self.threshold = settings.output, _threshold(settings, model)  # It is None unless multi-label.
        self._output_kind = model.outputs if settings.outputs in (None, "multilabel") else settings.outputs
        self._must_add_up = False  # It is set after the stability check, whose message says more about a random model.

        probes, output = self._find_preprocessor(settings, _probe_pictures(examples))
        self._output_kind = self._output_kind or infer_output_kind(output)
        self.names = choose_names(settings, model.classes or output.names, folders)
        columns = None if output.scores is None else max(2, output.scores.shape[1])
        width = columns or len(model.classes or ())
        if self.threshold is not None:
            width = _multilabel_width(output, self.names)
            self.names = self.names or [str(index) for index in range(width)]
        if self.names and width and len(self.names) != width:
            raise CofError(
                f"The model has {width} classes, but there are {len(self.names)} names: {format_names(self.names)}."
            )
        self._ids = {name: index for index, name in enumerate(self.names or ())}
        self.gives_names = output.labels is not None and output.labels.dtype.kind in "US"
        self.class_count = width or len(self.names or ())  # It is 0 if the number is unknown.
        self._probes, self._probe_scores = probes, output.scores if output.labels is None else None
        self.probe_answers = first = self._predictions(output)
        if engine is None:
            self._check_stability(probes, first)
        elif not _scores_agree(output.scores, np.array(engine.conversion.trial_scores)):
            raise CofError("The converted copy in the cache gives other answers on this machine.")
        self._must_add_up = settings.outputs is None and self.threshold is None
        self._predictions(output)
        # This hash reveals a change in the model that its files do not show, such as one in code that it imports.
        self.answers_digest = _predictions_digest(first)

    @property
    def batch_size(self) -> int:
        return self._batch_size if self._engine else self._fixed_batch or self._batch_size

    @property
    def engine(self) -> str:
        runs = f"{'onnxruntime' if self._engine else self._model.flavour} on {self._model.device}"
        return f"{runs}, in {self._model.place}" if self._model.place else runs

    @property
    def is_converted(self) -> bool:
        return self._engine is not None

    @property
    def overlaps(self) -> bool:
        """Whether calling the model from a separate thread saves time.

        It does not for a framework on a CPU, which already uses every core.
        """
        return self._engine is not None or (self._model.module is not None and self._model.device != "cpu")

    def needs_original(self, prepared: Sequence[NDArray[Any]]) -> bool:
        """Whether the model is converted, and its copy cannot take all of these pictures."""
        engine = self._engine
        return engine is not None and any(picture.shape != engine.conversion.picture_shape for picture in prepared)

    def convert(self, model_key: object) -> Conversion:
        """Switch to ONNX Runtime. Raises `CofError`, and changes nothing, unless that gives the same predictions."""
        expected = self._probe_scores
        if self._model.module is None or self._model.device != "cpu" or expected is None:
            raise CofError("only a torch or transformers model on the CPU that gives scores alone converts")
        example = self._preprocessor.collate(self._probes[:1] * (self._fixed_batch or 1))
        # The cache key uses the last two probes, all black and all white, which are the same for any data.
        identity = model_key, _predictions_digest(self.probe_answers[-2:])
        key, graph = convert_module(self._model.module, example, identity, "the model")
        engine = OnnxEngine(graph, Conversion(key, self._probes[0].shape, expected.tolist()))
        try:
            output = self._run_batches(self._probes, engine)
            # The raw scores are compared too, because probabilities near 0 and 1 would hide an error in the logits.
            same = _scores_agree(output.scores, expected)
        except (CofError, ValueError):
            same = False
        if not same or predictions_differ(self.probe_answers, self._predictions(output), _MAX_ENGINE_ERROR):
            raise CofError("its converted copy gives other answers")
        self._use(engine)
        return engine.conversion

    def _use(self, engine: OnnxEngine) -> None:
        self._engine = engine
        self._batch_size = self._requested_batch_size or max(self._batch_size, 12 * engine.threads)

    @property
    def recipe(self) -> str:
        """One line that tells users how the model's input is prepared and how its output is read."""
        classes = f"classes {format_names(map(_first_synonym, self.names), 4)}" if self.names else "no class names"
        gives = f"{self._output_kind}" + (f" of output {self._head}" if self._head else "")
        gives += f", multi-label from {self.threshold:g}" if self.threshold else ""
        return f"{self._model.flavour}; {self._preprocessor}; gives {gives}; {classes}"

    @property
    def model(self) -> LoadedModel:
        return self._model

    @property
    def output_kind(self) -> str | None:
        """`logits`, `probabilities` or `labels`."""
        return self._output_kind

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        """Prepared pictures of one shape, as a batch that the model takes."""
        return self._preprocessor.collate(prepared)

    def preparer(self, image: RGBImage) -> Preparer:
        return self._preprocessor.preparer(image)

    def predict(self, prepared: Sequence[NDArray[Any]]) -> list[Prediction]:
        """Classify prepared pictures, in batches of one shape. Each prediction must then go through `settled`."""
        by_shape = defaultdict(list)
        for index, picture in enumerate(prepared):
            by_shape[picture.shape].append(index)
        predictions: dict[int, Prediction] = {}
        for indices in by_shape.values():
            answers = self._predict_alike([prepared[index] for index in indices], self._engine)
            predictions.update(zip(indices, answers, strict=True))
        return [predictions[index] for index in range(len(prepared))]

    def settled(self, prediction: Prediction, picture: NDArray[Any]) -> Prediction:
        """Classifies a near tie again, alone and with the original model. Other predictions are returned unchanged.

        Otherwise the rounding errors of a batch or of ONNX Runtime could decide a flip.
        """
        tie = _ENGINE_TIE_MARGIN if self._engine else _TIE_MARGIN
        was_alone = self.batch_size == 1 and self._engine is None
        if (scores := prediction.scores) is None or was_alone:
            return prediction
        gap = np.abs(scores - self.threshold).min() if self.threshold else np.ptp(np.partition(scores, -2)[-2:])
        return prediction if gap > tie else self._predict_alike([picture], None)[0]

    def _predict_alike(self, prepared: list[NDArray[Any]], engine: OnnxEngine | None) -> list[Prediction]:
        """If the model fails on these pictures of one shape, they are halved until the culprits stand alone."""
        try:
            return self._predictions(self._run_batches(prepared, engine))
        except CallFailed as error:
            if len(prepared) == 1:
                return [Prediction(None, "", None, error=f"{MODEL_FAILED}: {error.reason}")]
        half = len(prepared) // 2
        return self._predict_alike(prepared[:half], engine) + self._predict_alike(prepared[half:], engine)

    def _run_batches(self, prepared: list[NDArray[Any]], engine: OnnxEngine | None = None) -> ModelOutput:
        """Runs the model in batches. If it runs out of memory, the batch size is halved for the rest of the run."""
        # The converted model accepts only the shape that it was exported with.
        if engine and prepared[0].shape != engine.conversion.picture_shape:
            engine = None
        outputs, done = [], 0
        while done < len(prepared):
            batch = prepared[done : done + (self._batch_size if engine else self._fixed_batch or self._batch_size)]
            try:
                outputs.append(self._run_batch(batch, engine))
                done += len(batch)
            except BatchTooLarge as error:
                if len(batch) == 1 or self._fixed_batch:
                    raise
                self._batch_size = len(batch) // 2
                logger.warning(
                    f"{str(error).partition('. ')[0].rstrip('.')}. The batch size is now {self._batch_size}."
                )
        scores, labels, names = zip(*outputs, strict=True)
        return ModelOutput(_concatenate(scores, len(prepared)), _concatenate(labels, len(prepared)), names[0])

    def _run_batch(self, batch: list[NDArray[Any]], engine: OnnxEngine | None) -> ModelOutput:
        count = len(batch)
        batch = batch + batch[-1:] * (-len(batch) % (self._fixed_batch or 1))
        try:
            with nullcontext() if engine else self._model_in_use:  # A model need not be safe to call from two threads.
                raw = (engine or self._model.forward)(self._preprocessor.collate(batch))
        except CofError:  # The model could not be asked at all, which says nothing about its input.
            raise
        except ImportError as error:
            raise missing_dependency(error, self._model.requirements) from error
        except Exception as error:
            if is_out_of_memory(error):
                raise BatchTooLarge(
                    f"The model ran out of memory on {self._model.device} with a batch of {len(batch)}. "
                    "Free some, or choose another --device or a smaller --size."
                ) from None
            raise CallFailed(
                f"The model failed on its input ({self._preprocessor}): {describe(error)}. {ways_to_feed(self._model)}",
                describe(error),
            ) from error
        if self._head is not None and engine is None:
            raw = choose_output(raw, self._head)
        scores, labels, names = parse_output(raw, len(batch), self._output_kind)
        return ModelOutput(_concatenate([scores], count), _concatenate([labels], count), names)

    def _find_preprocessor(
        self, settings: ClassifierSettings, pictures: list[RGBImage]
    ) -> tuple[list[NDArray[Any]], ModelOutput]:
        """Sets the preprocessor by trying each input form, and returns the prepared probes and the model's output.

        A text column in a signature may mean paths or base64, and only calling the model tells which.
        """
        if settings.input and self._model.flavour != "pyfunc":
            raise CofError(f"`input` is for pyfunc models, and this one is {self._model.flavour}. Remove it.")
        failures = []
        for form in [settings.input] if settings.input else self._model.input_forms:
            self._preprocessor = choose_preprocessor(self._model, settings, form)
            self._fixed_batch = self._model.fixed_batch
            probes = [self.preparer(picture)(None) for picture in pictures]
            try:
                return self._run_probes(probes)
            except CallFailed as error:
                failures.append(error)
        raise failures[0]

    def _run_probes(self, probes: list[NDArray[Any]]) -> tuple[list[NDArray[Any]], ModelOutput]:
        """Leaves out the probes that the model fails on, as long as it takes one of the real pictures."""
        try:
            return probes, self._run_batches(probes, self._engine)
        except CallFailed:
            usable = [self._takes(probe) for probe in probes]
            if not any(usable[: max(1, len(probes) - 2)]):
                raise
        if not all(usable):
            return self._run_probes(list(compress(probes, usable)))
        self._fixed_batch = self._fixed_batch or 1  # A model that takes one image at a time seldom says so.
        return probes, self._run_batches(probes)

    def _takes(self, picture: NDArray[Any]) -> bool:
        try:
            self._run_batches([picture])
        except CallFailed:
            return False
        return True

    def _predictions(self, output: ModelOutput) -> list[Prediction]:
        assert self._output_kind is not None
        if output.scores is None:
            assert output.labels is not None
            return [self._to_prediction(label, None) for label in output.labels.tolist()]
        scores = probabilities(output.scores, self._output_kind, independent=self.threshold is not None)
        if self.threshold is not None:
            given = (tuple(compress(self.names or (), row >= self.threshold)) for row in scores)
            return [Prediction(None, name_of_classes(one), row, one) for one, row in zip(given, scores, strict=True)]
        if output.labels is None and self._must_add_up:
            refuse_independent_scores(scores)
        labels = scores.argmax(axis=1) if output.labels is None else output.labels
        return [self._to_prediction(label, row) for label, row in zip(labels.tolist(), scores, strict=True)]

    def _to_prediction(self, label: Any, scores: NDArray[np.float64] | None) -> Prediction:
        if not self.names:
            if isinstance(label, int):
                return Prediction(label, str(label), scores)
            return Prediction(None, str(label), None)
        class_id = label if isinstance(label, int) else self._ids.get(str(label), -1)
        if not 0 <= class_id < len(self.names):
            raise CofError(
                f"The model gave the class {label!r}, which is not among its names: {format_names(self.names)}."
            )
        return Prediction(class_id, self.names[class_id], scores)

    def _check_stability(self, probes: list[NDArray[Any]], first: list[Prediction]) -> None:
        if predictions_differ(first, self._predictions(self._run_batches(probes))):
            raise CofError(
                "The model gives different answers to the same images on two calls, so noise would count as flips. "
                "It was probably saved in train mode, with dropout on. Call model.eval() and log it again."
            )
        if self.batch_size > 1 and predictions_differ(
            first, [self._predictions(self._run_batches([probe] * 2))[0] for probe in probes]
        ):
            raise CofError(
                "The model's answer for an image depends on the rest of the batch, so a neighbour could cause a flip. "
                "Look for batch norm in train mode or without running statistics, or a softmax over the batch axis."
            )


def _threshold(settings: ClassifierSettings, model: LoadedModel) -> float | None:
    if settings.outputs == "multilabel" or (model.multi_label and settings.outputs is None):
        return settings.threshold or 0.5
    if settings.threshold is not None:
        raise CofError("`threshold` is for a multi-label model. Add `outputs: multilabel`, or remove it.")
    return None


def _multilabel_width(output: ModelOutput, names: list[str] | None) -> int:
    if output.scores is None:
        raise CofError("`outputs: multilabel` needs a score for each class, and the model gives one label.")
    if (width := output.scores.shape[1]) > _MAX_MULTILABEL_CLASSES:
        raise CofError(f"The model has {width} classes, and the limit for multi-label is {_MAX_MULTILABEL_CLASSES}.")
    if names and len(set(names)) < len(names):
        raise CofError(f"Each class of a multi-label model needs its own name: {format_names(names)}.")
    return width


def _probe_pictures(examples: Sequence[RGBImage]) -> list[RGBImage]:
    """The pictures that a model is tried on before any long work.

    They are the examples at one size, then a black and a white picture, the extremes that edits can produce.
    """
    first = examples[0]
    size = first.shape[1::-1]
    real = [first] + [cv2.resize(example, size, interpolation=cv2.INTER_AREA) for example in examples[1:]]
    return [*real, np.zeros_like(first), np.full_like(first, 255)]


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


def _scores_agree(scores: NDArray[Any] | None, expected: NDArray[Any]) -> bool:
    """Whether the raw scores are the expected ones, but for rounding."""
    if scores is None or scores.shape != expected.shape:
        return False
    return bool(np.abs(scores - expected).max() <= 1e-4 * np.abs(expected).max())


def _predictions_digest(predictions: list[Prediction]) -> str:
    return digest([(one.name, 0 if one.scores is None else round(float(one.scores.max()), 3)) for one in predictions])


def _concatenate(parts: Sequence[Any], count: int) -> NDArray[Any] | None:
    return None if parts[0] is None else np.concatenate(parts)[:count]


def _first_synonym(name: str) -> str:
    """The first of ImageNet's comma-separated synonyms."""
    return name.partition(",")[0]
