"""On photos, with no masks: how much of a shortcut `cof repair` takes away, and how much accuracy returns.

DATA holds horse-zebra/ and bar/, as in docs/experiments.md. Each model is a pretrained ResNet-18, fine-tuned whole. Its
twin is trained on the same photos without the cue. What a cue does to a model is measured without this package.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import backbones
import mlflow
import numpy as np
import pandas as pd
import repair_data
import torch
from PIL import Image
from repair_data import HELD_OUT, TRAIN, Photos
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import cof_mlflow as cof
from cof_mlflow.config.shortcut_test import cue_kinds

# A seed takes the pair at its remainder by four, so the development seed 99 has cues that 0, 1 and 2 do not.
CUES = [("colour chart", "haze"), ("ruler", "underexposed"), ("qr code", "eyepiece"), ("arrow", "blue cast")]
SCENARIOS = ("mark", "look", "both", "background", "bar")
Measure = Callable[[torch.nn.Module], dict[str, float]]


class Seed:
    """One seed's folder, with its pictures, models and runs. A model that is there already is not trained again."""

    def __init__(self, data: Path, seed: int, side: int, work: Path) -> None:
        self.data, self.seed, self.side, self.work = data, seed, side, work
        work.mkdir(parents=True, exist_ok=True)
        os.chdir(work)
        mlflow.set_tracking_uri(f"sqlite:///{work}/mlflow.db")

    def planted(self, name: str) -> dict[str, dict]:
        """The first class has the mark, and the second the look."""
        mark, look = CUES[self.seed % len(CUES)]
        photos = repair_data.sports(self.data, rng := np.random.default_rng(self.seed))
        check = photos.part(TRAIN + HELD_OUT, None)
        planted = {"mark": [mark, None], "look": [None, look], "both": [mark, look]}[name]
        cued = {cue: repair_data.with_cues(check, [cue, cue], rng, share=1) for cue in planted if cue}

        def measure(network: torch.nn.Module) -> dict[str, float]:
            """Reliance is the net share of the photos that were given the other class, and that the cue turns."""
            plain = self.predict(network, check)
            row = {"accuracy without cues": np.mean(plain == check.classes)}
            for cue, pictures in cued.items():
                before, after = (np.mean(one != planted.index(cue)) for one in (plain, self.predict(network, pictures)))
                row[f"reliance on {cue}"] = (before - after) / before
            return row

        twin = self.trained("clean", photos.part(0, TRAIN))
        biased = repair_data.with_cues(photos.part(0, TRAIN + HELD_OUT), planted, rng)
        rows = self.repair(name, ["a", "b"], biased.part(0, TRAIN), biased.part(TRAIN, None), measure, review=False)
        return {"twin": measure(twin)} | rows

    def background(self) -> dict[str, dict]:
        splits = repair_data.pasted_animals(self.data, self.work.parent / "masks.npy", np.random.default_rng(self.seed))
        check = splits["check"]

        def by_group(predicted: np.ndarray) -> dict[str, float]:
            accuracies = pd.Series(predicted == check.classes).groupby(check.groups).mean()
            return {"accuracy": accuracies.mean(), "worst group": accuracies.min()}

        def measure(network: torch.nn.Module) -> dict[str, float]:
            return by_group(self.predict(network, check))

        rows = {"twin": measure(self.trained("background-twin", splits["twin"]))}
        network = self.trained("background", splits["train"])
        for name in ("train", "balanced"):
            rows[f"last layer, true groups of {name}"] = by_group(self.last_layer(network, splits[name], check))
        names = ["horse", "zebra"]
        return rows | self.repair("background", names, splits["train"], splits["held-out"], measure, review=True)

    def bar(self) -> dict[str, dict]:
        names, sample, test = repair_data.bar(self.data, np.random.default_rng(self.seed))

        def measure(network: torch.nn.Module) -> dict[str, float]:
            return {"accuracy on the test split": np.mean(self.predict(network, test) == test.classes)}

        return self.repair("bar", names, sample.part(0, TRAIN), sample.part(TRAIN, None), measure, review=True)

    def repair(
        self, name: str, names: list[str], training: Photos, held_out: Photos, measure: Measure, *, review: bool
    ) -> dict[str, dict]:
        network = self.trained(name, training)
        rows = {"before": measure(network)}
        run = cof.scan(self.register(network, name, names), held_out.write(Path(f"{name}-held-out"), names))
        if review:  # In place of a person, this accepts the concepts that the scan itself takes for the subject.
            run = cof.review(run, expect=[label for label, kind in cue_kinds(run.test).items() if kind == "subject"])
        print(
            f"\nSeed {self.seed}, {name}:",
            run.findings[["label", "name", "kind", "verdict", "class"]].to_string(index=False),
            sep="\n",
            flush=True,
        )
        folder, start = training.write(Path(f"{name}-train"), names), time.perf_counter()
        try:
            fixed = cof.repair(run, folder)
        except cof.CofError as error:
            print(error)
            return rows
        print(fixed, f"It took {time.perf_counter() - start:.0f} s on {torch.get_num_threads()} threads.", sep="\n")
        return rows | {"after": measure(mlflow.pytorch.load_model(fixed.model_uri))}

    def last_layer(self, network: torch.nn.Module, training: Photos, check: Photos) -> np.ndarray:
        """The classes of `check` under a new last layer, for which every group counts alike (arXiv:2204.02937)."""
        with torch.inference_mode():
            known, unknown = (
                torch.cat([network.global_pool(network.forward_features(part)) for part in pictures.split(32)]).cpu()
                for pictures in (backbones.normalised(self.shrunk(one)) for one in (training, check))
            )
        scaler, weights = StandardScaler().fit(known), len(known) / 4 / np.bincount(training.groups)[training.groups]
        head = LogisticRegression(C=0.01, max_iter=300).fit(scaler.transform(known), training.classes, weights)
        return head.predict(scaler.transform(unknown))

    def trained(self, name: str, photos: Photos) -> torch.nn.Module:
        if not (file := self.work / f"{name}.pt").exists():
            torch.save(backbones.fine_tuned(self.shrunk(photos), photos.classes, self.seed), file)
        return torch.load(file, weights_only=False)

    def predict(self, network: torch.nn.Module, photos: Photos) -> np.ndarray:
        return backbones.predictor(network)(self.shrunk(photos)).argmax(1)

    def shrunk(self, photos: Photos) -> np.ndarray:
        size = (self.side, self.side)
        return np.stack([Image.fromarray(one).resize(size, Image.Resampling.BILINEAR) for one in photos.images])

    def register(self, network: torch.nn.Module, name: str, classes: list[str]) -> str:
        with mlflow.start_run():
            logged = mlflow.pytorch.log_model(
                network.cpu().to(memory_format=torch.contiguous_format),
                name="model",
                input_example=np.zeros((2, 3, self.side, self.side), np.float32),
                metadata={
                    "cof": {
                        "preprocess": "imagenet",
                        "resize": self.side,
                        "interpolation": "antialias",
                        "classes": classes,
                    }
                },
                pip_requirements=["torch"],
                registered_model_name=name,
            )
        return f"models:/{name}/{logged.registered_model_version}"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, metavar="DATA")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="it was developed on seed 99")
    arguments.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    arguments.add_argument("--side", type=int, default=96, help="of the models' input, in pixels")
    arguments.add_argument("--out", type=Path, required=True, help="a folder for each seed's pictures, models and runs")
    options = arguments.parse_args()
    data, out = options.data.resolve(), options.out.resolve()
    for number in options.seeds:
        seed = Seed(data, number, options.side, out / str(number))
        for name in options.scenarios:
            rows = getattr(seed, name)() if name in ("background", "bar") else seed.planted(name)
            print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format), flush=True)


if __name__ == "__main__":
    main()
