"""Segments that someone has drawn already."""

from cof_mlflow.core.segment import Context, NotAnnotated, RGBImage, Segment
from cof_mlflow.core.segmenter_kinds import Masks
from cof_mlflow.segmenters.masks.coco import read_coco
from cof_mlflow.segmenters.masks.index import MaskIndex
from cof_mlflow.segmenters.masks.label_pngs import read_label_pngs


class StoredMasks:
    def __init__(self, kind: Masks) -> None:
        self.index: MaskIndex = read_label_pngs(kind.path, kind.legend) if kind.path.is_dir() else read_coco(kind.path)

    def __call__(self, image: RGBImage, *, context: Context) -> list[Segment]:
        read = self.index.find(context.image_id)
        if read is None:
            raise NotAnnotated
        return read(image.shape[:2])


def masks(kind: Masks) -> StoredMasks:
    return StoredMasks(kind)
