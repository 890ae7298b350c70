"""The peak memory of `cof repair` on the demo's model, with 10,000 training images and with 100,000."""

import tempfile
from pathlib import Path

import numpy as np
import timing
from PIL import Image
from sklearn.datasets import load_digits

from cof_mlflow.cli.demo import _paint


def write_digits(folder: Path, count: int) -> Path:
    """The demo's digits, with noise in their ink so that no two files are alike."""
    digits, rng = load_digits(), np.random.default_rng(0)
    for index, source in enumerate(rng.integers(len(digits.target), size=count)):
        ink = (digits.images[source] * rng.uniform(0.8, 1, (8, 8)))[None]
        (folder / str(digit := digits.target[source])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(_paint(ink, digit[None])[0]).save(folder / str(digit) / f"{index}.png")
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        timing.cof("demo")
        for count in (10_000, 100_000):
            cost = timing.cof("repair", "models:/digits/1", "--data", write_digits(Path(str(count)), count))
            print(f"{count:,} images: {cost.peak_mb:.0f} MiB at the peak, in {cost.seconds:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
