"""Decodes a DICOM file as a viewer shows it. Only the pixels leave this module, never a field of the patient's.

pydicom reads the stored values. The steps after that are here, since its own misread 8-bit tables, and highdicom's
refuse some files that pydicom reads.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cof_mlflow._util.errors import ImageError, require
from cof_mlflow._util.files import DICOM_SUFFIXES, IMAGE_SUFFIXES
from cof_mlflow.imaging.depth import Window, to_eight_bits

_MARKER_AT, _MARKER = 128, b"DICM"
_MOST_BITS_TO_TRUST = 14  # A file that states more often states only the size of its numbers.
MARKER_END = _MARKER_AT + len(_MARKER)


def is_dicom(file: Path) -> bool:
    """Scanners often name their files with no suffix, or with a dotted id."""
    if (suffix := file.suffix.lower()) in IMAGE_SUFFIXES:
        return suffix in DICOM_SUFFIXES
    if file.name == "DICOMDIR" or not file.is_file():
        return False
    try:
        with file.open("rb") as stream:
            return has_dicom_marker(stream.read(MARKER_END))
    except OSError:
        return False


def has_dicom_marker(head: bytes) -> bool:
    return head[_MARKER_AT:MARKER_END] == _MARKER


def decode_dicom(file: Path, window: Window | None, max_pixels: int) -> NDArray[np.uint8]:
    """The first frame, grey or RGB. `window` replaces the file's own, and refers to the values after its rescale."""
    pydicom, pixels = require("pydicom", "dicom"), require("pydicom.pixels", "dicom")
    try:
        with warnings.catch_warnings(action="ignore"):  # They quote the fields that they object to.
            header = pydicom.dcmread(file, defer_size="1 MB")
            if "Rows" not in header:
                raise ImageError("it is a DICOM file without a picture")
            if header.Rows * header.Columns > max_pixels:
                raise ImageError(f"it has over {max_pixels:,} pixels, which is the limit. Scale it down or tile it")
            return _displayed(pixels.pixel_array(header, index=0), header, window, pixels)
    except ImageError:
        raise
    except Exception as error:  # pydicom's own message may quote a field too.
        is_codec = isinstance(error, RuntimeError | NotImplementedError)
        remedy = ". If it is compressed, run: pip install 'pylibjpeg[all]'" * is_codec
        raise ImageError(f"pydicom cannot read it ({type(error).__name__}){remedy}") from None


def _displayed(stored: np.ndarray, header: Any, window: Window | None, pixels: Any) -> NDArray[np.uint8]:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixels.apply_color_lut(stored, header)[..., :3]
        # Entries of 8 bits may be stored in 16, whatever their descriptor says. Then the whole table stays below 256.
        table = pixels.apply_color_lut(np.arange(2**header.BitsStored).astype(stored.dtype), header)
        return to_eight_bits(colours, (0, 255 if table.max() <= 255 else 65_535))
    if stored.ndim == 3:
        return to_eight_bits(stored, window if window and header.BitsStored > 8 else (0, 2**header.BitsStored - 1))
    _complete_display_fields(header)
    if header.get("ModalityLUTSequence"):
        values = _looked_up(stored, header.ModalityLUTSequence[0], header)
    else:
        values = _rescaled(stored, header)
    if window is None:
        values, window = _with_own_window(values, header) or (values, _possible_range(stored, header))
    grey = to_eight_bits(values, window)
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    return 255 - grey if is_inverted else grey


def _with_own_window(values: np.ndarray, header: Any) -> tuple[np.ndarray, Window] | None:
    """The values after the file's table or curve, and those that are black and white. See PS3.3, C.11.2."""
    if tables := header.get("VOILUTSequence"):
        return _looked_up(values, tables[0], header), (0, 2 ** tables[0].LUTDescriptor[2] - 1)
    centre, width = (_number(header, key, np.nan) for key in ("WindowCenter", "WindowWidth"))
    function = header.get("VOILUTFunction") or "LINEAR"
    if np.isnan(centre) or not (width >= 1 if function == "LINEAR" else width > 0):
        return None
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width), (0, 1)
    if function == "LINEAR":
        centre, width = centre - 0.5, width - 1
    return (values, (centre - width / 2, centre + width / 2)) if width else (values > centre, (0, 1))


def _looked_up(values: np.ndarray, table: Any, header: Any) -> np.ndarray:
    """Entries of 8 bits are stored in one byte each or in two, which only the table's length tells.

    A file with implicit types does not say whether the descriptor's numbers are signed. The count never is, and the
    first mapped value is if the rescaled pixels can be negative.
    """
    count, first, entries = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTDescriptor[1], table.LUTData
    if first >= 2**15 and (header.PixelRepresentation or _number(header, "RescaleIntercept", 0) < 0):
        first -= 2**16
    order = "<" if header.original_encoding[1] else ">"
    stored = entries if isinstance(entries, bytes) else np.array(entries, f"{order}u2").tobytes()
    entries = np.frombuffer(stored, f"{order}u2" if len(stored) >= 2 * count else np.uint8)
    return entries[(np.rint(values).astype(np.int64) - first).clip(0, count - 1)]


def _possible_range(stored: np.ndarray, header: Any) -> Window:
    """The values that the file's bits can hold. Its own range would erase how bright it is beside other files."""
    if header.get("ModalityLUTSequence"):
        return 0, 2 ** header.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    bits = header.get("BitsStored", header.BitsAllocated)
    is_signed = stored.dtype.kind != "u"
    ends = np.array([0, 2.0**bits - 1]) - is_signed * 2.0 ** (bits - 1)
    low, high = np.sort(_rescaled(ends, header))
    # Much of a CT's, an MRI's or a dose's range is never used, and no window is right for them all.
    if bits > _MOST_BITS_TO_TRUST or (bits > 8 and is_signed):
        values = _rescaled(stored, header)
        raise ImageError(
            f"it has no window, and its values run from {values.min():g} to {values.max():g}. Give the values "
            "that should become black and white in all files, as --window=LOW,HIGH"
        )
    return low, high


def _rescaled(stored: np.ndarray, header: Any) -> np.ndarray:
    return stored * (_number(header, "RescaleSlope", 1) or 1) + _number(header, "RescaleIntercept", 0)


def _number(header: Any, key: str, default: float) -> float:
    """The field's first value. A field may be there and empty."""
    value = np.ravel(header.get(key))[0]
    return default if value in (None, "") else float(value)


def _complete_display_fields(header: Any) -> None:
    """An enhanced file keeps its rescale and window in functional groups, for all frames or for each."""
    for key in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (header.get(key) or [])[:1]:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for fields in (group.get(name) or [])[:1]:
                    header.update(fields)
