"""Models that learned a mark, scanned on photos without it: how many `--train` finds, and how many the probes find.

DATA holds bar/, as in docs/experiments.md. Each model is a pretrained ResNet-18, fine-tuned whole. What a mark does to
a model is measured without this package.
"""

import argparse
from pathlib import Path

import cues
import numpy as np
import repair_data
import unseen_marks
from repair import Seed
from repair_data import HELD_OUT, TRAIN, Photos

import cof_mlflow as cof
from cof_mlflow.imaging import rle

cues.MARKS |= unseen_marks.MARKS
MARKS = [
    "ruler",
    "qr code",
    "arrow",
    "signature",
    "dot",
    "banner",
    "copyright watermark",
    "sale badge",
    "coin",
    "cloud",
]
FINDINGS = ("relied on", "shortcut")


def marked(photos: Photos, mark: str, rng: np.random.Generator) -> tuple[Photos, dict[int, np.ndarray]]:
    """The photos with the mark on most of the first class, and its masks by the photo's number."""
    images, masks = list(photos.images), {}
    for index in np.flatnonzero((photos.classes == 0) & (rng.random(len(images)) < repair_data.SHARE_WITH_CUE)):
        images[index], masks[index] = cues.planted(images[index], mark, rng)
    return Photos(images, photos.classes), masks


def coverage(run: cof.Explanation, label: str, masks: dict[int, np.ndarray]) -> float:
    """The share of the mark that lies in a concept's masks, in the training images that have the concept."""
    own = run.training_segments.query("label == @label")
    shares = [
        rle.region(mask).mask[masks[index]].mean() if (index := int(Path(image_id).stem)) in masks else 0
        for image_id, mask in zip(own["image_id"], own["mask"], strict=True)
    ]
    return float(np.mean(shares or [0]))


def measure(seed: Seed, mark: str, *, train_only: bool) -> None:
    photos, name = repair_data.sports(seed.data, np.random.default_rng(seed.seed)), mark.replace(" ", "-")
    rng = np.random.default_rng([seed.seed, MARKS.index(mark)])
    training, masks = marked(photos.part(0, TRAIN), mark, rng)
    network = seed.trained(name, training)
    if train_only:
        return
    check = photos.part(TRAIN + HELD_OUT, None)
    with_mark = repair_data.with_cues(check, [mark, mark], rng, share=1)
    before, after = (np.mean(seed.predict(network, one) == 1) for one in (check, with_mark))
    held_out = photos.part(TRAIN, TRAIN + HELD_OUT).write(Path(f"{name}-held-out"), ["a", "b"])
    folder = training.write(Path(f"{name}-train"), ["a", "b"])
    run = cof.scan(seed.register(network, name, ["a", "b"]), held_out, train=folder)
    found = run.findings.query("verdict in @FINDINGS and `class` == 'a'")
    on_mark = [
        row
        for row in found.query("kind in ('artefact', 'detail')").itertuples()
        if coverage(run, row.label, masks) > 0.5
    ]
    calls = run.results["label"].str.startswith("probe-").sum() / (len(run.results) + len(run.images))
    print(
        f"{mark}: it turns {1 - after / before:.0%}. Found as {[(row.label, row.name) for row in on_mark]}.",
        f"Probes: {list(found.loc[found['kind'] == 'probe', 'label'])}, with {calls:.1%} of the edited pictures.",
        run.findings[["label", "name", "kind", "verdict", "class"]].to_string(index=False),
        sep="\n",
        flush=True,
    )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seed", type=int, default=40, help="it was developed on seed 99")
    arguments.add_argument("--marks", nargs="+", choices=MARKS, default=MARKS)
    arguments.add_argument("--train-only", action="store_true", help="train the models, and stop")
    arguments.add_argument("--out", type=Path, required=True, help="a folder for the pictures, models and runs")
    options = arguments.parse_args()
    seed = Seed(options.data.resolve(), options.seed, 96, options.out.resolve() / str(options.seed))
    for mark in options.marks:
        measure(seed, mark, train_only=options.train_only)


if __name__ == "__main__":
    main()
