"""A user's function as a segmenter."""

from collections.abc import Iterable

from cof_mlflow.core.errors import CofError, ImageError, describe
from cof_mlflow.core.plugins import takes_context, with_context
from cof_mlflow.core.segment import Context, RGBImage, Segment, Segmenter
from cof_mlflow.core.segmenter_kinds import PythonSegmenter


def python(kind: PythonSegmenter) -> Segmenter:
    function = with_context(kind.load())

    def segment(image: RGBImage, *, context: Context) -> list[Segment]:
        try:
            returned = function(image.copy(), context=context)  # A copy, because the function may draw on it.
            segments = list(returned) if isinstance(returned, Iterable) else [returned]
        except Exception as error:
            raise ImageError(f"{kind.name} failed: {describe(error)}") from error
        for found in segments:
            if not isinstance(found, Segment):
                raise CofError(
                    f"{kind.name} returned a {type(found).__name__} for {context.image_id}. "
                    "A segmenter returns a list of cof_mlflow.Segment(label, mask)."
                )
        return [Segment(found.label, found.mask) for found in segments]  # Anew, since it may reuse and change its own.

    # With `context` a function may read files of its own, whose changes no key could see.
    if takes_context(kind.load()):
        if kind.cache:
            raise CofError(f"{kind.name} takes `context`, so its segments cannot be cached by the image's content.")
    elif kind.cache or (kind.cache is None and kind.file and not kind.neighbours()):
        segment.cache_key = kind.code_digest()  # type: ignore[attr-defined]
    return segment
