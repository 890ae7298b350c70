"""The segmenters, by kind."""

from importlib import import_module

from cof_mlflow.core.segment import Segmenter
from cof_mlflow.core.segmenter_kinds import SegmenterKind


def build_segmenter(kind: SegmenterKind) -> Segmenter:
    """Each kind has a module here with its name, and in it a function with its name."""
    return getattr(import_module(f"{__name__}.{kind.kind}"), kind.kind)(kind)
