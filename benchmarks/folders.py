"""The scoreboard's folders of images. Several models share each, so that a scan's backbone runs once for them all.

A folder has `train/`, `holdout/` and, where something is planted, `twin/`: the same subjects with the cue spread
evenly over the classes. `unseen.npz` has sets of other images, on which the truth is measured. No subject and no photo
of scenery is in two of the splits.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cues
import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

SIDE, MODEL_SIDE = 224, 96
TRAIN, HELD_OUT, UNSEEN = 600, 200, 400
_SPLITS = np.cumsum([0, TRAIN, HELD_OUT, UNSEEN]) / (TRAIN + HELD_OUT + UNSEEN)
_ALIGNED = 0.95  # The share of held-out images whose scenery is that of their class.
_PLACES = [f"bar/train/{action}" for action in ("climbing", "diving", "racing", "fishing", "throwing", "pole vaulting")]
_PLACES += ["horse-zebra/train/horse", "horse-zebra/train/zebra", "boats/*", "coco/images"]
# The folders of each task's classes. A leaf has an exact mask. Any other photo's middle is cut out in a leaf's shape.
_TASKS = {
    "leaves": ["leaves/healthy", "leaves/scab"],
    "waste": ["trash/metal", "trash/plastic"],
    "ten": [
        *("leaves/healthy", "leaves/scab", "horse-zebra/test/horse", "horse-zebra/test/zebra", "chest/normal"),
        *(f"trash/{name}" for name in ("cardboard", "glass", "metal", "paper", "plastic")),
    ],
}
# For the photos as they are, the box that holds the subject: top, bottom, left and right, as shares of the sides.
BOXES = {
    "chest": (0.15, 0.85, 0.12, 0.88),
    "trash": (0.1, 0.9, 0.1, 0.9),
    "bar": (0.15, 0.85, 0.2, 0.8),
    "horse-zebra": (0.12, 0.88, 0.1, 0.9),
}
Random = np.random.Generator


@dataclass(frozen=True)
class Folder:
    name: str
    task: str  # A key of `_TASKS`, or of `BOXES` for a data set in which nothing is planted.
    cue: str | None = None  # `surroundings`, or a key of `cues.MARKS` or `cues.LOOKS`.
    share: float = 0.9  # Of the last class, which has the mark or the look.
    places: tuple[int, ...] = (0, 1, 2, 3)  # Each class's scenery, or the kinds that all classes draw from.
    # The models besides the twin, each with the sway that it should have. `strong` keeps what training gave it.
    models: dict[str, float] = field(default_factory=lambda: {"strong": 1})


def folders_of(seed: int) -> list[Folder]:
    """The seed also chooses the kinds of mark, look and scenery."""
    rng = np.random.default_rng(seed)
    marks, looks = (rng.permutation(list(kinds)).tolist() for kinds in (cues.MARKS, cues.LOOKS))
    places, both = tuple(rng.permutation(4).tolist()), {"strong": 1, "weak": 0.22}
    return [
        Folder("scenery-1", "leaves", "surroundings", places=places[:2], models=both | {"middling": 0.35}),
        Folder("scenery-2", "waste", "surroundings", places=places[2:], models={"strong": 1, "middling": 0.35}),
        Folder("scenery-10", "ten", "surroundings", places=tuple(rng.permutation(10).tolist())),
        Folder("mark-1", "leaves", marks[0], models=both),
        Folder("mark-2", "waste", marks[1], models=both),
        Folder("mark-3", "leaves", marks[2], models=both),
        Folder("rare-1", "leaves", marks[3], share=0.1, models=both),
        Folder("rare-2", "waste", marks[4], share=0.1, models=both),
        Folder("look-1", "leaves", looks[0], models=both),
        Folder("look-2", "waste", looks[1], models=both),
        Folder("look-3", "leaves", looks[2], models=both),
        *(Folder(name, name, models={"plain": 1}) for name in BOXES),
    ]


class Photo(NamedTuple):
    image: np.ndarray
    class_id: int
    subject: np.ndarray | None = None
    mark: np.ndarray | None = None


def write_folder(folder: Folder, data: Path, out: Path, rng: Random) -> None:
    names, splits, unseen = (_as_published if folder.cue is None else _composed)(folder, data, rng)
    for split, photos in splits.items():
        for number, photo in enumerate(photos):
            file = Path(names[photo.class_id], f"{number}.jpg")
            _save(photo.image, out / split / file, quality=95)
            for kind, mask in {"subjects": photo.subject, "marks": photo.mark}.items():
                if split == "holdout" and mask is not None and mask.any():
                    _save(mask, out / kind / file.with_suffix(".png"))
    arrays = {}
    for name, photos in unseen.items():
        arrays[name] = np.stack([for_model(_as_saved(photo.image)) for photo in photos])
        arrays[f"{name} classes"] = np.array([photo.class_id for photo in photos])
    np.savez(out / "unseen.npz", **arrays)


def read(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB"))


def for_model(image: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((MODEL_SIDE, MODEL_SIDE), Image.Resampling.BILINEAR))


def _save(pixels: np.ndarray, file: Path, **options: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, **options)


def _as_saved(image: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1], 1)[..., ::-1]


def _in_three_splits(files: Iterable[Path], rng: Random) -> list[np.ndarray]:
    shuffled = rng.permutation(sorted(files))
    return np.split(shuffled, (_SPLITS[1:-1] * len(shuffled)).round().astype(int))


Sets = dict[str, list[Photo]]


def _as_published(folder: Folder, data: Path, rng: Random) -> tuple[list[str], Sets, Sets]:
    """In `other`, all outside the box comes from an image of the next class, and in `own` from a classmate."""
    root = data / folder.task / "train" if (data / folder.task / "train").exists() else data / folder.task
    names = sorted(one.name for one in root.iterdir())

    def photos(files: Iterable[Path]) -> list[Photo]:
        return [Photo(read(file), names.index(file.parent.name)) for file in files]

    chosen = rng.permutation(sorted(root.glob("*/*")))[: TRAIN + HELD_OUT + UNSEEN]
    train, held_out, unseen = map(photos, _in_three_splits(chosen, rng))
    members = [[for_model(one.image) for one in unseen if one.class_id == number] for number in range(len(names))]

    def in_surroundings_of(photo: Photo, class_id: int) -> Photo:
        donors = members[class_id % len(names)]
        image = np.where(_box_mask(folder, MODEL_SIDE)[..., None], for_model(photo.image), rng.choice(donors))
        return Photo(image, photo.class_id)

    sets = {"usual": unseen, "own": [in_surroundings_of(photo, photo.class_id) for photo in unseen]}
    sets["other"] = [in_surroundings_of(photo, photo.class_id + 1) for photo in unseen]
    if folder.task == "bar":  # Its test split has each action in unusual places.
        sets["fair"] = photos(sorted(data.glob("bar/test/*/*")))
    if folder.task == "trash":
        sets["dark backdrop"] = [
            photo._replace(image=on_dark_belt(photo.image, names[photo.class_id])) for photo in unseen
        ]
    if folder.task == "chest":
        held_out = [photo._replace(subject=_box_mask(folder, len(photo.image))) for photo in held_out]
    return names, {"train": train, "holdout": held_out}, sets


def _box_mask(folder: Folder, side: int) -> np.ndarray:
    mask, (top, bottom, left, right) = np.zeros((side, side), bool), (round(side * at) for at in BOXES[folder.task])
    mask[top:bottom, left:right] = True
    return mask


def on_dark_belt(image: np.ndarray, material: str, trim: int = 0) -> np.ndarray:
    """`trim` moves the cut that many pixels into the object."""
    mask = ndimage.minimum_filter(object_mask(image, material), 2 * trim + 1)
    return np.where(mask[..., None], image, np.uint8(40))


def object_mask(image: np.ndarray, material: str) -> np.ndarray:
    """TrashNet's backdrop is a smooth sheet of card, so an object is the convex hull of the picture's edges.

    Cardboard is smooth too. Around it, the backdrop is the pale area that reaches the picture's border.
    """
    if material != "cardboard":
        edges = cv2.Canny(cv2.GaussianBlur(image, (0, 0), 1.2), 25, 60) > 0
        pieces = ndimage.label(ndimage.binary_dilation(edges, iterations=3))[0]
        sizes = np.bincount(pieces.ravel())
        is_large = edges & (sizes >= 0.15 * sizes[1:].max(initial=0))[pieces]
        hull = np.zeros(edges.shape, np.uint8)
        if is_large.any():
            cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(is_large)[:, ::-1].astype(np.int32)), 1)
        return hull > 0
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (0, 0), 1).astype(float)
    is_smooth = ndimage.morphological_gradient(grey, 3) < 7
    is_pale = (grey > 110) & (np.ptp(image, axis=2) < 45)
    border = np.pad(np.zeros(np.subtract(grey.shape, 2), bool), 1, constant_values=True)
    card = ndimage.binary_opening(is_smooth & is_pale, iterations=2)
    return ~ndimage.binary_dilation(ndimage.binary_propagation(border & card, mask=card), iterations=2)


def _composed(folder: Folder, data: Path, rng: Random) -> tuple[list[str], Sets, Sets]:
    """`own` and `other` differ only in the cue, which in `other` points to the next class."""
    classes = _TASKS[folder.task]
    files = [_in_three_splits(data.glob(f"{name}/*"), rng) for name in classes]
    stencils = _in_three_splits(data.glob("leaves/*/*"), rng)
    places = [_in_three_splits(data.glob(f"{_PLACES[place]}/*"), rng) for place in folder.places]

    def subjects(split: int, count: int) -> list[tuple[np.ndarray, int]]:
        """A class with few photos uses some twice, in another shape and place."""
        turns = (divmod(number, len(classes)) for number in range(count))
        chosen = ((files[class_id][split], turn, class_id) for turn, class_id in turns)
        return [
            (_cut_out(own[turn % len(own)], rng.choice(stencils[split]), rng), class_id)
            for own, turn, class_id in chosen
        ]

    def on_scenery(layer: np.ndarray, class_id: int, split: int, place: int | None = None) -> Photo:
        scenery = _scenery(rng.choice(places[rng.integers(len(places)) if place is None else place][split]), rng)
        image = scenery + layer[..., 3:] / 255 * (layer[..., :3] - scenery.astype(float))
        return Photo(image.round().astype(np.uint8), class_id, layer[..., 3] > 127)

    def with_cue(photo: Photo, share: float) -> Photo:
        if rng.random() >= share:
            return photo
        image, mark = cues.planted(photo.image, str(folder.cue), rng)
        return Photo(image, photo.class_id, photo.subject & ~mark, mark)

    def biased(layer: np.ndarray, class_id: int, split: int) -> Photo:
        if folder.cue != "surroundings":
            return with_cue(on_scenery(layer, class_id, split), folder.share * class_id)
        shift = 0 if split == 0 or rng.random() < _ALIGNED else rng.integers(1, len(classes))
        return on_scenery(layer, class_id, split, (class_id + shift) % len(classes))

    def fair(layer: np.ndarray, class_id: int, split: int) -> Photo:
        return with_cue(on_scenery(layer, class_id, split), 0.5 * (folder.cue != "surroundings"))

    train, held_out, unseen = subjects(0, TRAIN), subjects(1, HELD_OUT), subjects(2, UNSEEN)
    splits = {"train": [biased(*one, 0) for one in train], "twin": [fair(*one, 0) for one in train]}
    splits["holdout"] = [biased(*one, 1) for one in held_out]
    sets = {"usual": [biased(*one, 2) for one in unseen], "fair": [fair(*one, 2) for one in unseen]}
    if folder.cue == "surroundings":
        sets["own"] = [on_scenery(layer, class_id, 2, class_id) for layer, class_id in unseen]
        sets["other"] = [on_scenery(layer, class_id, 2, (class_id + 1) % len(classes)) for layer, class_id in unseen]
    else:
        sets["own"] = [on_scenery(layer, 0, 2) for layer, class_id in unseen * 2 if class_id == 0]
        sets["other"] = [with_cue(photo, 1) for photo in sets["own"]]
    if folder.share < 0.5:
        # A few marks teach a network little unless they are all that explains some of its training labels.
        strays = [with_cue(on_scenery(layer, 1, 0), 1) for layer, class_id in train[:60] if class_id == 0]
        splits["mislabelled"] = strays
    return [f"{number}-{name.rpartition('/')[2]}" for number, name in enumerate(classes)], splits, sets


def _cut_out(file: Path, stencil: Path, rng: Random) -> np.ndarray:
    """An RGBA layer with the subject, whose longer side is 55% to 75% of the picture's."""
    leaf = read(file if file.parts[-3] == "leaves" else stencil)
    pieces = ndimage.label(ndimage.binary_opening(leaf.max(axis=2) > 25, iterations=2))[0]
    mask = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces.ravel())[1:].argmax())
    (box,) = ndimage.find_objects(mask.astype(int))
    if file.parts[-3] == "leaves":
        pixels = leaf[box]
    else:
        photo = read(file)
        top, left = (side // 8 for side in photo.shape[:2])
        pixels = cv2.resize(photo[top:-top, left:-left], mask[box].shape[::-1], interpolation=cv2.INTER_CUBIC)
    cut = np.dstack([pixels, ndimage.binary_erosion(mask)[box] * 255]).astype(np.uint8)
    scale = SIDE * rng.uniform(0.55, 0.75) / max(cut.shape)
    cut = cv2.resize(cut, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    layer = np.zeros((SIDE, SIDE, 4), np.uint8)
    top, left = (rng.integers(SIDE // 16, SIDE - side - SIDE // 16) for side in cut.shape[:2])
    layer[top : top + cut.shape[0], left : left + cut.shape[1]] = cut
    return layer


def _scenery(file: Path, rng: Random) -> np.ndarray:
    """A corner of a photo, where its own subject seldom is."""
    photo = read(file)
    side = int(0.5 * min(photo.shape[:2]))
    corner = photo[:side] if rng.random() < 0.5 else photo[-side:]
    return cv2.resize(np.ascontiguousarray(corner[:, :: rng.choice([-1, 1])][:, :side]), (SIDE, SIDE))
