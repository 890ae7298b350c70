"""Sets the cost of three conditions, as a scan prints it, beside a check that uses none of the package.

It takes the scoreboard's model of waste photos. DATA is as for the scoreboard.
"""

import argparse
from pathlib import Path

import numpy as np
import platformdirs
import torch
from folders import folders_of, for_model, object_mask, on_dark_belt, read
from models import LIGHTS, answers, as_pixels
from PIL import Image
from scoreboard import prepared, register, use_new_store

import cof_mlflow as cof

CONDITIONS = ["dim light", "cool light", "dark backdrop"]
TRIM = 3  # A second cut, which shows how far two plain checks differ from each other.


def plain_gains(path: Path, files: list[Path]) -> dict[str, np.ndarray]:
    """For each condition and image: 1 if the answer becomes right, and -1 if it becomes wrong."""
    network = torch.load(path / "plain.pt", weights_only=False)
    classes = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    usual = as_pixels(np.stack([for_model(read(file)) for file in files]))
    changed = {name: LIGHTS[name](usual) for name in CONDITIONS if name in LIGHTS}
    for name, trim in {"dark backdrop": 0, "closer cut": TRIM}.items():
        on_belt = [for_model(on_dark_belt(read(file), file.parent.name, trim)) for file in files]
        changed[name] = as_pixels(np.stack(on_belt))
    was_right = answers(network, usual)[0] == classes
    return {name: (answers(network, pixels)[0] == classes).astype(int) - was_right for name, pixels in changed.items()}


def five_masks(files: list[Path]) -> Path:
    """The check's own cut of one image from each of five classes."""
    (folder := Path("masks")).mkdir()
    for file in list({file.parent: file for file in files}.values())[:5]:
        Image.fromarray(object_mask(read(file), file.parent.name)).save(folder / f"{file.stem}.png")
    return folder


def compare(path: Path, seed: int) -> None:
    uri, files = register(path, "plain"), sorted(path.glob("holdout/*/*"))
    default = cof.scan(uri, path / "holdout")
    named = cof.scan(uri, path / "holdout", test=cof.ShortcutTest(conditions=CONDITIONS), subject=five_masks(files))
    gains, rows = plain_gains(path, files), default.results.query("role == 'condition'")
    ids = [f"{file.parent.name}/{file.name}" for file in files]
    cells = [
        default.conditions.set_index("condition")["change"][CONDITIONS],
        [gains[name][np.isin(ids, rows.loc[rows["label"] == name, "image_id"])].mean() for name in CONDITIONS],
        named.conditions.set_index("condition")["change"][CONDITIONS],
        [gains[name].mean() for name in CONDITIONS],
        [gains["closer cut"].mean()],
    ]
    print(f"| {seed} |", *(", ".join(f"{round(100 * one, 1):g}" for one in cell) + " |" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), metavar="DATA")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(15, 21)))
    options, cache = parser.parse_args(), platformdirs.user_cache_path("cof-mlflow-scoreboard")
    print("| Seed | Default scan | Check, on its images | Scan of these three | Check, on all images | Closer cut |")
    for seed in options.seeds:
        number, folder = next((place, one) for place, one in enumerate(folders_of(seed)) if one.name == "trash")
        prepared(folder, number, options.data, cache / f"seed-{seed}", seed)
        use_new_store(cache / f"seed-{seed}/plain-check")
        compare(cache / f"seed-{seed}/trash", seed)


if __name__ == "__main__":
    main()
