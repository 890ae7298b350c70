"""The time from a bare folder to a finding, with the defaults and an empty cache, and then for a second version.

The model is a ResNet-18 at 224 px with a linear head that is fitted on the folder's classes. The pretrained weights are
downloaded before the clock starts. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import backbones
import mlflow
import numpy as np
import timing
import timm
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from sklearn.linear_model import LogisticRegression

from cof_mlflow import load_run


def register(photos: Path, regularisation: float) -> str:
    files = sorted(photos.glob("*/*"))
    classes, targets = np.unique([file.parent.name for file in files], return_inverse=True)
    pixels = np.stack([Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR) for file in files])
    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.inference_mode():
        features = torch.cat([network(batch) for batch in backbones.normalised(pixels).cpu().split(16)])
    head = LogisticRegression(C=1 / regularisation, max_iter=500).fit(features.numpy(), targets)
    network.fc = torch.nn.Linear(*head.coef_.shape[::-1])
    network.fc.load_state_dict({"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)})
    with mlflow.start_run():
        logged = mlflow.pytorch.log_model(
            network,
            name="model",
            registered_model_name="resnet-18",
            serialization_format="pickle",
            metadata={"cof": {"preprocess": "imagenet", "resize": 224, "classes": classes.tolist()}},
            pip_requirements=["torch", "timm"],
        )
    return f"models:/resnet-18/{logged.registered_model_version}"


def timed(title: str, command: str, model: str, photos: Path) -> timing.Cost:
    cost = timing.cof(command, "--model", model, "--data", photos, "--json", "--no-attach")
    tags = mlflow.get_run(run_id := json.loads(cost.output)["run_id"]).data.tags
    stages = {key.removeprefix("cof_seconds_"): value for key, value in tags.items() if key.startswith("cof_seconds_")}
    print(f"{title}: {cost.seconds:.0f} s, {cost.cpu_seconds:.0f} CPU s, {cost.peak_mb:.0f} MB; stages {stages}")
    print(f"  {len(load_run(run_id).results):,} edited pictures. {tags['cof_finding']}", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda path: Path(path).resolve(), help="a folder with class subfolders")
    parser.add_argument("--command", choices=["scan", "explain"], default="scan")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout, to time too")
    options = parser.parse_args()
    for name in ("facebook/dinov2-small", "google/owlvit-base-patch32", "google/siglip-base-patch16-224"):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        first, second = register(options.photos, 1), register(options.photos, 2)
        ours = timed("First run", options.command, first, options.photos)
        timed("Second version", options.command, second, options.photos)
        if options.against:
            shutil.rmtree(os.environ["COF_CACHE_DIR"])
            os.environ["PYTHONPATH"] = str(options.against)
            other = timed(f"First run in {options.against.name}", options.command, first, options.photos)
            print(f"Ours takes {ours.seconds / other.seconds:.2f} of that time.")


if __name__ == "__main__":
    main()
