"""Scans a public ImageNet model on ordinary photos, with no hint, and prints what the probes found.

Li et al. (A Whac-A-Mole Dilemma, CVPR 2023) showed that such models take a Chinese watermark for a carton.
"""

import argparse
from importlib.metadata import version

import mlflow
from transformers import pipeline

import cof_mlflow as cof
from cof_mlflow.api.explanation import open_run


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", help="a name on Hugging Face, such as microsoft/resnet-50")
    arguments.add_argument("photos", help="a folder")
    arguments.add_argument("--limit", type=int, default=200)
    options = arguments.parse_args()
    with mlflow.start_run():
        logged = mlflow.transformers.log_model(
            pipeline("image-classification", model=options.model, device="cpu"),
            name="model",
            pip_requirements=[f"transformers=={version('transformers')}"],
        )
    run = cof.scan(logged.model_uri, options.photos, limit=options.limit)
    rows = open_run(run).verdicts.classes.query("label.str.startswith('probe-')")
    print(
        run.run_id,
        rows[["label", "class", "verdict", "evidence", "trials", "effect", "control", "gain_low"]].to_string(),
    )


if __name__ == "__main__":
    main()
