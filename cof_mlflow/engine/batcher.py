"""Collects pictures from many images into batches for the model."""

import sys
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.hashing import array_digest
from cof_mlflow._util.progress import StageTimer
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.core.prediction import Prediction
from cof_mlflow.imaging.region import Patch, RGBImage

_ALIKE = 0.04  # The largest difference in any pixel, as a share of the range of values.
_MAX_WAITING_BYTES = 128 << 20  # This limits one batch, and also all that are in the queue.


class PendingPrediction:
    """A prediction that is computed when its batch is full, or when someone asks for it."""

    def __init__(self, batcher: "Batcher") -> None:
        self._batcher = batcher
        self.answer: Prediction | None = None

    def result(self) -> Prediction:
        if self.answer is None:
            self._batcher.flush()
        assert self.answer is not None
        return self.answer


class _Batch(NamedTuple):
    pending: list[PendingPrediction]
    pictures: list[NDArray[Any]]

    @property
    def size(self) -> int:
        return sum(picture.nbytes for picture in self.pictures)


class Batcher:
    """Queues prepared pictures, and classifies them a batch at a time.

    Where the classifier allows it, batches are classified in a thread while later ones are being edited.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.timer = StageTimer()
        self._waiting, self._waiting_bytes = _Batch([], []), 0
        self._thread = ThreadPoolExecutor(1) if classifier.overlaps else None
        self._queue: deque[tuple[_Batch, Future[list[Prediction]]]] = deque()
        self._queued_bytes = 0

    def submit(self, prepared: NDArray[Any]) -> PendingPrediction:
        self._waiting.pending.append(pending := PendingPrediction(self))
        self._waiting.pictures.append(prepared)
        self._waiting_bytes += prepared.nbytes
        if len(self._waiting.pictures) >= self.classifier.batch_size or self._waiting_bytes > _MAX_WAITING_BYTES:
            self._start_batch()
        return pending

    def flush(self) -> None:
        self._start_batch()
        while self._queue:
            self._finish_oldest()

    def close(self) -> None:
        """Drops the batches that have not begun, so that an error or Ctrl-C does not wait for them."""
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)

    def _start_batch(self) -> None:
        batch, self._waiting, self._waiting_bytes = self._waiting, _Batch([], []), 0
        if self._thread is None:
            self._answer(batch, self._classify(batch))
            return
        self._queue.append((batch, self._thread.submit(self._classify, batch)))
        self._queued_bytes += batch.size
        while len(self._queue) > 1 and (self._queued_bytes > _MAX_WAITING_BYTES or self._queue[0][1].done()):
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        batch, running = self._queue.popleft()
        self._queued_bytes -= batch.size
        self._answer(batch, running.result())

    def _classify(self, batch: _Batch) -> list[Prediction]:
        with self.timer("model"):
            return self.classifier.predict(batch.pictures)

    def _answer(self, batch: _Batch, predictions: list[Prediction]) -> None:
        for pending, prediction in zip(batch.pending, predictions, strict=True):
            pending.answer = prediction


class ImageVariants:
    """Sends one image and its edited versions to the model. Each edit is given as a patch."""

    def __init__(self, image: RGBImage, image_id: str, batcher: Batcher) -> None:
        self.image, self.image_id, self.timer, self._batcher = image, image_id, batcher.timer, batcher
        with self.timer("prepare"):
            self._prepare = batcher.classifier.preparer(image)
            self._unedited = self._prepare(None)
        self._sent: dict[str, PendingPrediction] = {}  # By the digest of the model's input.
        # The longer side of the model's input, in pixels. Without antialiasing, single pixels of any photo reach it.
        self.input_side = sys.maxsize if batcher.classifier.sees_grain else max(self._unedited.shape)

    @property
    def original(self) -> PendingPrediction:
        return self._send_once(self._unedited)

    def looks_like(self, other: "ImageVariants") -> bool:
        """Whether the two unedited images give the model nearly the same input."""
        if self._unedited.shape != other._unedited.shape:
            return False
        these, those = self._unedited.astype(np.float32), other._unedited.astype(np.float32)
        return bool(np.abs(these - those).max() <= _ALIKE * np.ptp(those))

    def submit(self, patch: Patch) -> PendingPrediction:
        """Queue the image with this patch applied."""
        with self.timer("prepare"):
            prepared = self._prepare(patch)
        return self._send_once(prepared)

    def _send_once(self, prepared: NDArray[Any]) -> PendingPrediction:
        """Two edits can give the model the same input, as all do that lie outside its crop."""
        if (key := array_digest(prepared)) not in self._sent:
            self._sent[key] = self._batcher.submit(prepared)
        return self._sent[key]
