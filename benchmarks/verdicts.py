"""On MNIST digits: how often the gate passes a model with a planted shortcut, and how often its clean twin."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from multiprocessing import Pool
from pathlib import Path

import judging
import numpy as np
import pandas as pd
import planted
import torch
from captum.attr import FeatureAblation

from cof_mlflow.analysis.cof import count_table

TRAIN, CHECK, EXPLAIN = slice(1500), slice(1500, 2100), 200


def mean_ablation(predict: planted.Predict, images: np.ndarray, masks: list[dict[str, np.ndarray]]) -> pd.Series:
    """Captum's drop of the predicted class's probability for each label, with the same fill."""
    ablation = FeatureAblation(lambda batch: torch.from_numpy(predict(batch.numpy().astype(np.uint8))))
    drops = defaultdict(list)
    for image, regions, target in zip(images, masks, predict(images).argmax(1), strict=True):
        groups = np.zeros(image.shape, np.int64)
        for number, label in enumerate(sorted(regions, key=lambda label: -regions[label].sum()), start=1):
            groups[regions[label]] = number
        inputs, feature_mask = torch.from_numpy(image[None]).float(), torch.from_numpy(groups[None])
        found = ablation.attribute(inputs, 40.0, int(target), feature_mask=feature_mask, perturbations_per_eval=8)
        for number, label in enumerate(sorted(regions, key=lambda label: -regions[label].sum()), start=1):
            drops[label] += found[0].numpy()[groups == number][:1].tolist()
    return pd.Series({label: np.mean(values) for label, values in drops.items()})


def trials(cue: planted.Cue, seed: int) -> Iterator[dict[str, object]]:
    ink, classes = (part[: CHECK.stop] for part in planted.digits(seed))
    rng = np.random.default_rng([seed, planted.CUES.index(cue)])
    biased = (classes == 1) & (rng.random(len(classes)) < cue.share)

    def drawn(part: slice, has_cue: np.ndarray) -> tuple[np.ndarray, list[dict[str, np.ndarray]]]:
        pairs = [planted.draw(one, cue, has, rng) for one, has in zip(ink[part], has_cue[part], strict=True)]
        return np.stack([image for image, _ in pairs]), [masks for _, masks in pairs]

    training = {"biased": drawn(TRAIN, biased)[0], "twin": drawn(TRAIN, rng.permutation(biased))[0]}
    usual, masks = drawn(CHECK, biased)
    plain, cued = (drawn(CHECK, np.full(len(classes), has_cue))[0] for has_cue in (False, True))
    guilty = {cue.label, cue.other_label}
    for kind, role in product(planted.MODELS, training):
        predict = planted.train(kind, training[role], classes[TRAIN], seed)
        # The pixel noise is drawn anew too, so the shift is net: the turns toward the cue's class less those away.
        before, after = (predict(images).argmax(1) for images in (plain, cued))
        reliance = abs(after.mean() - before.mean()) / max(np.mean(before == 0), np.mean(after == 1))
        run, row = judging.explain_and_gate(predict, usual[:EXPLAIN], masks, edits="fill:40,40,40", expect="digit")
        row |= {"seed": seed, "scenario": cue.name, "model": kind, "role": role, "reliance": reliance}
        row["named"] = bool(guilty & set(row["shortcuts"]))
        if role == "biased":
            table, judged = count_table(run.tables).set_index("label"), run.verdicts.labels.set_index("label")
            scores = {
                "count": table["count"],
                "when_present": table["when_present"],
                "captum": mean_ablation(predict, usual[:EXPLAIN], masks[:EXPLAIN]),
                "ours": judged["effect"] - judged["control"],
            }
            for name, score in scores.items():
                row |= {f"first by {name}": score.idxmax() in guilty and score.max() > 0}
                score = score.drop("digit")
                row |= {f"first but for the digit by {name}": score.idxmax() in guilty and score.max() > 0}
        yield row


def run(cue: planted.Cue, seed: int) -> list[dict[str, object]]:
    judging.use_one_quiet_thread()
    return list(trials(cue, seed))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seeds", type=int, nargs="+", default=[5], help="the rule was developed on seeds 0 to 4")
    arguments.add_argument("--csv", type=Path, help="gets a row for each model")
    options = arguments.parse_args()
    with Pool(2) as pool:
        rows = pd.DataFrame(row for part in pool.starmap(run, product(planted.CUES, options.seeds), 1) for row in part)
    if options.csv:
        rows.to_csv(options.csv, index=False)
    judging.summarise(rows)
    learned = rows.query(f"role == 'biased' and reliance >= {judging.LEARNED}")
    print(learned.filter(like="first").astype(float).mean().map("{:.0%}".format).to_string())


if __name__ == "__main__":
    main()
