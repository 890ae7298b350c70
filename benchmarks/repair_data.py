"""The data sets of `repair.py`: photos with a planted mark or look, animals pasted on scenery, and BAR."""

import functools
from pathlib import Path
from typing import NamedTuple

import backbones
import cues
import cv2
import numpy as np
import torch
from PIL import Image
from scan import GROUPS
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

TRAIN, HELD_OUT, CHECK = 600, 200, 600
SHARE_WITH_CUE, SHARE_ALIGNED = 0.9, 0.95
_CUT_OUTS, _SIDE, _GRID = 1000, 224, 16
Random = np.random.Generator


class Photos(NamedTuple):
    images: list[np.ndarray]
    classes: np.ndarray
    groups: np.ndarray | None = None  # For pasted animals: a number for each pair of a class and a scenery.

    def part(self, start: int, stop: int | None) -> "Photos":
        return Photos(self.images[start:stop], self.classes[start:stop])

    def write(self, folder: Path, names: list[str]) -> Path:
        for index, (image, number) in enumerate(zip(self.images, self.classes, strict=True)):
            (folder / names[number]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / names[number] / f"{index}.jpg", quality=95)
        return folder


def read(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB"))


def sports(data: Path, rng: Random) -> Photos:
    """Climbing, racing and throwing against diving, fishing and vaulting. A cue pays on a task that is this hard."""
    files = [sorted(file for folder in folders for file in data.glob(f"{folder}/*")) for folders in GROUPS["sports"]]
    files, count = [rng.permutation(one) for one in files], TRAIN + HELD_OUT + CHECK
    return Photos([read(files[index % 2][index // 2]) for index in range(count)], np.arange(count) % 2)


def with_cues(photos: Photos, planted: list[str | None], rng: Random, share: float = SHARE_WITH_CUE) -> Photos:
    """`planted` has each class's cue, or None."""
    images = [
        cues.planted(image, planted[number], rng)[0] if planted[number] and rng.random() < share else image
        for image, number in zip(photos.images, photos.classes, strict=True)
    ]
    return Photos(images, photos.classes)


def bar(data: Path, rng: Random) -> tuple[list[str], Photos, Photos]:
    """The classes, a sample of the training split, and the test split, whose actions are in unusual places."""
    names = sorted(folder.name for folder in data.glob("bar/train/*"))
    splits = rng.permutation(sorted(data.glob("bar/train/*/*")))[: TRAIN + HELD_OUT], sorted(data.glob("bar/test/*/*"))
    sample, test = (
        Photos(list(map(read, files)), np.array([names.index(file.parent.name) for file in files])) for files in splits
    )
    return names, sample, test


def pasted_animals(data: Path, cache: Path, rng: Random) -> dict[str, Photos]:
    """Horses on rock and zebras under water, as in Waterbirds. No animal or scenery is in two of the splits.

    `balanced` has the held-out animals, and `check` others, on both kinds of scenery. `twin` is for the clean model.
    """
    files = [sorted(data.glob(f"horse-zebra/*/{name}/*"))[: _CUT_OUTS // 2] for name in ("horse", "zebra")]
    if not cache.exists():
        np.save(cache, _animal_masks([file for members in files for file in members]))
    masks = np.load(cache).reshape(2, -1, _SIDE, _SIDE)
    places = [rng.permutation(sorted(data.glob(f"bar/train/{name}/*"))) for name in ("climbing", "diving")]
    order, shares = rng.permutation(_CUT_OUTS // 2), np.array([0, TRAIN, TRAIN + HELD_OUT, _CUT_OUTS]) / _CUT_OUTS

    def compose(split: int, aligned: float, copies: int = 1) -> Photos:
        animals, *scenes = (one[slice(*(shares[split : split + 2] * len(one)).astype(int))] for one in (order, *places))
        images, classes, groups = [], [], []
        for place, index in enumerate(np.tile(animals, copies)):
            for number in (0, 1):
                scenery = number if place < aligned * copies * len(animals) else 1 - number
                images.append(_paste(files[number][index], masks[number, index], rng.choice(scenes[scenery]), rng))
                classes.append(number)
                groups.append(2 * number + scenery)
        return Photos(images, np.array(classes), np.array(groups))

    splits = {"train": (0, SHARE_ALIGNED), "held-out": (1, SHARE_ALIGNED), "twin": (0, 0.5), "balanced": (1, 0.5)}
    return {name: compose(*arguments) for name, arguments in splits.items()} | {"check": compose(2, 0.5, copies=2)}


def _paste(animal: Path, mask: np.ndarray, scenery: Path, rng: Random) -> np.ndarray:
    """The scenery is a corner of a photo, where its athlete seldom is."""
    photo = read(scenery)[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
    corner = int(0.45 * min(photo.shape[:2]))
    image = cv2.resize(np.ascontiguousarray(photo[:corner, :corner]), (_SIDE, _SIDE))
    (box,) = ndimage.find_objects(mask.astype(int))
    cut_out = np.dstack([cv2.resize(read(animal), (_SIDE, _SIDE)), mask * 255]).astype(np.uint8)[box]
    scale = _SIDE * rng.uniform(0.55, 0.75) / max(cut_out.shape)
    cut_out = cv2.resize(cut_out, None, fx=scale, fy=scale).astype(float)
    top, left = (rng.integers(_SIDE // 16, _SIDE - side - _SIDE // 16) for side in cut_out.shape[:2])
    window = image[top : top + cut_out.shape[0], left : left + cut_out.shape[1]]
    window[:] = window + cut_out[..., 3:] / 255 * (cut_out[..., :3] - window)
    return image


def _animal_masks(files: list[Path]) -> np.ndarray:
    """The photos have no masks. A probe learns from DINOv2's features how their middles differ from their corners."""
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval().to(backbones.DEVICE)
    square = functools.partial(cv2.resize, dsize=(_SIDE, _SIDE))
    with torch.inference_mode():
        outputs = (network(backbones.normalised(square(read(file))[None])).last_hidden_state for file in files)
        features = np.stack([output[0, 1:].cpu().numpy().reshape(_GRID, _GRID, -1) for output in outputs])
    middles, corners = (one.reshape(-1, one.shape[-1]) for one in (features[:, 7:9, 7:9], features[:, ::15, ::15]))
    probe = LogisticRegression(C=1e-4).fit(np.vstack([middles, corners]), np.repeat([1, 0], len(middles)))
    scores = probe.decision_function(features.reshape(-1, features.shape[-1])).reshape(-1, _GRID, _GRID)
    return np.stack([ndimage.binary_fill_holes(square(one) > 0.5 * one.max()) for one in scores])
