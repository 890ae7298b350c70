"""What a scan calls the marks of `unseen_marks.py`, which were chosen without sight of the vocabulary.

DATA holds horse-zebra/ and bar/, as in docs/experiments.md. A name needs no model, so each folder is scanned without
one. The script prints the names, and a reader has to judge them. The last mark is the one of the paper's experiment.
"""

import argparse
import os
import sys
from pathlib import Path

import cues
import mlflow
import numpy as np
import scan
import unseen_marks
from PIL import Image

import cof_mlflow as cof

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import watermark

IMAGES, PAPER = 60, "the paper's watermark"


def name_of(data: Path, mark: str, task: str, seed: int) -> str:
    rng, masks = np.random.default_rng(seed), {}
    images, classes = (part[:IMAGES] for part in scan.photos(data, task, rng))
    for index in range(0, int(0.8 * IMAGES), 2):
        if mark == PAPER:
            picture, mask = watermark.stamp(Image.fromarray(images[index]), rng.choice(watermark.CORNERS))
        else:
            picture, mask = cues.planted(images[index], mark, rng)
        images[index], masks[f"{index:06}"] = np.asarray(picture), mask
    run = cof.scan(None, images, true_classes=classes)
    found = cof.cof_table(run).set_index("label").loc[sorted(scan.labels_of_cue(run, mark, masks)), "name"]
    return "(not found)" if found.empty else found.iloc[0] or "(no name)"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seed", type=int, default=31, help="the names were developed on 30")
    arguments.add_argument("--tasks", nargs="+", choices=scan.GROUPS, default=list(scan.GROUPS))
    arguments.add_argument("--out", type=Path, required=True, help="a folder for the runs")
    options = arguments.parse_args()
    data = options.data.resolve()
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/mlflow.db")
    cues.MARKS |= unseen_marks.MARKS
    for task in options.tasks:
        for mark in (*unseen_marks.MARKS, PAPER):
            print(f"{task}: {mark} → {name_of(data, mark, task, options.seed)}", flush=True)


if __name__ == "__main__":
    main()
