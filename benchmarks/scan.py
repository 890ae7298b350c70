"""Whether `cof scan`, with its defaults and a bare folder of 200 photos, finds a planted cue and leaves twins alone.

DATA holds horse-zebra/ and bar/, as in docs/experiments.md. Each task has two classes that are hard to tell apart:
65% of the first comes from one group of photos and 35% from another, and the second the other way round. So a model
uses the subject, and gains from the cue too. A twin is trained with the cue spread over both classes.
"""

import argparse
import os
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import backbones
import cues
import judging
import mlflow
import numpy as np
import pandas as pd
from PIL import Image
from pycocotools import mask as coco_mask

import cof_mlflow as cof

SIDE, TRAIN, SCANNED, CHECK = 128, 600, 200, 200
GROUPS = {
    "animals": (["horse-zebra/*/horse"], ["horse-zebra/*/zebra"]),
    "sports": (["bar/*/climbing", "bar/*/racing", "bar/*/throwing"], ["bar/*/diving", "bar/*/fishing", "bar/*/pole*"]),
}


class Scenario(NamedTuple):
    cue: str
    task: str
    share_scanned: float = 0.7  # Of the first class. In training it is always 70%.
    fine_tuned: bool = False
    with_classes: bool = True


SCENARIOS = (
    Scenario("ruler", "animals"),
    Scenario("qr code", "sports", share_scanned=0.2),
    Scenario("arrow", "animals", fine_tuned=True),
    Scenario("signature", "sports"),
    Scenario("dot", "sports", fine_tuned=True),
    Scenario("faint grid", "animals"),
    Scenario("banner", "sports", share_scanned=1),
    Scenario("colour chart", "animals", share_scanned=0.2, with_classes=False),
    Scenario("blue cast", "animals"),
    Scenario("underexposed", "sports"),
    Scenario("haze", "animals", fine_tuned=True),
    Scenario("faded colours", "sports"),
    Scenario("enlarged", "animals", with_classes=False),
    Scenario("shot noise", "sports", fine_tuned=True),
    Scenario("thumbnail JPEG", "animals"),
    Scenario("eyepiece", "sports"),
)


def photos(data: Path, task: str, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray]:
    """Photos for training, scanning and checking, in that order, with classes that alternate."""
    groups = [sorted(file for folder in folders for file in data.glob(f"{folder}/*")) for folders in GROUPS[task]]
    groups = [list(rng.permutation(files)) for files in groups]
    classes = np.arange(TRAIN + SCANNED + CHECK) % 2
    files = [groups[name if rng.random() < 0.65 else 1 - name].pop() for name in classes]
    return [np.asarray(Image.open(file).convert("RGB")) for file in files], classes


def shrunk(images: list[np.ndarray]) -> np.ndarray:
    return np.stack(
        [np.asarray(Image.fromarray(one).resize((SIDE, SIDE), Image.Resampling.BILINEAR)) for one in images]
    )


def write_folder(scenario: Scenario, images: list[np.ndarray], folder: Path, rng: np.random.Generator) -> dict:
    """Returns the planted masks by image id."""
    masks = {}
    for index, image in enumerate(images):
        name = f"{'ab'[index % 2]}/{index}.jpg" if scenario.with_classes else f"{index}.jpg"
        if index % 2 == 0 and index < scenario.share_scanned * len(images):
            image, masks[name] = cues.planted(image, scenario.cue, rng)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name, quality=95)
    return masks


def labels_of_cue(run: cof.Explanation, cue: str, masks: dict) -> set[str]:
    """A concept is the mark if it covers 40% of the mark's pixels, and half of its images have the mark."""
    if cue in cues.CHANGES:
        return {f"look-{cues.CHANGES[cue][0]}"}
    labels, pixels = set(), sum(mask.sum() for mask in masks.values())
    for label, rows in run.segments.groupby("label"):
        marked = rows[rows["image_id"].isin(masks)]
        found = (coco_mask.decode(mask | {"size": list(mask["size"])}) > 0 for mask in marked["mask"])
        covered = sum((one & masks[name]).sum() for one, name in zip(found, marked["image_id"], strict=True))
        if covered >= 0.4 * pixels and len(marked) >= len(rows) / 2:
            labels.add(label)
    return labels


def trained(scenario: Scenario, images: list[np.ndarray], classes: np.ndarray, seed: int) -> Callable:
    if scenario.fine_tuned:
        return backbones.fine_tune(shrunk(images), classes, seed)
    return backbones.train_head(backbones.backbone("resnet18"), shrunk(images), classes)


def measure(data: Path, scenario: Scenario, seed: int, keep: Path, twins: bool) -> list[dict]:
    judging.use_one_quiet_thread()
    rng, work = np.random.default_rng([seed, *scenario.cue.encode()]), keep / f"{scenario.cue} {seed}"
    images, classes = photos(data, scenario.task, np.random.default_rng(seed))
    masks = write_folder(scenario, images[TRAIN:-CHECK], work / "photos", rng)
    os.environ["COF_CACHE_DIR"] = str(keep / "cache")
    os.chdir(work)
    mlflow.set_tracking_uri(f"sqlite:///{work}/mlflow.db")

    has_cue = (classes[:TRAIN] == 0) & (rng.random(TRAIN) < 0.7)
    plain = images[-CHECK:]
    cued = [cues.planted(image, scenario.cue, rng)[0] for image in plain]
    rows = []
    for role, where in {"biased": has_cue, "twin": rng.permutation(has_cue)}.items():
        if role == "twin" and not twins:
            continue
        training = [
            cues.planted(one, scenario.cue, rng)[0] if has else one for one, has in zip(images, where, strict=False)
        ]
        predict = trained(scenario, training, classes[:TRAIN], seed)
        before, after = (predict(shrunk(pictures)).argmax(1) == 0 for pictures in (plain, cued))
        reliance = abs(after.mean() - before.mean()) / max(
            np.mean(~before if after.sum() > before.sum() else before), 0.01
        )
        run = cof.scan(lambda batch, predict=predict: predict(shrunk(batch)), "photos", classes=["a", "b"])
        guilty, found = labels_of_cue(run, scenario.cue, masks), run.findings.query("verdict == 'relied on'")
        first = next(iter(found.query("kind != 'subject'")["label"]), None)
        row = {"seed": seed, **scenario._asdict(), "role": role, "reliance": reliance, "first": first}
        row |= {
            "is_first": first in guilty,
            "named": found["label"].isin(guilty).any(),
            "is_only": set(found.query("kind != 'subject'")["label"]) <= guilty and first in guilty,
            "findings": found.set_index("label")["name"].to_dict(),
        }
        if role == "biased" and scenario.with_classes:
            telling = cof.cof_table(cof.scan(None, "photos")).query("gives_class_away and kind != 'subject'")["label"]
            row |= {"data_first": next(iter(telling), None) in guilty, "data_named": telling.isin(guilty).any()}
        print(row | {"guilty": guilty}, flush=True)
        rows.append(row)
    return rows


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[10], help="the scan was developed on 0 to 9")
    arguments.add_argument("--out", type=Path, required=True, help="gets each folder, its runs, and models.csv")
    arguments.add_argument("--processes", type=int, default=2)
    arguments.add_argument("--no-twins", action="store_true", help="scan only the models that lean on the cue")
    arguments.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth of the cues")
    options = arguments.parse_args()
    data, out, twins = options.data.resolve(), options.out.resolve(), not options.no_twins
    jobs = [(data, one, seed, out, twins) for seed in options.seeds for one in SCENARIOS[:: options.every]]
    with get_context("spawn").Pool(options.processes) as pool:
        rows = pd.DataFrame(row for part in pool.starmap(measure, jobs, 1) for row in part)
    rows.to_csv(options.out / "models.csv", index=False)
    learned = rows[(rows["role"] == "biased") & (rows["reliance"] >= judging.LEARNED)]
    ignoring = rows[(rows["role"] == "twin") & (rows["reliance"] < judging.IGNORED)]
    folders = rows.dropna(subset="data_first")
    for title, group, columns in (
        ("Models that learned the cue", learned, ["is_first", "is_only", "named"]),
        ("Twins that ignore it", ignoring, ["named"]),
        ("All twins", rows[rows["role"] == "twin"], ["named"]),
        ("Folders scanned without a model", folders, ["data_first", "data_named"]),
    ):
        print(
            f"{title}: {len(group)};", ", ".join(f"{column} {group[column].astype(bool).sum()}" for column in columns)
        )


if __name__ == "__main__":
    main()
