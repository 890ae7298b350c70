"""On photos, with no masks: how much of a planted shortcut `cof repair` takes away, and how much accuracy returns.

DATA holds horse-zebra/, as in docs/experiments.md. A pretrained ResNet-18 is fine-tuned on photos in which most horses
have a mark, most zebras have a look, or both. Its twin is trained on the same photos without them. What the cues do to
each model is measured without this package, by adding them to other photos.
"""

import argparse
import os
import time
from pathlib import Path

import backbones
import mlflow
import numpy as np
import pandas as pd
import torch
from fix_loop import CHECK, CLASSES, TRAIN, draw_photos, measure, read, with_cues, write_folder
from scan import shrunk

import cof_mlflow as cof
from cof_mlflow.config.shortcut_test import cue_kinds

MARK, LOOK = "colour chart", "blue cast"
SCENARIOS = {"mark": [MARK, None], "look": [None, LOOK], "both": [MARK, LOOK]}


def trained(folder: Path, seed: int) -> torch.nn.Module:
    files = sorted(folder.glob("*/*"))
    classes = np.array([CLASSES.index(file.parent.name) for file in files])
    return backbones.fine_tuned(shrunk([read(file) for file in files]), classes, seed)


def register(network: torch.nn.Module, name: str, side: int) -> str:
    with mlflow.start_run():
        mlflow.pytorch.log_model(
            network.cpu().to(memory_format=torch.contiguous_format),
            name="model",
            input_example=np.zeros((2, 3, side, side), np.float32),
            metadata={"cof": {"preprocess": "imagenet", "resize": side, "classes": CLASSES}},
            pip_requirements=["torch"],
            registered_model_name=name,
        )
    return f"models:/{name}/1"


def one_seed(data: Path, scenarios: list[str], seed: int, work: Path) -> None:
    work.mkdir(parents=True)
    os.chdir(work)
    mlflow.set_tracking_uri(f"sqlite:///{work}/mlflow.db")
    rng = np.random.default_rng(seed)
    photos = draw_photos(data, rng)
    versions = with_cues(photos[-CHECK:], [MARK, LOOK], rng)
    twin = measure(backbones.predictor(trained(write_folder(photos[:TRAIN], "clean", None, rng), seed)), versions)
    for name in scenarios:
        training = write_folder(photos[:TRAIN], f"{name}-train", SCENARIOS[name], rng)
        held_out = write_folder(photos[TRAIN:-CHECK], f"{name}-held-out", SCENARIOS[name], rng)
        network = trained(training, seed)
        rows = {"twin": twin, "before": measure(backbones.predictor(network), versions)}
        run = cof.scan(register(network, name, versions["plain"].shape[1]), held_out)
        # In place of a person, this accepts the concepts that the scan itself takes for the subject.
        run = cof.review(run, expect=[label for label, kind in cue_kinds(run.test).items() if kind == "subject"])
        print(f"\nSeed {seed}, {name}:", run.findings.iloc[:, :6].to_string(index=False), sep="\n", flush=True)
        start = time.perf_counter()
        try:
            fixed = cof.repair(run, training)
        except cof.CofError as error:
            print(error)
        else:
            print(fixed, f"It took {time.perf_counter() - start:.0f} s on {torch.get_num_threads()} threads.", sep="\n")
            print("The gate:", cof.gate(fixed.explanation, no_shortcuts=True).outcome)
            rows["after"] = measure(backbones.predictor(mlflow.pytorch.load_model(fixed.model_uri)), versions)
        print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format), flush=True)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="it was developed on seed 99")
    arguments.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    arguments.add_argument("--out", type=Path, required=True, help="a new folder, for each seed's pictures and runs")
    options = arguments.parse_args()
    data, out = options.data.resolve(), options.out.resolve()
    for seed in options.seeds:
        one_seed(data, options.scenarios, seed, out / str(seed))


if __name__ == "__main__":
    main()
