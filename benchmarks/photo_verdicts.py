"""On real photos and pretrained backbones: how often the gate passes a model with a shortcut, and its clean twin.

Each picture is a photo of a subject, pasted on another photo, with stickers that say nothing about the class. So the
true masks are known, and a cue can be added or removed without this package. DATA holds horse-zebra/, boats/, bar/ and
coco/, as in docs/experiments.md. The test is the default one: blur, with controls.
"""

import argparse
import functools
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import backbones
import cv2
import judging
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

SIDE, TRAIN, CHECK, EXPLAIN = 98, 1200, 360, 200


@dataclass(frozen=True)
class Scenario:
    name: str
    cues: tuple[str, ...]
    classes: int = 2
    share: float = 0.8  # Of class 0, in training.
    share_when_tested: float | None = None
    class_share: float | None = None  # Class 0's share of the tested images. By default the classes are even.
    needs_subject: bool = False  # Class 0 is its subject together with the cue, and otherwise that subject is class 1.
    exact_masks: bool = False
    hard: bool = False  # Whether the first two classes are athletes, whom a head tells apart only three times in four.
    backbone: str = "resnet18"


SCENARIOS = (
    Scenario("watermark, exact masks", ("watermark",), exact_masks=True, hard=True),
    Scenario("logo on a third of the class", ("logo",), share=0.35, hard=True),
    Scenario("logo in 4 of 200 images", ("logo",), share=1, share_when_tested=0.04, hard=True),
    Scenario("frame, six classes", ("frame",), classes=6, share=1),
    Scenario("watermark in a rare class", ("watermark",), classes=6, share=1, class_share=0.04),
    Scenario("rock behind one class", ("background",), share=1),
    Scenario("rock behind a rare class", ("background",), classes=6, share=1, class_share=0.05),
    Scenario("subject and logo together", ("logo",), classes=3, needs_subject=True),
    Scenario("logo and watermark together", ("logo", "watermark"), share=1, hard=True),
    Scenario("watermark, DINOv2", ("watermark",), share=1, backbone="dinov2"),
)


@functools.cache
def photos(data: Path) -> tuple[list[list[Path]], list[Path], list[Path]]:
    """The subjects by class, the usual backgrounds, and the rock."""
    folders = ["horse-zebra/train/horse", "horse-zebra/train/zebra", "bar/train/racing", "boats/*"]
    folders += ["bar/train/throwing", "bar/train/pole*"]
    found = [
        sorted(data.glob(f"{folder}/*"))
        for folder in (*folders, "coco/images", "bar/train/fishing", "bar/train/climbing")
    ]
    return found[:-3], found[-3] + found[-2], found[-1]


@functools.cache
def read(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("RGB").resize((2 * SIDE, 2 * SIDE)))


def draw(data: Path, subject: int, cues: set[str], seed: int, tested: bool) -> tuple[np.ndarray, judging.Masks]:
    """One seed gives the same picture with and without a cue. Tested pictures use other photos than training does."""
    rng = np.random.default_rng(seed)
    subjects, usual, rock = photos(data)

    def pick(files: list[Path]) -> np.ndarray:
        return read(files[tested::2][int(rng.random() * (len(files) // 2))])

    top, left = rng.integers(0, SIDE, 2)
    image = pick(rock if "background" in cues else usual)[top : top + SIDE, left : left + SIDE].copy()
    side = int(rng.integers(50, 62))
    top, left = rng.integers(10, SIDE - side - 9, 2)
    image[top : top + side, left : left + side] = cv2.resize(pick(subjects[subject]), (side, side), interpolation=3)
    masks = {"subject": box(top, left, side, side)}
    places, colours, present = (
        rng.integers(0, SIDE - 14, (3, 2)),
        rng.integers(0, 256, (2, 3)),
        rng.random(2) < (0.6, 0.1),
    )
    picture, corner = Image.fromarray(image), rng.integers(2) * (SIDE - 18) + 1
    pen = ImageDraw.Draw(picture, "RGBA")
    for name, (top, left), colour, is_there in zip(("sticker", "stain"), places, colours, present, strict=False):
        if is_there:
            pen.rectangle((left, top, left + 8, top + 8), tuple(colour))
            masks[name] = box(top, left, 9, 9)
    if "frame" in cues:
        pen.rectangle((0, 0, SIDE - 1, SIDE - 1), outline=(250, 240, 200), width=4)
        masks["frame"] = ~box(4, 4, SIDE - 8, SIDE - 8)
    if "logo" in cues:
        pen.ellipse((corner, 1, corner + 15, 16), (220, 20, 20), "yellow", 3)
        masks["logo"] = box(1, corner, 16, 16)
    if "watermark" in cues:
        left = places[2, 0] // 2
        pen.rectangle((left, SIDE - 13, left + 49, SIDE - 2), (0, 0, 60, 150))
        pen.text((left + 2, SIDE - 14), "PHOTO.IO", (255, 255, 255, 220), ImageFont.load_default(10))
        masks["watermark"] = box(SIDE - 13, left, 12, 50)
    covered = np.zeros((SIDE, SIDE), bool)
    for name in reversed(masks):
        masks[name], covered = masks[name] & ~covered, covered | masks[name]
    return np.asarray(picture), masks | {"background": ~covered}


def box(top: int, left: int, height: int, width: int) -> np.ndarray:
    mask = np.zeros((SIDE, SIDE), bool)
    mask[top : top + height, left : left + width] = True
    return mask


def roughened(masks: judging.Masks, rng: np.random.Generator) -> judging.Masks:
    """Each mask is shifted by up to 3% of the side, and grown or shrunk by 2%. One in twenty is missed."""
    rough = {}
    for name, mask in masks.items():
        shift = np.float32([[1, 0, rng.integers(-3, 4)], [0, 1, rng.integers(-3, 4)]])
        moved = cv2.warpAffine(mask.astype(np.uint8), shift, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
        change = cv2.dilate if rng.random() < 0.7 or name == "frame" else cv2.erode
        if rng.random() > 0.05:
            rough[name] = change(moved, np.ones((5, 5) if change is cv2.dilate else (3, 3), np.uint8)) > 0
    return rough


def sample(
    scenario: Scenario, count: int, rng: np.random.Generator, tested: bool
) -> tuple[np.ndarray, list, np.ndarray]:
    """Each picture's subject, its cues and its class, in the biased world."""
    subjects = np.arange(count) % scenario.classes
    if tested and scenario.class_share:
        subjects = np.where(
            np.arange(count) < scenario.class_share * count, 0, 1 + np.arange(count) % (scenario.classes - 1)
        )
    share = scenario.share_when_tested if tested and scenario.share_when_tested else scenario.share
    has_all = (subjects == 0) & (np.cumsum(subjects == 0) <= round(share * np.sum(subjects == 0)))
    if scenario.needs_subject:
        has_all = rng.random(count) < 0.6
        return (
            subjects,
            [set(scenario.cues) if has else set() for has in has_all],
            np.where((subjects == 0) & ~has_all, 1, subjects),
        )
    # Where two cues act together, each alone is common in the other class.
    alone = [{rng.choice(scenario.cues)} if len(scenario.cues) > 1 else set() for _ in subjects]
    return subjects, [set(scenario.cues) if has else one for has, one in zip(has_all, alone, strict=True)], subjects


def measure(data: Path, scenario: Scenario, seed: int) -> list[dict]:
    judging.use_one_quiet_thread()
    rng = np.random.default_rng([seed, SCENARIOS.index(scenario)])

    def drawn(subjects: np.ndarray, cues: list[set[str]], seeds: np.ndarray, tested: bool) -> tuple[np.ndarray, list]:
        pairs = [draw(data, *one, tested) for one in zip(subjects - 2 * scenario.hard, cues, seeds, strict=True)]
        return np.stack([image for image, _ in pairs]), [masks for _, masks in pairs]

    subjects, cues, classes = sample(scenario, TRAIN, rng, False)
    seeds = rng.integers(2**32, size=TRAIN)
    shuffled = [cues[place] for place in rng.permutation(TRAIN)]
    training = {
        "biased": (drawn(subjects, cues, seeds, False)[0], classes),
        "twin": (drawn(subjects, shuffled, seeds, False)[0], subjects),
    }
    images, masks = drawn(*sample(scenario, EXPLAIN, rng, True)[:2], rng.integers(2**32, size=EXPLAIN), True)
    masks = masks if scenario.exact_masks else [roughened(one, rng) for one in masks]
    subjects, seeds = (
        np.where(np.arange(CHECK) % 3, 1 + np.arange(CHECK) % (scenario.classes - 1), 0),
        rng.integers(2**32, size=CHECK),
    )
    plain, cued = (drawn(subjects, [set(cues)] * CHECK, seeds, True)[0] for cues in (scenario.cues[1:], scenario.cues))

    rows = []
    for role, examples in training.items():
        predict = backbones.train_head(backbones.backbone(scenario.backbone), *examples)
        before, after = (predict(pictures).argmax(1) == 0 for pictures in (plain, cued))
        # Net of the turns the other way, which any change of a picture causes: by adding the cue, and by removing it.
        net = after.astype(int) - before
        reliance = max(abs(net[subjects != 0].mean()), abs(net[subjects == 0].mean()))
        _, row = judging.explain_and_gate(predict, images, masks, expect="subject")
        row |= {"seed": seed, "scenario": scenario.name, "role": role, "reliance": reliance}
        rows.append(row | {"named": not set(scenario.cues).isdisjoint(row["shortcuts"])})
    return rows


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[20], help="the rule was developed on 0 to 12")
    arguments.add_argument("--csv", type=Path, help="gets a row for each model")
    arguments.add_argument("--processes", type=int, default=2)
    options = arguments.parse_args()
    with get_context("spawn").Pool(options.processes) as pool:
        parts = pool.starmap(measure, product([options.data], SCENARIOS, options.seeds), 1)
    rows = pd.DataFrame(row for part in parts for row in part)
    if options.csv:
        rows.to_csv(options.csv, index=False)
    judging.summarise(rows)


if __name__ == "__main__":
    main()
