"""How often the probes accuse a model that was trained without any mark, and whether adding the mark confirms that.

DATA holds bar/ and horse-zebra/, as in docs/experiments.md. Each model is a linear head on a frozen ResNet-18. The
probes run without the rest of a scan, which gives them more model calls and a larger share of the chance of error.
"""

import argparse
from pathlib import Path

import backbones
import cv2
import numpy as np
import repair_data

import cof_mlflow as cof
from cof_mlflow.probes import BUILT_IN, probes_by_label
from cof_mlflow.verdicts.rule import MARGIN

SIDE, TRAIN, HELD_OUT, CHECK = 96, 400, 200, 300
TASKS = (["bar/train/*"], ["horse-zebra/train/*"], ["bar/train/climbing", "bar/train/fishing", "bar/train/throwing"])


def measure(data: Path, seed: int) -> tuple[int, int]:
    """The number of probe findings, and of those that do not turn 5% of other photos to their class."""
    folders = sorted(folder for pattern in TASKS[seed % len(TASKS)] for folder in data.glob(pattern))
    files = np.random.default_rng(seed).permutation([file for folder in folders for file in sorted(folder.iterdir())])
    files = files[: TRAIN + HELD_OUT + CHECK]
    images = np.stack(
        [cv2.resize(repair_data.read(file), (SIDE, SIDE), interpolation=cv2.INTER_AREA) for file in files]
    )
    classes = np.array([folders.index(file.parent) for file in files])
    model = backbones.train_head(backbones.backbone("resnet18"), images[:TRAIN], classes[:TRAIN])
    test = cof.ShortcutTest(segmenters="grid:1", probes="all")
    run = cof.explain(model, images[TRAIN : TRAIN + HELD_OUT], test=test, no_samples=True)
    probes, check = run.findings.query("kind == 'probe'"), images[TRAIN + HELD_OUT :]
    before, pulls = model(check).argmax(1), {}
    for label, name in probes.query("verdict == 'relied on'")[["label", "class"]].to_numpy():
        probe, others = probes_by_label(BUILT_IN)[label], check[before != int(name)]
        marked = np.stack([probe.drawn(image, "check", number)[1].onto(image) for number, image in enumerate(others)])
        pulls[label] = round(float(np.mean(model(marked).argmax(1) == int(name))), 2)
    print(seed, "found", pulls, "suspected", list(probes.query("verdict == 'suspected'")["label"]), flush=True)
    return len(pulls), sum(pull <= MARGIN for pull in pulls.values())


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=range(20))
    options = arguments.parse_args()
    found, false = np.count_nonzero([measure(options.data, seed) for seed in options.seeds], axis=0)
    print(f"Of {len(options.seeds)} models, {found} have a probe finding, and {false} an unconfirmed one.")


if __name__ == "__main__":
    main()
