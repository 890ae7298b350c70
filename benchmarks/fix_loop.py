"""The whole loop on photos, with no masks: scan, review, augment, retrain, compare and gate.

DATA holds horse-zebra/, as in docs/experiments.md. A pretrained ResNet-18 is fine-tuned on photos in which most horses
have a mark and most zebras have a look. What the cues do to each model is then measured without this package, by adding
them to other photos.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import backbones
import cues
import cv2
import judging
import mlflow
import numpy as np
import pandas as pd
from PIL import Image
from scan import shrunk

import cof_mlflow as cof
from cof_mlflow.config.shortcut_test import cue_kinds

CLASSES = ["horse", "zebra"]
TRAIN, SCANNED, CHECK = 600, 300, 800
SHARE_WITH_CUE = 0.9
MAX_FIXES = 2  # A strong cue can hide a weaker one until it is fixed.
Predict = Callable[[np.ndarray], np.ndarray]


def read(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB"))


def draw_photos(data: Path, rng: np.random.Generator) -> list[np.ndarray]:
    """Horses and zebras in turn."""
    files = [rng.permutation(sorted(data.glob(f"horse-zebra/*/{name}/*"))) for name in CLASSES]
    return [read(files[index % 2][index // 2]) for index in range(TRAIN + SCANNED + CHECK)]


def write_folder(images: list[np.ndarray], folder: str, planted: list | None, rng: np.random.Generator) -> Path:
    """`planted` has each class's cue, or None."""
    for index, image in enumerate(images):
        if planted and planted[index % 2] and rng.random() < SHARE_WITH_CUE:
            image = cues.planted(image, planted[index % 2], rng)[0]
        file = Path(folder, CLASSES[index % 2], f"{index}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file, quality=95)
    return Path(folder)


def train(folder: Path, seed: int) -> Predict:
    files = sorted(folder.glob("*/*"))
    classes = np.array([CLASSES.index(file.parent.name) for file in files])
    return backbones.fine_tune(shrunk([read(file) for file in files]), classes, seed)


def scan(predict: Predict, folder: Path, test: str | None = None) -> cof.Explanation:
    return cof.scan(lambda batch: predict(shrunk(batch)), folder, classes=CLASSES, test=test)


def review(run: cof.Explanation) -> cof.Explanation:
    """In place of a person, it accepts the concepts that the scan itself takes for the subject."""
    subjects = [label for label, kind in cue_kinds(run.test).items() if kind == "subject"]
    return cof.review(run, expect=subjects, out="scan.yaml")


def with_cues(images: list[np.ndarray], planted: list[str], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The photos as they are, with each cue, and with the patch that is left where the mark is painted out."""
    marked = [cues.planted(image, planted[0], rng) for image in images]
    versions = {
        "plain": images,
        "mark": [image for image, _ in marked],
        "look": [cues.planted(image, planted[1], rng)[0] for image in images],
        "patch": [cv2.inpaint(image, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA) for image, mask in marked],
    }
    return {name: shrunk(pictures) for name, pictures in versions.items()}


def measure(predict: Predict, versions: dict[str, np.ndarray]) -> dict[str, float]:
    """The accuracy without cues, and the share of each class's correct photos that each addition turns."""
    truth = np.arange(CHECK) % 2
    right = {name: predict(pictures).argmax(1) == truth for name, pictures in versions.items()}
    plain = right.pop("plain")
    return {"accuracy": plain.mean()} | {
        f"{cue} turns {name}s": 1 - still[plain & (truth == number)].mean()
        for cue, still in right.items()
        for number, name in enumerate(CLASSES)
    }


def loop(data: Path, planted: list[str], seed: int, work: Path) -> list[dict]:
    work.mkdir(parents=True)
    os.chdir(work)
    mlflow.set_tracking_uri(f"sqlite:///{work}/mlflow.db")
    rng = np.random.default_rng(seed)
    photos = draw_photos(data, rng)
    training = write_folder(photos[:TRAIN], "train", planted, rng)
    held_out = write_folder(photos[TRAIN:-CHECK], "held-out", planted, rng)

    models = {"without cues": train(write_folder(photos[:TRAIN], "clean", None, rng), seed)}
    models["v1"] = train(training, seed)
    runs, balanced = {"v1": review(scan(models["v1"], held_out))}, []
    while True:
        name, run = list(runs.items())[-1]
        print(f"\nSeed {seed}, {name}:", run.findings.iloc[:, :6].to_string(index=False), sep="\n", flush=True)
        new = [label for label in run.findings.query("verdict == 'shortcut'")["label"] if label not in balanced]
        if not new or len(runs) > MAX_FIXES:
            break
        balanced, name = balanced + new, f"v{len(runs) + 1}"
        print(cof.augment(run, training, label=balanced, out=f"balanced-{name}").to_string(index=False))
        models[name] = train(Path(f"balanced-{name}"), seed)
        runs[name] = scan(models[name], held_out, "scan.yaml")
        print(*cof.compare(run, runs[name]).findings, sep="\n")

    gates = {name: cof.gate(run, no_shortcuts=True) for name, run in runs.items()}
    print(*(check.reason for check in gates[name].checks), sep="\n", flush=True)
    versions = with_cues(photos[-CHECK:], planted, rng)
    return [
        {"seed": seed, "model": name, "gate passed": bool(gates[name]) if name in gates else None}
        | measure(predict, versions)
        for name, predict in models.items()
    ]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="it was developed on seed 99")
    arguments.add_argument("--mark", choices=cues.MARKS, default="colour chart")
    arguments.add_argument("--look", choices=cues.CHANGES, default="blue cast")
    arguments.add_argument("--out", type=Path, required=True, help="a new folder, for each seed's pictures and runs")
    options = arguments.parse_args()
    judging.use_one_quiet_thread()
    data, out, planted = options.data.resolve(), options.out.resolve(), [options.mark, options.look]
    for seed in options.seeds:
        table = pd.DataFrame(loop(data, planted, seed, out / str(seed)))
        print("", table.to_string(index=False, float_format="{:.1%}".format), sep="\n", flush=True)


if __name__ == "__main__":
    main()
