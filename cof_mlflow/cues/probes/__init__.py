"""Probes: known artefacts that a scan draws into the images, for the cues that its data may lack."""

import io
from base64 import b64decode, b64encode
from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from PIL import Image, ImageOps
from pydantic import BeforeValidator, ValidationInfo, field_validator

from cof_mlflow._util.errors import describe, suggest_name
from cof_mlflow._util.hashing import digest
from cof_mlflow._util.settings import Settings, as_list, locate
from cof_mlflow.cues.probes import artefacts
from cof_mlflow.cues.probes.overlay import Probe

PROBE_PREFIX = "probe-"
BUILT_IN = {
    probe.name: probe
    for probe in (
        Probe("text", "overlaid text", artefacts.latin_text),
        Probe("text-chinese", "a Chinese watermark", artefacts.chinese_text),
        Probe("logo", "a logo", artefacts.logo),
        Probe("date", "a date stamp", artefacts.date_stamp),
        Probe("ruler", "a ruler", artefacts.ruler),
        Probe("ink", "ink marks", artefacts.ink_marks),
        Probe("patch", "a coloured patch", artefacts.coloured_patch),
        Probe("frame", "a frame", artefacts.frame),
        Probe("letterbox", "letterbox bars", artefacts.letterbox),
    )
}
_PICTURE_SIDE = 192


class ProbePicture(Settings):
    """A user's own probe. The test holds the picture itself, so that a later repair needs no file."""

    name: str
    png: str  # In base64.

    @field_validator("png")
    @classmethod
    def _check_png(cls, png: str) -> str:
        _read_picture(io.BytesIO(b64decode(png)), "its picture")
        return png

    @property
    def digest(self) -> str:
        return digest(self.png)[:12]

    def as_probe(self) -> Probe:
        picture = Image.open(io.BytesIO(b64decode(self.png))).convert("RGBA")
        return Probe(self.name, self.name, partial(artefacts.sticker, picture))


def _read_picture(file: Path | io.BytesIO, name: str) -> Image.Image:
    try:
        with Image.open(file) as opened:
            picture = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"{name} cannot be read as a picture ({describe(error)})") from None
    if (box := picture.getchannel("A").getbbox()) is None:
        raise ValueError(f"{name} is wholly transparent")
    return picture.crop(box)


def _from_file(file: Path) -> ProbePicture:
    picture, buffer = _read_picture(file, str(file)), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(buffer, "PNG")
    return ProbePicture(
        name=file.name if file.stem in BUILT_IN else file.stem, png=b64encode(buffer.getvalue()).decode()
    )


def _read_setting(given: Any, info: ValidationInfo) -> list[str | ProbePicture]:
    """Each entry is `all`, `none`, the name of a built-in probe, or a picture's file."""
    names, pictures = set[str](), dict[str, ProbePicture]()
    for entry in ["all"] * given if isinstance(given, bool) else as_list(given):
        if isinstance(entry, dict | ProbePicture):
            picture = ProbePicture.model_validate(entry)
        elif (name := str(entry).lower().removeprefix(PROBE_PREFIX)) in ("all", "none", *BUILT_IN):
            names.add(name)
            continue
        elif isinstance(entry, str | PathLike) and (file := locate(str(entry), info)).is_file():
            picture = _from_file(file)
        else:
            raise ValueError(f"'{entry}' is neither a probe nor a picture's file. {suggest_name(name, BUILT_IN)}")
        if picture.name in BUILT_IN or pictures.setdefault(picture.name, picture) != picture:
            raise ValueError(f"two probes are called '{picture.name}'. Rename one")
    return [*(name for name in BUILT_IN if name in names or "all" in names), *pictures.values()]


ProbeSetting = Annotated[list[str | ProbePicture], BeforeValidator(_read_setting)]


def probe_label(entry: str | ProbePicture) -> str:
    return PROBE_PREFIX + (entry if isinstance(entry, str) else entry.name)


def probes_by_label(setting: Iterable[str | ProbePicture]) -> dict[str, Probe]:
    return {probe_label(entry): BUILT_IN[entry] if isinstance(entry, str) else entry.as_probe() for entry in setting}


def probe_names(labels: Iterable[str]) -> dict[str, str]:
    """What the built-in probes among these labels look like."""
    known = probes_by_label(BUILT_IN)
    return {label: known[label].in_words for label in labels if label in known}
