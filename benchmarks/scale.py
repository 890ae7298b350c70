"""How the whole command's time and memory grow with the number of images, and with their size.

The model is a logistic regression at 32 px, so that all of the cost is ours. The photos are made from scikit-learn's
sample picture. Run nothing else meanwhile.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import mlflow
import numpy as np
import timing
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from sklearn.datasets import load_digits, load_sample_image
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from cof_mlflow.cli.demo import _paint

SAMPLE, PHOTOS = Image.fromarray(load_sample_image("china.jpg")), 20
COMMAND = ("explain", "--model", "models:/trivial/1", "--classes", "folders", "--edit", "blur")


def crop(number: int, size: tuple[int, int]) -> Image.Image:
    left, top = np.random.default_rng(number).uniform(0, (320, 187))
    return SAMPLE.resize(size, Image.Resampling.BILINEAR, (left, top, left + 320, top + 240))


def write(folder: str, count: int, size: tuple[int, int]) -> list[Path]:
    files = [Path(folder, "ab"[number % 2], f"{number}.jpg") for number in range(count)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        crop(number, size).save(file, quality=90)
    return files


def trivial_inputs() -> np.ndarray:
    return np.stack([np.ravel(crop(number, (32, 32))) / 255 for number in range(200)])


def log(name: str, estimator: object, **settings: object) -> None:
    metadata = {"cof": {"preprocess": "unit", "resize": 32} | settings}
    # Not with skops, which imports every installed framework when it loads, and would hide our cost behind that.
    options = {"serialization_format": "cloudpickle", "metadata": metadata, "pip_requirements": []}
    mlflow.sklearn.log_model(estimator, name=name, registered_model_name=name, **options)


def write_masks(files: list[Path], width: int, height: int, out: str, each: int = 30, labels: int = 10) -> None:
    """Ellipses in each photo, which take the labels in turn. Thirty together have about the photo's area."""
    angles, annotations = np.linspace(0, 2 * np.pi, 40), []
    for number in range(len(files)):
        rng = np.random.default_rng(number)
        for index in range(each):
            points = rng.uniform(0.1, 0.9, 2) + rng.uniform(0.04, 0.17, 2) * np.c_[np.cos(angles), np.sin(angles)]
            (rle,) = coco_mask.frPyObjects([(points * (width, height)).ravel().tolist()], height, width)
            drawn = {"size": rle["size"], "counts": rle["counts"].decode()}
            label = (number * each + index) % labels
            annotations.append({"image_id": number, "category_id": label, "segmentation": drawn})
    images = [{"id": number, "file_name": file.name} for number, file in enumerate(files)]
    categories = [{"id": number, "name": f"thing {number}"} for number in range(labels)]
    Path(out).write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def many_images(fewest: int, *command: object) -> None:
    """Each image has nine segments."""
    costs = []
    for count in (fewest, 10 * fewest):
        write(f"many-{count}", count, (64, 48))
        costs.append(timing.cof(*command, "--data", f"many-{count}"))
        print(f"{count} images: {costs[-1].seconds:.1f} s, {costs[-1].peak_mb:.0f} MB", flush=True)
    few, many = costs
    print(f"Ratios: {many.seconds / few.seconds:.2f} in time, {many.peak_mb / few.peak_mb:.2f} in memory")


def many_images_with_ten_classes_each(fewest: int) -> None:
    rows, classes = trivial_inputs(), [f"class {number}" for number in range(10)]
    truth = np.random.default_rng(0).random((len(rows), len(classes))) < 0.3
    estimator = OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(rows, truth)
    log("multilabel", estimator, outputs="multilabel", classes=classes)
    many_images(fewest, "explain", "--model", "models:/multilabel/1", "--segmenter", "grid:3")


def many_labels() -> None:
    files = write("labelled", 5_000, (64, 48))
    for labels in (20, 2_000):
        write_masks(files, 64, 48, "masks.json", each=5, labels=labels)
        cost = timing.cof(*COMMAND, "--data", "labelled", "--segmenter", "masks:masks.json")
        print(f"5,000 images of 5 segments, {labels} labels: {cost.cpu_seconds:.0f} CPU s, {cost.peak_mb:.0f} MB")


def large_photos() -> None:
    for size in ((640, 480), (4000, 3000)):
        files = write(f"photos-{size[0]}", PHOTOS, size)
        write_masks(files, *size, f"masks-{size[0]}.json")
    start = time.perf_counter()
    for file in files:
        np.asarray(ImageOps.exif_transpose(Image.open(file)))
    print(f"Decoding {PHOTOS} photos of 12 MP: {(decoding := time.perf_counter() - start):.1f} s")
    # The last shows how much of the others is the start of the command.
    for flags in (["--no-controls"], [], ["--no-controls", "--limit", "1"]):
        small, large = (
            timing.cof(*COMMAND, "--data", f"photos-{width}", "--segmenter", f"masks:masks-{width}.json", *flags)
            for width in (640, 4000)
        )
        print(
            f"{flags or 'With controls'}: {small.seconds:.1f} s at 640 px; {large.seconds:.1f} s and "
            f"{large.peak_mb:.0f} MB at 12 MP, or {(large.seconds - decoding) / small.seconds:.2f} x after decoding",
            flush=True,
        )


def write_digits(folder: Path, count: int) -> Path:
    """The demo's digits, with noise in their ink so that no two files are alike."""
    digits, rng = load_digits(), np.random.default_rng(0)
    for index, source in enumerate(rng.integers(len(digits.target), size=count)):
        ink = (digits.images[source] * rng.uniform(0.8, 1, (8, 8)))[None]
        (folder / str(digit := digits.target[source])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(_paint(ink, digit[None])[0]).save(folder / str(digit) / f"{index}.png")
    return folder


def repair_on_many_images() -> None:
    timing.cof("demo")
    for count in (10_000, 100_000):
        cost = timing.cof("repair", "models:/digits/1", "--data", write_digits(Path(str(count)), count))
        print(f"{count:,} training images: {cost.peak_mb:.0f} MiB at the peak, in {cost.seconds:.0f} s.", flush=True)


def main() -> None:
    parts = {
        "many": lambda: many_images(options.images, *COMMAND, "--segmenter", "grid:3"),
        "multilabel": lambda: many_images_with_ten_classes_each(options.images),
        # A grid stands in for the concepts, whose backbone would take hours. All that reads the segments is the same.
        "scan": lambda: many_images(options.images, "scan", *COMMAND[1:], "--segmenter", "grid:3"),
        "labels": many_labels,
        "large": large_photos,
        "repair": repair_on_many_images,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--images", type=int, default=20_000, help="the smaller of two runs, of which one is tenfold")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        log("trivial", LogisticRegression(max_iter=1000).fit(trivial_inputs(), np.arange(200) % 2))
        print(f"cof --help: {timing.cof('--help').seconds:.2f} s")
        for part in [options.only] if options.only else parts:
            parts[part]()


if __name__ == "__main__":
    main()
