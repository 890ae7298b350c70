"""Two measurements on COCO photos: the `prompt` segmenter's masks, and how many photos each search explains.

COCO is a folder with images/, panoptic_val2017/ and panoptic_val2017.json.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import timing
from PIL import Image

import cof_mlflow as cof
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.core.segment import Context

HERE = Path(__file__).resolve().parent
COCO_LABELS = {
    "person": ["person"],
    "sky": ["sky-other"],
    "grass": ["grass", "playingfield"],
    "tree": ["tree"],
    "water": ["sea", "river", "water-other"],
    "road": ["road", "pavement"],
    "snow": ["snow"],
    "rock": ["rock", "mountain"],
    "building": ["building-other", "house"],
    "sand": ["sand", "dirt"],
}


def prompt(coco: Path) -> None:
    """The mean IoU on every second photo. The segmenter's constants were tuned on the others."""
    asked = {"kind": "prompt", "words": list(COCO_LABELS)}
    test = cof.ShortcutTest(segmenters=[asked, f"masks:{coco / 'panoptic_val2017.json'}"])
    segmenter, truth = (kind.build() for kind in test.segmenters)
    photos, pixels = sorted((coco / "images").glob("*.jpg"))[1::2], np.zeros((len(COCO_LABELS), 3))
    start = time.process_time()
    for photo in photos:
        image, context = np.asarray(Image.open(photo).convert("RGB")), Context(photo.name, rng_for(photo.name))
        found = segmenter(image, context=context)
        known, empty = truth(image, context=context), np.zeros(image.shape[:2], bool)
        for row, (word, labels) in zip(pixels, COCO_LABELS.items(), strict=True):
            ours = np.any([empty, *(segment.mask for segment in found if segment.label == word)], axis=0)
            theirs = np.any([empty, *(segment.mask for segment in known if segment.label in labels)], axis=0)
            row += (ours & theirs).sum(), (ours | theirs).sum(), theirs.sum()

    scores = {word: both / either for word, (both, either, true) in zip(COCO_LABELS, pixels, strict=True) if true}
    print(", ".join(f"{word} {score:.2f}" for word, score in scores.items()))
    print(f"Mean IoU {np.mean(list(scores.values())):.3f} over {len(scores)} words in {len(photos)} photos")
    print(f"{(time.process_time() - start) / len(photos):.1f} CPU seconds for each photo")


def searches(coco: Path) -> None:
    model = timing.python(HERE.parent / "examples/register_resnet50.py").output.split()[-1]
    options = {"segmenter": f"masks:{coco}/panoptic_val2017.json", "no_controls": True, "no_attach": True}
    for search in ("labels", "sets"):  # Apart, because together the second builds on the first.
        run = cof.explain(model, coco / "images", search=search, **options)
        metrics, singles = run.metrics, 1 + (run.results["role"] == "segment").sum() / len(run.images)
        print(f"single: {metrics['cof_counterfactual_rate']:.0%} at {singles:.1f} calls per image")
        print(f"{search}: {metrics['cof_coverage']:.0%} at {singles + metrics['cof_search_calls_per_image']:.1f}")
        sizes = run.results.query("role == 'set' and counterfactual")["segments"].map(len)
        print("Sets by size:", sizes.value_counts().sort_index().to_dict())
        print(cof.cof_table(run, sets=True, top=5).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["prompt", "searches"])
    parser.add_argument("coco", type=lambda path: Path(path).resolve(), metavar="COCO")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        (prompt if options.measurement == "prompt" else searches)(options.coco)
