"""Calls a model on prepared pictures, in batches of a size that it can take."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.devices import is_out_of_memory
from cof_mlflow._util.errors import BatchTooLarge, CofError, describe
from cof_mlflow._util.log import logger
from cof_mlflow.classifiers.engine import OnnxEngine
from cof_mlflow.classifiers.loaded_model import LoadedModel, missing_dependency, ways_to_feed
from cof_mlflow.classifiers.outputs import CallFailed, ModelOutput, check_same_columns, choose_output, parse_output
from cof_mlflow.classifiers.preprocessors import Preprocessor
from cof_mlflow.classifiers.settings import ClassifierSettings

Prepared = NDArray[Any]


class Runner:
    def __init__(
        self, model: LoadedModel, preprocessor: Preprocessor, settings: ClassifierSettings, batch_size: int
    ) -> None:
        self.model, self.preprocessor, self.head = model, preprocessor, settings.output
        self.batch_size, self.fixed_batch = batch_size, model.fixed_batch
        self.output_kind = model.outputs if settings.outputs in (None, "multilabel") else settings.outputs
        self._model_in_use = Lock()  # A model need not be safe to call from two threads.

    def run(self, prepared: Sequence[Prepared], engine: OnnxEngine | None = None) -> ModelOutput:
        """The pictures must have one shape. If a batch is too large, the size is halved for the rest of the run."""
        if engine and prepared[0].shape != engine.picture_shape:
            engine = None
        outputs, done = [], 0
        while done < len(prepared):
            batch = list(prepared[done : done + (self.batch_size if engine else self.fixed_batch or self.batch_size)])
            try:
                outputs.append(self._run_batch(batch, engine))
                done += len(batch)
            except BatchTooLarge as error:
                if len(batch) == 1 or self.fixed_batch:
                    raise
                self.batch_size = len(batch) // 2
                logger.warning(f"{str(error).partition('. ')[0].rstrip('.')}. The batch size is now {self.batch_size}.")
        scores, labels, names = zip(*outputs, strict=True)
        check_same_columns(names)
        return ModelOutput(_concatenate(scores, len(prepared)), _concatenate(labels, len(prepared)), names[0])

    def _run_batch(self, batch: list[Prepared], engine: OnnxEngine | None) -> ModelOutput:
        count = len(batch)
        batch = batch + batch[-1:] * (-len(batch) % (self.fixed_batch or 1))
        try:
            with nullcontext() if engine else self._model_in_use:
                raw = (engine or self.model.forward)(self.preprocessor.collate(batch))
        except CofError:  # The model could not be asked at all, which says nothing about its input.
            raise
        except ImportError as error:
            raise missing_dependency(error, self.model.requirements) from error
        except Exception as error:
            if is_out_of_memory(error):
                raise BatchTooLarge(
                    f"The model ran out of memory on {self.model.device} with a batch of {len(batch)}. "
                    "Free some, or choose another --device or a smaller --size."
                ) from None
            raise CallFailed(
                f"The model failed on its input ({self.preprocessor}): {describe(error)}. {ways_to_feed(self.model)}",
                describe(error),
            ) from error
        if self.head is not None and engine is None:
            raw = choose_output(raw, self.head)
        scores, labels, names = parse_output(raw, len(batch), self.output_kind)
        return ModelOutput(_concatenate([scores], count), _concatenate([labels], count), names)


def _concatenate(parts: Sequence[Any], count: int) -> NDArray[Any] | None:
    return None if parts[0] is None else np.concatenate(parts)[:count]
