"""Runs a torch module with ONNX Runtime, which is about twice as fast on a CPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cof_mlflow._util.onnx_sessions import open_session, thread_count

ENGINES = ("auto", "onnx", "original")
# Pictures times input values times weights, from which converting saves more than it takes. For a ResNet-18 at 128 px,
# that is about 900 pictures.
MIN_WORK = 5e14


class OnnxEngine:
    """A converted model, run with one thread for each part of a batch.

    That is as fast as letting the cores share a whole batch, and no core waits for another.
    """

    def __init__(self, graph: bytes, picture_shape: tuple[int, ...]) -> None:
        """The graph takes only pictures of this shape. Raises `CofError` if ONNX Runtime cannot load it."""
        self.picture_shape, self.threads = picture_shape, thread_count()
        self._session = open_session(graph)
        self._input = self._session.get_inputs()[0]
        self._pool = ThreadPoolExecutor(self.threads)

    def __call__(self, batch: NDArray[Any]) -> NDArray[Any]:
        size = self._input.shape[0]
        parts = np.split(batch, len(batch) // size)
        outputs = self._pool.map(lambda part: self._session.run(None, {self._input.name: part})[0], parts)
        return np.concatenate([output.reshape(size, -1) for output in outputs])
