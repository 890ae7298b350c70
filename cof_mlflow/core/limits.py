"""What one image may hold. Pixels are counted before it is decoded, and stored masks before they are."""

from cof_mlflow.core.errors import ImageError

MOST_PIXELS = 150_000_000
MOST_SEGMENTS = 1_000


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ImageError(
            f"it has {width} x {height} pixels, and the limit is {MOST_PIXELS:,}. Scale it down or tile it"
        )


def check_segments(count: int) -> None:
    if count > MOST_SEGMENTS:
        raise ImageError(f"it has {count:,} segments, and the limit is {MOST_SEGMENTS:,}. Join the small ones")
