"""Boats, the paper's Tables IV and V: ResNet-50 changes its mind when the water turns to grass.

DATA is any folder of boat photos, flat or with subfolders. The paper uses ImageNet's rowing boats (image-net.org);
ours are from https://github.com/martineza96/Boat-Classifier.
"""

from pathlib import Path

import common
import numpy as np
from PIL import Image, ImageDraw
from register_resnet50 import register

import cof_mlflow as cof

# ImageNet's vessels, by the first of each class's names.
_VESSELS = {
    *("aircraft carrier", "canoe", "catamaran", "container ship", "fireboat", "gondola", "lifeboat", "liner"),
    *("pirate", "schooner", "speedboat", "submarine", "trimaran", "wreck", "yawl"),
}


def draw_grass(seed: int, side: int = 384) -> Image.Image:
    """A lawn of single blades, drawn at twice the size to smooth them."""
    rng = np.random.default_rng(seed)
    canvas = 2 * side
    lawn = Image.new("RGB", (canvas, canvas), (45, 70, 25))
    light = np.asarray(Image.fromarray(rng.uniform(0.8, 1.2, (9, 9)).astype(np.float32)).resize(lawn.size))
    draw = ImageDraw.Draw(lawn)
    for x, y in rng.integers(canvas, size=(canvas**2 // 20, 2)).tolist():
        colour = np.array([rng.uniform(75, 130), 140, 50]) * rng.uniform(0.5, 1.3) * light[y, x]
        lean, reach = rng.normal(0, 3), rng.uniform(4, 11)
        draw.line((x - lean, y + reach, x + lean, y - reach), tuple(colour.astype(int).tolist()), 2)
    return lawn.reduce(2)


def write_grass(folder: Path, photos: Path | None = None) -> None:
    lawns = [common.read(file) for file in common.pictures(photos)] if photos else map(draw_grass, range(4))
    common.fresh(folder)
    for index, lawn in enumerate(lawns):
        lawn.save(folder / f"{index}.png")


def report_vessels(explanation: cof.Explanation) -> None:
    """A flip from one kind of boat to another counts in the tables, but says less than losing the boat does."""
    results = explanation.results.dropna(subset="edited_class")
    before, after = (results[f"{when}_class"].str.split(",").str[0].isin(_VESSELS) for when in ("original", "edited"))
    print(f"\n{before.sum()} edits were of photos first called a vessel; {(before & ~after).sum()} ended as no vessel.")


def main() -> None:
    arguments = common.parser(__doc__, data="a folder of boat photos", quick=60, of="photos")
    arguments.add_argument("--grass", type=Path, metavar="DIR", help="photos of grass, in place of the drawn lawns")
    options = arguments.parse_args()
    common.pictures(options.data)  # Fails now rather than after the download.
    common.use_experiment("boats")
    work = common.WORK / "boats"
    write_grass(work / "grass", options.grass)
    model = common.register_once("resnet-50", register, "microsoft/resnet-50")

    explanation = cof.explain(model, options.data, test=common.stage("boats.yaml", work), limit=options.size)
    common.introduce(explanation)
    common.show("Table IV: share of the counterfactuals", cof.cof_table(explanation, frequency="share"), "share")
    common.show("Table V: images that flip when their water turns to grass", cof.cof_table(explanation), "when_present")
    report_vessels(explanation)


if __name__ == "__main__":
    common.run(main)
