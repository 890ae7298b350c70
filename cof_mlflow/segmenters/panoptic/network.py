"""Loads a transformers segmentation model and runs it on one image."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cof_mlflow._util.devices import torch_device
from cof_mlflow._util.errors import ImageError, format_names, require
from cof_mlflow._util.log import logger
from cof_mlflow._util.weights import Checkpoint
from cof_mlflow.segmenters.panoptic.decode import Floats

_HEAD_WEIGHT_NAME = re.compile(r"(?<!auxiliary)_head|^head|predictor|classifier|bbox_attention|mask_embed")
_UNUSED_WEIGHT_NAME = re.compile(r"num_batches_tracked$|\bswin\.layernorm\.")  # A backbone skips Swin's last norm.
_DERIVED_FOR_DETR = {"in_chans": 3, "out_indices": [1, 2, 3, 4], "output_stride": 16}


class Logits(NamedTuple):
    classes: Floats | None  # Class logits for each query. None for a semantic model.
    masks: Floats  # Mask logits for each query, or for each class of a semantic model.


class SegmentationNetwork:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._torch = require("torch", "transformers")
        transformers = require("transformers", "transformers")
        with checkpoint.loading():
            config = _read_config(transformers, checkpoint)
            self._family: str = config.model_type
            self._has_queries = type(config) in transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING
            auto = getattr(transformers, f"AutoModelFor{'Universal' if self._has_queries else 'Semantic'}Segmentation")
            model, report = checkpoint.load(auto.from_pretrained, config=config, output_loading_info=True)
            _check_weights(checkpoint, report["missing_keys"])
            self.model = model.float().eval().to(torch_device(self._torch))
            processor = transformers.AutoProcessor if self._family == "oneformer" else transformers.AutoImageProcessor
            self._processor = checkpoint.load(processor.from_pretrained)

    def __call__(self, picture: Image.Image) -> Logits:
        """The logits for one picture, with masks that span exactly that picture.

        Pictures are never batched, because a batch would be padded to the size of its largest member.
        """
        # EoMT pads or tiles any picture that is not square, and gives no pixel mask to undo that.
        if self._family.startswith("eomt"):
            picture = picture.resize((max(picture.size),) * 2, Image.Resampling.BILINEAR)
        options: dict[str, Any] = {"task_inputs": ["panoptic"]} if self._family == "oneformer" else {}
        # With a centre crop, the centre's masks would be stretched over the borders.
        if getattr(self._processor, "do_center_crop", False):
            crop = self._processor.crop_size
            picture = picture.resize((crop["width"], crop["height"]), Image.Resampling.BILINEAR)
            options |= {"do_resize": False, "do_center_crop": False}
        inputs = self._processor(images=picture, return_tensors="pt", **options).to(self.model.device)
        with self._torch.inference_mode():
            output = self.model(**inputs)

        if not self._has_queries:
            classes, masks = None, _first_as_numpy(output.logits)
        elif self._family == "detr":
            classes, masks = _first_as_numpy(output.logits), _first_as_numpy(output.pred_masks)
        else:
            classes, masks = _first_as_numpy(output.class_queries_logits), _first_as_numpy(output.masks_queries_logits)
        if np.isnan(masks).any() or (classes is not None and np.isnan(classes).any()):
            raise ImageError("the segmentation model returned NaN. Check its weights")
        if "pixel_mask" in inputs:  # A processor with a fixed `pad_size` pads even a single image.
            unpadded = _first_as_numpy(inputs["pixel_mask"])
            height = max(1, round(unpadded[:, 0].mean() * masks.shape[1]))
            width = max(1, round(unpadded[0].mean() * masks.shape[2]))
            masks = masks[:, :height, :width]
        return Logits(classes, masks)


def _read_config(transformers: Any, checkpoint: Checkpoint) -> Any:
    values = json.loads(checkpoint.config_file.read_bytes())
    if values.get("model_type") != "detr":
        return checkpoint.load(transformers.AutoConfig.from_pretrained)
    # transformers 4 saved the arguments that it derives for a timm backbone. With those, version 5 asks the Hub
    # about the backbone; without them, both derive the same again.
    if all(value == _DERIVED_FOR_DETR.get(key) for key, value in (values.get("backbone_kwargs") or {}).items()):
        values.pop("backbone_kwargs", None)
    return transformers.DetrConfig.from_dict(values | {"use_pretrained_backbone": False})


def _first_as_numpy(batch_of_one: Any) -> Floats:
    return batch_of_one[0].float().cpu().numpy()


def _check_weights(checkpoint: Checkpoint, missing: set[str]) -> None:
    """Refuses a checkpoint that lacks its mask head, and warns about other missing weights.

    transformers fills in missing weights at random, and the masks from those would look like real results.
    """
    names = sorted(name for name in missing if not _UNUSED_WEIGHT_NAME.search(name))
    if head := [name for name in names if _HEAD_WEIGHT_NAME.search(name)]:
        raise ValueError(f"it has no trained mask head: the weights lack {format_names(head, 1)}")
    if names:
        logger.warning(
            "%s has no weights for %s. Check its masks with `cof segment`.", checkpoint.model, format_names(names, 3)
        )
