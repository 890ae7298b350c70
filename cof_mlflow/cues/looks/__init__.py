"""Looks: properties of the whole picture, as a camera or a source leaves them. Each module here holds one."""

from collections.abc import Iterable, Mapping

from cof_mlflow.cues.looks.brightness import BRIGHTNESS
from cof_mlflow.cues.looks.compression import COMPRESSION
from cof_mlflow.cues.looks.contrast import CONTRAST
from cof_mlflow.cues.looks.look import Look, thumbnail
from cof_mlflow.cues.looks.noise import NOISE
from cof_mlflow.cues.looks.saturation import SATURATION
from cof_mlflow.cues.looks.sharpness import SHARPNESS
from cof_mlflow.cues.looks.vignette import VIGNETTE
from cof_mlflow.cues.looks.warmth import WARMTH
from cof_mlflow.imaging.region import RGBImage

LOOKS: dict[str, Look] = {
    look.label: look for look in (WARMTH, BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS, NOISE, COMPRESSION, VIGNETTE)
}


def cue_names(labels: Iterable[str], of_concepts: Mapping[str, str]) -> dict[str, str]:
    """The names of these concepts, and those of the looks among the `labels`."""
    return {label: LOOKS[label].in_words for label in labels if label in LOOKS} | dict(of_concepts)


def measure_looks(image: RGBImage, labels: Iterable[str]) -> dict[str, float]:
    """The image's value of each of these looks."""
    looks = [LOOKS[label] for label in labels]
    small = thumbnail(image) if looks else image
    return {look.label: look.measure(small if look.excerpt is thumbnail else look.excerpt(image)) for look in looks}
