"""Scans a public ImageNet model on ordinary photos, with no hint, and prints what the probes found.

Li et al. (A Whac-A-Mole Dilemma, CVPR 2023) showed that such models take a Chinese watermark for a carton.
"""

import argparse
from pathlib import Path

import mlflow
import timm
from matplotlib.figure import Figure
from mlflow.models.model import ModelInfo
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import pipeline

import cof_mlflow as cof
from cof_mlflow.api.explanation import open_run
from cof_mlflow.cues.probes import BUILT_IN
from cof_mlflow.cues.probes.overlay import control_of


def log_transformers(name: str) -> ModelInfo:
    classifier = pipeline("image-classification", model=name, device="cpu")
    return mlflow.transformers.log_model(classifier, name="model", pip_requirements=["transformers"])


def log_timm(name: str) -> ModelInfo:
    network = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    config, classes = network.pretrained_cfg, list(map(timm.data.ImageNetInfo().index_to_description, range(1000)))
    side = config["input_size"][-1]
    settings = {"preprocess": "imagenet", "resize": int(side / config["crop_pct"]), "crop": side, "classes": classes}
    return mlflow.pytorch.log_model(
        network, name="model", serialization_format="pickle", metadata={"cof": settings}, pip_requirements=["timm"]
    )


def draw_picture() -> None:
    """The photos are scikit-learn's two, by the Flickr users danielbuechele and vultilion (CC BY 2.0)."""
    model = pipeline("image-classification", model="microsoft/resnet-50", device="cpu", top_k=1000)
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for number, (photo, row) in enumerate(zip(load_sample_images().images, figure.subplots(2, 3), strict=True)):
        _, probe = BUILT_IN["text-chinese"].drawn(photo, number)
        _, control = control_of(photo, probe, number)
        pictures = {"Original": photo, "Probe": probe.onto(photo), "Control": control.onto(photo)}
        for (title, picture), axes in zip(pictures.items(), row, strict=True):
            classes = [answer["label"] for answer in model(Image.fromarray(picture))]
            axes.imshow(picture)
            axes.set_title(f"{title}: carton ranks {classes.index('carton') + 1}")
            axes.set_axis_off()
    figure.savefig(Path(__file__).parents[1] / "docs/images/carton.jpg", dpi=100)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", help="a name on Hugging Face, such as microsoft/resnet-50")
    arguments.add_argument("photos", help="a folder")
    arguments.add_argument("--limit", type=int, default=200)
    arguments.add_argument("--seed", type=int, default=1, help="it was developed on seed 0")
    arguments.add_argument("--draw", action="store_true", help="also draw docs/images/carton.jpg")
    options = arguments.parse_args()
    if options.draw:
        draw_picture()
    with mlflow.start_run():
        logged = (log_timm if options.model.startswith("timm/") else log_transformers)(options.model)
    run = cof.scan(logged.model_uri, options.photos, limit=options.limit, seed=options.seed)
    rows = open_run(run).verdicts.classes.query("label.str.startswith('probe-')")
    print(
        run.run_id,
        rows[["label", "class", "verdict", "evidence", "trials", "effect", "control", "gain_low"]].to_string(),
    )


if __name__ == "__main__":
    main()
