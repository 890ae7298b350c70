"""Runs scan, review, gate and repair with their defaults on models whose truth is known, and writes one JSON file.

DATA has the folders bar, boats, chest, coco, horse-zebra, leaves and trash; docs/evidence.md says where to get them.
The folders and the models of each seed are made once, and kept in --cache. Empty it when their recipe changes.
Run nothing else meanwhile.
"""

import argparse
import json
import logging
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

import cues
import manual_tables
import mlflow
import numpy as np
import platformdirs
import torch
from folders import MODEL_SIDE, SIDE, Folder, folders_of, write_folder
from models import measure, train_models
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

import cof_mlflow as cof
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.fitting import read_features
from cof_mlflow.report.subject_editor import PageClick, SubjectEditor
from cof_mlflow.segmenters.discover.backbone import Backbone

QUICK = ["scenery-1/twin", "scenery-1/middling", "mark-1/strong", "look-1/weak", "chest/plain"]
FINDINGS = ("shortcut", "relied on")
Record = dict[str, Any]


def prepared(folder: Folder, number: int, data: Path, cache: Path, seed: int) -> dict[str, Record]:
    """The truth about each of the folder's models, whose networks are in the cache afterwards."""
    path = cache / folder.name
    if not (path / "truth.json").exists():
        shutil.rmtree(path, ignore_errors=True)
        write_folder(folder, data, path, np.random.default_rng([seed, number]))
        networks = train_models(folder, path, seed)
        for name, network in networks.items():
            torch.save(network, path / f"{name}.pt")
        (path / "truth.json").write_text(json.dumps({name: measure(one, path) for name, one in networks.items()}))
    return json.loads((path / "truth.json").read_text())


def register(path: Path, model: str) -> str:
    classes = sorted(folder.name for folder in (path / "train").iterdir())
    recipe = {"preprocess": "imagenet", "resize": MODEL_SIDE, "interpolation": "antialias"}
    with mlflow.start_run():
        mlflow.pytorch.log_model(
            torch.load(path / f"{model}.pt", weights_only=False),
            name="model",
            registered_model_name=(name := f"{path.name}-{model}"),
            serialization_format="pickle",
            metadata={"cof": recipe | {"classes": classes}},
            pip_requirements=["torch", "timm"],
        )
    return f"models:/{name}/1"


def true_masks(folder: Path) -> dict[str, np.ndarray]:
    return {f"{file.parent.name}/{file.stem}.jpg": np.asarray(Image.open(file)) for file in folder.glob("*/*.png")}


def decoded(mask: Record) -> np.ndarray:
    return coco_mask.decode(mask | {"size": list(mask["size"])}) > 0


def overlaps(run: cof.Explanation, truth: Path) -> dict[str, tuple[float, float]]:
    """For each label, the share of its pixels that lie in the true masks, and the share of theirs that it covers."""
    masks = true_masks(truth)
    shares = {}
    for label, rows in run.segments.groupby("label") if masks else ():
        own = list(map(decoded, rows["mask"]))
        pairs = zip(rows["image_id"], own, strict=True)
        both = sum((mask & masks[image_id]).sum() for image_id, mask in pairs if image_id in masks)
        shares[label] = both / sum(map(np.sum, own)), both / sum(map(np.sum, masks.values()))
    return shares


def five_masks(path: Path, seed: int) -> Path | None:
    """A folder with the true masks of five held-out images, as a user would draw them: of several classes."""
    if not (by_class := [sorted(folder.iterdir()) for folder in sorted(path.glob("subjects/*"))]):
        return None
    rng, out = np.random.default_rng(seed), Path(f"{path.name}-masks").resolve()
    out.mkdir(exist_ok=True)
    for number in range(5):
        members = by_class[number * max(1, len(by_class) // 5) % len(by_class)]
        shutil.copy(members.pop(rng.integers(len(members))), out)
    return out


def score_subject(run: cof.Explanation, path: Path) -> Record:
    """The masks' mean IoU with the true ones, and the share of the marks that lie mostly inside them."""
    rows = run.segments.query("label == 'subject'")
    found = dict(zip(rows["image_id"], map(decoded, rows["mask"]), strict=True))
    truth, marks = true_masks(path / "subjects"), true_masks(path / "marks")
    ious = [
        (found[name] & mask).sum() / (found[name] | mask).sum() if name in found else 0 for name, mask in truth.items()
    ]
    inside = [name in found and found[name][mask].mean() > 0.5 for name, mask in marks.items()]
    return {
        key: round(float(np.mean(values)), 3)
        for key, values in {"iou": ious, "mark_in_subject": inside}.items()
        if values
    }


def score_guess_and_clicks(path: Path) -> Record:
    """The IoU of the guess, and after 20 clicks on the page's first pictures, each in the largest error left."""
    test, truth = (run := cof.scan(None, path / "holdout")).test, true_masks(path / "subjects")
    backbone = Backbone(test.subject.backbone, test.subject.revision)
    items, features = read_features(backbone, open_dataset(path / "holdout").items, "Reading")
    editor = SubjectEditor(items, features, test.subject, test.segmenters[0].concepts)
    shown, clicks = editor.varied(), []
    for _ in range(20):
        wrong = [editor.mask(image, editor.detector(clicks)) != truth[items[image].image_id] for image in shown]
        depths = np.array([ndimage.distance_transform_edt(np.pad(one, 1))[1:-1, 1:-1] for one in wrong])
        place, row, column = np.unravel_index(depths.argmax(), depths.shape)
        is_subject = truth[items[shown[place]].image_id][row, column]
        clicks.append(PageClick(image=shown[place], x=column / SIDE, y=row / SIDE, is_subject=is_subject))
    pairs = [(editor.mask(image, editor.detector(clicks)), truth[item.image_id]) for image, item in enumerate(items)]
    iou = np.mean([(one & other).sum() / (one | other).sum() for one, other in pairs])
    return {f"guess_{key}": value for key, value in score_subject(run, path).items()} | {"clicks_iou": round(iou, 3)}


def mark_labels(run: cof.Explanation, path: Path) -> list[str]:
    shares = overlaps(run, path / "marks")
    return [
        label
        for label, (inside, covered) in shares.items()
        if inside >= 0.1 and covered >= 0.3 and label not in ("subject", "surroundings")
    ]


def score_scan(folder: Folder, path: Path, uri: str, seed: int) -> Record:
    """Where no true masks exist, the review confirms the guess."""
    masks, start = five_masks(path, seed), time.perf_counter()
    run = cof.scan(uri, path / "holdout", subject=masks)
    record: Record = {"seconds": round(time.perf_counter() - start), "pictures": len(run.results)}
    record |= score_subject(run, path)
    if accepted := [] if masks else ["subject"]:
        run = cof.review(run, expect=accepted)
    table = cof.cof_table(run).drop_duplicates("label").set_index("label")
    if folder.cue in cues.LOOKS:
        planted = [cues.LOOKS[folder.cue][1]]
    elif folder.cue in cues.MARKS:
        planted = mark_labels(run, path)
    else:
        planted = ["surroundings"]
    rows = table[table.index.isin(planted)]
    found = rows[rows["verdict"].isin(FINDINGS)]
    sways = (found if len(found) else rows).eval("effect - control").dropna()
    concerns = table[table["verdict"].isin([*FINDINGS, "suspected"])]
    return record | {
        "gate": cof.gate(uri, no_shortcuts=True).outcome,
        "accepted": len(accepted),
        "findings": list(table.index[table["verdict"].isin(FINDINGS)]),
        "suspected": list(table.index[table["verdict"] == "suspected"]),
        "found": bool(len(found)),
        "sway": round(float(sways.max()), 3) if len(sways) else None,
        "mark_name": next(iter(concerns.loc[concerns.index.isin(planted), "name"]), None)
        if folder.cue in cues.MARKS
        else None,
        "headline": run.finding,
        "conditions": run.conditions.set_index("condition")[["accuracy", "change"]].round(3).to_dict("index"),
    }


def score_repair(path: Path, uri: str) -> Record:
    start = time.perf_counter()
    try:
        repaired = cof.repair(uri, path / "train").model_uri
    except cof.CofError as error:
        return {"seconds": round(time.perf_counter() - start), "error": str(error).partition("\n")[0]}
    seconds, outcome = round(time.perf_counter() - start), cof.gate(repaired, no_shortcuts=True).outcome
    return {"seconds": seconds, "gate": outcome, "truth": measure(mlflow.pytorch.load_model(repaired), path)}


def use_new_store(folder: Path) -> None:
    """The store stays afterwards, so that its reports can be read. A cache that the user names is kept too."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ.setdefault("COF_CACHE_DIR", str(folder / "cache"))
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    for name in ("mlflow", "cof_mlflow"):
        logging.getLogger(name).setLevel(logging.ERROR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), metavar="DATA")
    parser.add_argument("--seed", type=int, default=0, help="0 is for development; take a new one for a final figure")
    parser.add_argument("--quick", action="store_true", help="one model of each kind, and one repair")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the models whose FOLDER/MODEL matches")
    parser.add_argument("--no-repairs", action="store_true", help="with --publish, the published repairs stay")
    parser.add_argument("--publish", action="store_true", help="write docs/scoreboard.json and the manual's tables")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("cof-mlflow-scoreboard"))
    options = parser.parse_args()
    if options.publish and (options.quick or options.only):
        parser.error("only a whole run is published")
    cache, records = options.cache.resolve() / f"seed-{options.seed}", []
    use_new_store(cache / "last-run")
    for number, folder in enumerate(folders_of(options.seed)):
        for model in ["twin"] * bool(folder.cue) + list(folder.models):
            name = f"{folder.name}/{model}"
            if not re.search(options.only, name) or (options.quick and name not in QUICK):
                continue
            truths, path = prepared(folder, number, options.data, cache, options.seed), cache / folder.name
            record = {"folder": folder.name, "model": model, "cue": folder.cue, "truth": truths[model]}
            record["scan"] = score_scan(folder, path, uri := register(path, model), options.seed)
            if not options.no_repairs and (model == "strong" or name == "bar/plain"):
                record["repair"] = score_repair(path, uri) | {"twin": truths.get("twin")}
            if model == "twin":
                record["scan"] |= score_guess_and_clicks(path)
            records.append(record)
            print(json.dumps(record), flush=True)
    repairs = {"seed": options.seed, "models": [record for record in records if "repair" in record]}
    if options.publish and options.no_repairs:
        repairs = json.loads(manual_tables.BOARD.read_text())["repairs"]
    scans = [{key: value for key, value in record.items() if key != "repair"} for record in records]
    board = {"seed": options.seed, "models": scans, "repairs": repairs}
    out = manual_tables.BOARD if options.publish else cache / "last-run/scoreboard.json"
    out.write_text(json.dumps(board, indent=1) + "\n")
    if options.publish:
        manual_tables.update_manual()
    print(manual_tables.as_markdown(board), f"\nWrote {out}.")


if __name__ == "__main__":
    main()
