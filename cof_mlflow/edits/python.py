"""A user's function as an edit."""

import numpy as np

from cof_mlflow.core.edit_kinds import PythonEdit
from cof_mlflow.core.errors import EditError, describe
from cof_mlflow.core.plugins import with_context
from cof_mlflow.core.segment import Context, Edit, RGBImage, Segment


def python(kind: PythonEdit) -> Edit:
    function = with_context(kind.load())

    def edit(image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        try:
            # Copies, because the function may draw on its arguments.
            edited = np.asarray(function(image.copy(), Segment(segment.label, segment.mask.copy()), context=context))
        except Exception as error:
            raise EditError(describe(error)) from error
        # Floats could mean 0-1 or 0-255, and the wrong reading would pass for a black fill.
        in_range = (
            edited.dtype.kind in "iu" and edited.shape == image.shape and edited.min() >= 0 and edited.max() < 256
        )
        if not in_range:
            raise EditError(f"it returned {edited.dtype} of shape {edited.shape}, not uint8 of shape {image.shape}")
        return np.ascontiguousarray(edited, np.uint8)

    if kind.cache:
        edit.cache_key = kind.code_digest()  # type: ignore[attr-defined]
    return edit
