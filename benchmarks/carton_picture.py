"""Draws docs/images/carton.jpg: where ResNet-50 ranks `carton` for a photo, with the Chinese probe and its control.

The photos are the two that scikit-learn ships, by the Flickr users danielbuechele and vultilion (CC BY 2.0).
"""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import pipeline

from cof_mlflow.probes import BUILT_IN
from cof_mlflow.probes.overlay import control_of


def main() -> None:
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


if __name__ == "__main__":
    main()
