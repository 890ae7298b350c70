"""Times whole commands. Run nothing else meanwhile.

`scan PHOTOS` takes 200 photos of a folder with class subfolders, and a ResNet-18 at 128 px with a linear head that is
fitted on them. It times two scans, the commands that read a run, and the first scan through the other interfaces.
`large PHOTOS` enlarges six of those to 24 megapixels, and scans and explains them for a model of 48 px.
`captum COCO` sets `cof explain` against Captum, a plain loop and its own bare forward passes, with a ResNet-50 and
blur. COCO is a folder with images/, panoptic_val2017/ and panoptic_val2017.json.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import diskcache
import mlflow
import numpy as np
import onnxruntime
import timing
import timm
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from sklearn.linear_model import LogisticRegression

from cof_mlflow import load_run
from cof_mlflow._util.disk_cache import read_entry

HERE = Path(__file__).resolve().parent


def copy_sample(photos: Path, count: int, size: tuple[int, int] | None = None) -> Path:
    """As many of each class. Enlarged photos get a camera's grain, without which they would decode too quickly."""
    rng, folders = np.random.default_rng(0), sorted(photos.iterdir())
    for folder in folders:
        (out := Path("sample", folder.name)).mkdir(parents=True)
        for file in rng.permutation(sorted(folder.iterdir()))[: count // len(folders)]:
            if size is None:
                shutil.copy(file, out)
                continue
            pixels = np.asarray(Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC))
            grainy = (pixels + rng.integers(-6, 7, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8)
            Image.fromarray(grainy).save(out / f"{file.stem}.jpg", quality=90)
    return Path("sample").resolve()


def register(photos: Path, side: int, regularisation: float = 1) -> str:
    files = [file for folder in sorted(photos.iterdir()) for file in sorted(folder.iterdir())[:100]]
    classes, targets = np.unique([file.parent.name for file in files], return_inverse=True)
    pixels = np.stack(
        [Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for file in files]
    )
    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    inputs = ((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).astype(np.float32)
    with torch.inference_mode():
        features = torch.cat([network(batch) for batch in torch.from_numpy(inputs).permute(0, 3, 1, 2).split(16)])
    head = LogisticRegression(C=1 / regularisation, max_iter=500).fit(features.numpy(), targets)
    network.fc = torch.nn.Linear(*head.coef_.shape[::-1])
    network.fc.load_state_dict({"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)})
    with mlflow.start_run():
        logged = mlflow.pytorch.log_model(
            network,
            name="model",
            registered_model_name="resnet-18",
            serialization_format="pickle",
            metadata={"cof": {"preprocess": "imagenet", "resize": side, "classes": classes.tolist()}},
            pip_requirements=["torch", "timm"],
        )
    return f"models:/resnet-18/{logged.registered_model_version}"


def show(title: str, cost: timing.Cost) -> None:
    print(f"{title}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, {cost.peak_mb:.0f} MB", flush=True)


def timed(title: str, model: str, photos: Path, *command: str) -> timing.Cost:
    show(title, cost := timing.cof(*command or ["scan"], "--model", model, "--data", photos, "--json"))
    tags = mlflow.get_run(run_id := json.loads(cost.output)["run_id"]).data.tags
    stages = {key.removeprefix("cof_seconds_"): value for key, value in tags.items() if key.startswith("cof_seconds_")}
    print(f"  {len(load_run(run_id).results):,} edited pictures; stages {stages}. {tags['cof_finding']}", flush=True)
    return cost


def empty_cache() -> None:
    """The pretrained weights are downloaded beforehand."""
    for name in ("facebook/dinov2-small", "google/siglip-base-patch16-224"):
        snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    shutil.rmtree(os.environ["COF_CACHE_DIR"], ignore_errors=True)


def scans(photos: Path, against: Path | None) -> None:
    sample = copy_sample(photos, 200)
    first, second, third = (register(sample, 128, regularisation) for regularisation in (1, 2, 3))
    if against:  # It goes first, because an older release need not read what a newer one has stored.
        empty_cache()
        with mock.patch.dict(os.environ, PYTHONPATH=str(against)):
            other = timed(f"First scan in {against.name}", first, sample, "scan", "--no-attach")
    empty_cache()
    ours = timed("First scan", first, sample)
    if against:
        print(f"Ours takes {ours.seconds / other.seconds:.2f} of that time.")
    timed("Second version", second, sample)
    show("A third through the API", timing.python("-c", f"import cof_mlflow; cof_mlflow.scan('{third}', '{sample}')"))
    project = ("run", HERE.parent, "-e", "scan", "--env-manager", "local", "-P", f"data={sample}")
    show(
        "A fourth through mlflow run",
        timing.python("-m", "mlflow", *project, "-P", f"model={register(sample, 128, 4)}"),
    )
    for command in (["table", second], ["gate", second, "--no-shortcuts"], ["--help"]):
        show(f"cof {command[0]}", timing.cof(*command))


def large_photos(photos: Path) -> None:
    model, sample = register(photos, 48), copy_sample(photos, 6, (6000, 4000))
    empty_cache()
    timed("First scan", model, sample)
    timed("Second version", register(photos, 48, 2), sample)
    timed("explain, with a grid", model, sample, "explain", "--segmenter", "grid:3")


def bare_seconds(inputs: int) -> float:
    """The engine alone, on ready tensors."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with diskcache.Cache("cache/entries") as entries:
        (key,) = (name.removeprefix("engines/") for name in entries if name.startswith("engines/"))
    session = onnxruntime.InferenceSession(read_entry("engines", key), options)
    feed = {session.get_inputs()[0].name: np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    start = time.perf_counter()
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(lambda _: session.run(None, feed), range(inputs)))
    return time.perf_counter() - start


def against_captum(coco: Path, repeats: int, weights: str) -> None:
    model = timing.python(HERE.parent / "examples/register_resnet50.py", weights).output.split()[-1]
    masks = f"masks:{coco}/panoptic_val2017.json"
    command = ("explain", "--model", model, "--data", coco / "images", "--segmenter", masks, "--no-controls")

    def rival(*arguments: object) -> timing.Cost:
        return timing.python(HERE / "rivals.py", arguments[0], weights, coco, *arguments[1:])

    trials = {size: json.loads(rival("captum", size, 12).output)["seconds"] for size in (1, 2, 4, 8, 16)}
    best = min(trials, key=trials.get)
    print("Captum's seconds on 12 photos, by batch size:", {size: round(spent, 1) for size, spent in trials.items()})

    cold, loop = timing.cof(*command), rival("loop", 1)
    costs = [(timing.cof(*command), rival("captum", best)) for _ in range(repeats)]
    pairs = [(ours.seconds, theirs.seconds) for ours, theirs in costs]
    warm, captum = map(statistics.median, zip(*pairs, strict=True))
    run = load_run(model)
    inputs = len(run.images) + (run.results["edited_score"] != run.results["original_score"]).sum()  # Those it saw.
    rows = {"cof explain": warm, "cof explain, cold": cold.seconds, f"Captum, batch {best}": captum}
    rows |= {"plain loop": loop.seconds}
    if not torch.cuda.is_available():  # On a GPU nothing is converted, and the tag `cof_seconds_model` says it all.
        rows[f"{inputs} bare forward passes"] = bare_seconds(inputs)
    for name, seconds in rows.items():
        print(f"{name:28}{seconds:7.1f} s{seconds / warm:6.2f} x ours; ours is {warm / seconds:.2f} x")
    print("Captum over ours in each pair:", [round(theirs / ours, 2) for ours, theirs in pairs])
    theirs = [json.loads(cost.output)["flips"] for cost in (loop, costs[0][1])]
    print("Flips: ours {}, the plain loop's {}, Captum's {}".format(run.results["counterfactual"].sum(), *theirs))
    tags = mlflow.get_run(run.run_id).data.tags
    print({key: value for key, value in sorted(tags.items()) if key.startswith(("cof_seconds", "cof_engine"))})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["scan", "large", "captum"])
    parser.add_argument("data", type=lambda path: Path(path).resolve(), metavar="PHOTOS|COCO")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout, to scan with too")
    parser.add_argument("--repeats", type=int, default=3, help="alternating runs of ours and Captum's (3)")
    parser.add_argument("--weights", default="microsoft/resnet-50", help="its name, or the full path of a local copy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timing.use_scratch(scratch)
        if options.measurement == "scan":
            scans(options.data, options.against)
        elif options.measurement == "large":
            large_photos(options.data)
        else:
            against_captum(options.data, options.repeats, options.weights)
