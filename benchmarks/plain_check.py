"""Sets the cost of three conditions, as a scan prints it, beside a check that uses none of the package.

It takes the scoreboard's model of waste photos. DATA is as for the scoreboard.
"""

import argparse
from pathlib import Path

import numpy as np
import platformdirs
import torch
from folders import folders_of, for_model, on_dark_belt, read
from models import LIGHTS, answers, as_pixels
from scoreboard import prepared, register, use_new_store

import cof_mlflow as cof

TRIM = 3  # A second cut, which shows how far two plain checks differ from each other.


def compare(path: Path, seed: int) -> None:
    run, network = (
        cof.scan(register(path, "plain"), path / "holdout"),
        torch.load(path / "plain.pt", weights_only=False),
    )
    files = sorted(path.glob("holdout/*/*"))
    classes = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    usual = as_pixels(np.stack([for_model(read(file)) for file in files]))
    changed = {name: LIGHTS[name](usual) for name in ("dim light", "cool light")}
    for name, trim in {"dark backdrop": 0, f"dark backdrop, cut {TRIM} pixels closer": TRIM}.items():
        on_belt = [for_model(on_dark_belt(read(file), file.parent.name, trim)) for file in files]
        changed[name] = as_pixels(np.stack(on_belt))
    was_right = answers(network, usual)[0] == classes
    for name, pixels in changed.items():
        gains = (answers(network, pixels)[0] == classes).astype(int) - was_right
        condition = name.partition(",")[0]
        sample = set(run.results.query("role == 'condition' and label == @condition")["image_id"])
        is_sampled = [f"{file.parent.name}/{file.name}" in sample for file in files]
        figures = run.conditions.set_index("condition")["change"][condition], gains[is_sampled].mean(), gains.mean()
        print(f"| {seed} | {name} |", *(f"{100 * figure:+.1f} |" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), metavar="DATA")
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(6, 14)))
    options, cache = parser.parse_args(), platformdirs.user_cache_path("cof-mlflow-scoreboard")
    print("| Seed | Condition | The scan | Plain, on the same images | Plain, on all images |")
    for seed in options.seeds:
        number, folder = next((place, one) for place, one in enumerate(folders_of(seed)) if one.name == "trash")
        prepared(folder, number, options.data, cache / f"seed-{seed}", seed)
        use_new_store(cache / f"seed-{seed}/plain-check")
        compare(cache / f"seed-{seed}/trash", seed)


if __name__ == "__main__":
    main()
