"""A second look at the picture, shrunk inside a grey frame.

OWL-ViT often scores the sky or sea of a whole photo near 0.01, and the same regions near 0.3 once a frame bounds them.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cof_mlflow.segmenters.prompt.detector import Detections, Owl

_CANVAS, _PICTURE = 5 / 6, 1 / 2  # Of the detector's usual side. The second look costs about half of the first.
_WEIGHT = 0.6  # Its boxes are coarser.


def with_second_look(found: Detections, owl: Owl, picture: Image.Image, words: NDArray[np.bool_]) -> Detections:
    """`found` and the new boxes, which score only for the chosen `words`."""
    assert found.features is not None and found.patches is not None
    usual, patch = len(found.patches), owl.model.config.vision_config.patch_size
    side, inner = round(_CANVAS * usual), round(_PICTURE * usual)
    margin = (side - inner) // 2
    canvas = Image.new("RGB", (side * patch,) * 2, "grey")
    canvas.paste(picture.resize((inner * patch,) * 2, Image.Resampling.BICUBIC), (margin * patch,) * 2)
    framed = owl.at_own_size(canvas)

    inside = np.arange(side**2).reshape(side, side)[margin : margin + inner, margin : margin + inner].ravel()
    # Each new box takes the features of the first look's patch at its place, so that all features are comparable.
    places = ((np.arange(inner) + 0.5) * usual / inner).astype(int)
    return Detections(
        np.vstack([found.boxes, ((framed.boxes[inside] * side - margin) / inner).clip(0, 1)]),
        np.vstack([found.scores, _WEIGHT * framed.scores[inside] * words]),
        np.vstack([found.features, found.features[found.patches[places][:, places].ravel()]]),
        found.patches,
    )
