"""Preprocessors for models that scale the pixels themselves, and take each picture as an array or a PNG file."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow._util.scratch import ScratchFolder
from cof_mlflow.classifiers.resize_and_crop import Preparer, ResizeAndCrop
from cof_mlflow.imaging.region import RGBImage


class PicturePreprocessor:
    """For a plain function, which gets uint8 RGB pictures of one size in each call."""

    def __init__(self, resizing: ResizeAndCrop) -> None:
        self._resizing = resizing

    def preparer(self, image: RGBImage) -> Preparer:
        return self._resizing.preparer(image)

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        return np.stack(prepared)

    def __str__(self) -> str:
        return f"{self._resizing}; uint8 RGB"


class FilePreprocessor(PicturePreprocessor):
    """For a model that takes image files, as paths, bytes or base64.

    The files are PNG, because JPEG would also change the pixels outside the segment.
    """

    def __init__(self, resizing: ResizeAndCrop, form: str) -> None:
        super().__init__(resizing)
        self._form = form
        self._folder: ScratchFolder | None = None

    def collate(self, prepared: list[NDArray[Any]]) -> Any:
        files = [_encode_png(picture) for picture in prepared]
        if self._form != "path":
            return files if self._form == "bytes" else [base64.b64encode(file).decode() for file in files]
        if self._folder:
            self._folder.cleanup()
        # Each batch gets new file names, because a model may cache by path.
        self._folder = ScratchFolder()
        paths = [Path(self._folder.name, f"{index}.png") for index in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        return list(map(str, paths))

    def __str__(self) -> str:
        return f"{self._resizing}; PNG files as {self._form}"


def _encode_png(picture: RGBImage) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
