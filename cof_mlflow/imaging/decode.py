"""Decodes an image file to the upright 8-bit RGB picture that an image viewer would show."""

import warnings
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cof_mlflow._util.errors import ImageError, describe, require
from cof_mlflow._util.files import HEIC_SUFFIXES
from cof_mlflow.imaging.depth import Window, check_depth, to_eight_bits
from cof_mlflow.imaging.dicom import decode_dicom, is_dicom
from cof_mlflow.imaging.region import RGBImage

MAX_PIXELS = 150_000_000


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}. Scale it down or tile it")


def enable_heic() -> None:
    require("pillow_heif", "heic").register_heif_opener()


def decode(source: Path, window: Window | None = None, least_side: int | None = None) -> RGBImage:
    """With `least_side`, a JPEG file may come out smaller, down to that size, which is several times as quick."""
    if is_dicom(source) and source.exists():
        return as_rgb(Image.fromarray(decode_dicom(source, window, MAX_PIXELS)))
    if source.suffix.lower() in HEIC_SUFFIXES:
        enable_heic()
    try:
        with _open(source) as picture:
            check_pixel_count(*picture.size)
            if least_side:
                picture.draft(None, (least_side, least_side))
            if (colours := _deep_colours(source, picture)) is not None:
                if window:
                    return to_eight_bits(colours, window)
                check_depth(colours)
            return as_rgb(picture, window)
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(f"it has over {MAX_PIXELS:,} pixels, which is the limit. Scale it down or tile it") from None
    except FileNotFoundError:
        raise ImageError("the file does not exist") from None
    except UnidentifiedImageError:
        raise ImageError("not an image, or in a format that Pillow cannot read") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        reason = getattr(error, "strerror", None) or describe(error)  # The system's own message has the path too.
        raise ImageError(f"cannot be read ({reason})") from error


def file_format(source: Path) -> str | None:
    if is_dicom(source):
        return "DICOM"
    with suppress(OSError), _open(source) as picture:
        return picture.format
    return None


def _open(source: Path) -> Image.Image:
    # Our own limit replaces Pillow's warning, whose threshold is below the size of some phones' photos.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(source)


def as_rgb(picture: Image.Image, window: Window | None = None) -> RGBImage:
    """Converts `picture` to an RGB array, after rotating it upright in place.

    Transparent pixels become white, because the colour stored under them is arbitrary.
    """
    ImageOps.exif_transpose(picture, in_place=True)
    if _is_deep(picture):
        picture = Image.fromarray(to_eight_bits(np.asarray(picture), window))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode == "F" or picture.mode.startswith("I")


def _deep_colours(source: Path, picture: Image.Image) -> np.ndarray | None:
    """The values of a colour file with 16 bits, of which Pillow keeps only the upper 8. None for any other file."""
    if picture.mode not in ("RGB", "RGBA") or not any(";16" in str(tile[3]) for tile in picture.tile):  # type: ignore[attr-defined]
        return None
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH  # These also turn it upright.
    values = cv2.imdecode(np.fromfile(source, np.uint8), flags)
    return values[..., ::-1] if values is not None and values.dtype == np.uint16 else None
