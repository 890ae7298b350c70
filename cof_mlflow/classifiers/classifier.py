"""The classifier that the search calls: a model with its preprocessing, its batching and its class names."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cof_mlflow._util.errors import format_names
from cof_mlflow.classifiers.decoder import Decoder
from cof_mlflow.classifiers.engine import OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.outputs import CallFailed, infer_output_kind
from cof_mlflow.classifiers.runner import Prepared
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.classifiers.trial import answers_digest, check_stability, converted, try_model
from cof_mlflow.core.prediction import MODEL_FAILED, Prediction
from cof_mlflow.imaging.region import RGBImage

# A prediction is a near tie if its two highest probabilities are within this margin.
# The engine's is not narrowed to the error on the trial images, because a model can lose far more digits on others.
_TIE_MARGIN, _ENGINE_TIE_MARGIN = 1e-4, 1e-3


class Classifier:
    """The constructor tries the model on `examples`, and refuses one whose answers cannot be trusted."""

    def __init__(
        self,
        model: LoadedModel,
        settings: ClassifierSettings,
        examples: Sequence[RGBImage],
        folders: list[str],
        batch_size: int | None = None,
    ) -> None:
        self.model, self.settings, self._requested_batch_size = model, settings, batch_size
        self._trial = trial = try_model(model, settings, examples, batch_size or model.batch_size)
        self._runner = runner = trial.runner
        self._engine: OnnxEngine | None = None
        self.output_kind = runner.output_kind = runner.output_kind or infer_output_kind(trial.output)
        self._decode = decoder = Decoder(model, settings, self.output_kind, trial.output, folders)
        check_stability(trial, decoder)
        decoder.must_add_up = settings.outputs is None and decoder.threshold is None
        self.trial_answers = decoder(trial.output)
        self.answers_digest = answers_digest(self.trial_answers)
        self.names, self.class_count = decoder.names, decoder.class_count
        self.threshold, self.gives_names = decoder.threshold, decoder.gives_names
        self.has_own_names = bool(model.classes or trial.output.names or decoder.gives_names)
        self.preprocessor, self.input_values = runner.preprocessor, trial.pictures[0].size
        self.preparer, self.collate = runner.preprocessor.preparer, runner.preprocessor.collate
        self.sees_grain = (settings.interpolation or model.interpolation) in ("bilinear", "nearest")

    @property
    def batch_size(self) -> int:
        return self._runner.batch_size if self._engine else self._runner.fixed_batch or self._runner.batch_size

    @property
    def engine(self) -> str:
        runs = f"{'onnxruntime' if self._engine else self.model.flavour} on {self.model.device}"
        return f"{runs}, in {self.model.place}" if self.model.place else runs

    @property
    def overlaps(self) -> bool:
        """Whether calling the model from a separate thread saves time. A framework on a CPU already uses every core."""
        return self._engine is not None or (self.model.module is not None and self.model.device != "cpu")

    @property
    def recipe(self) -> str:
        """One line that tells users how the model's input is prepared and how its output is read."""
        first_synonyms = (name.partition(",")[0] for name in self.names or ())  # As ImageNet lists them.
        classes = f"classes {format_names(first_synonyms, 4)}" if self.names else "no class names"
        gives = f"{self.output_kind}" + (f" of output {self._runner.head}" if self._runner.head else "")
        gives += f", multi-label from {self.threshold:g}" if self.threshold else ""
        return f"{self.model.flavour}; {self._runner.preprocessor}; gives {gives}; {classes}"

    def convert(self, model_key: object) -> None:
        """Switch to ONNX Runtime. Raises `CofError`, and changes nothing, unless that gives the same predictions."""
        self._engine = converted(self._trial, self._decode, model_key)
        self._runner.batch_size = self._requested_batch_size or max(self._runner.batch_size, 12 * self._engine.threads)

    def predict(self, prepared: Sequence[Prepared]) -> list[Prediction]:
        """Classify prepared pictures, in batches of one shape."""
        by_shape, predictions = defaultdict(list), dict[int, Prediction]()
        for index, picture in enumerate(prepared):
            by_shape[picture.shape].append(index)
        for indices in by_shape.values():
            answers = self._predict_alike([prepared[index] for index in indices], self._engine)
            predictions.update(zip(indices, answers, strict=True))
        return [self._settled(predictions[index], picture) for index, picture in enumerate(prepared)]

    def _settled(self, prediction: Prediction, picture: Prepared) -> Prediction:
        """A near tie is classified again, alone and by the original model, so that no rounding error decides a flip."""
        if (scores := prediction.scores) is None or (self.batch_size == 1 and self._engine is None):
            return prediction
        gap = np.abs(scores - self.threshold).min() if self.threshold else np.ptp(np.partition(scores, -2)[-2:])
        is_clear = gap > (_ENGINE_TIE_MARGIN if self._engine else _TIE_MARGIN)
        return prediction if is_clear else self._predict_alike([picture], None)[0]

    def _predict_alike(self, prepared: list[Prepared], engine: OnnxEngine | None) -> list[Prediction]:
        """If the model fails on these pictures of one shape, they are halved until the culprits stand alone."""
        try:
            return self._decode(self._runner.run(prepared, engine))
        except CallFailed as error:
            if len(prepared) == 1:
                return [Prediction(None, "", None, error=f"{MODEL_FAILED}: {error.reason}")]
        half = len(prepared) // 2
        return self._predict_alike(prepared[:half], engine) + self._predict_alike(prepared[half:], engine)
