"""Edits whose picture does not depend on the segment."""

from collections.abc import Callable

from cof_mlflow.core.segment import Context, RGBImage, Segment


class FrameEdit:
    """Renders the whole frame once per image, however many segments it has."""

    def __init__(self, render: Callable[[RGBImage], RGBImage]) -> None:
        self._render = render
        self._last: tuple[RGBImage, RGBImage] | None = None

    def __call__(self, image: RGBImage, segment: Segment, *, context: Context) -> RGBImage:
        last = self._last
        if last is None or last[0] is not image:
            last = self._last = (image, self._render(image))
        return last[1]
