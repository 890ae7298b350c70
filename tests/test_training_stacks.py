"""Each stack trains a model and logs it with the manual's own lines. Then the model is scanned as the manual says."""

import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

import mlflow
import numpy as np
import pytest
from PIL import Image

from cof_mlflow import CofError, explain, load_run, repair
from cof_mlflow.classifiers.loading import ClassifierSpec
from cof_mlflow.classifiers.settings import ClassifierSettings
from cof_mlflow.datasets import open_dataset

torch = pytest.importorskip("torch")

MANUAL = (Path(__file__).parents[1] / "docs/inputs.md").read_text(encoding="utf-8")
CLASSES, SIDE = ["dark", "light"], 32
GRID = ("--segmenter", "grid:2", "--no-controls", "--no-samples")
MODULE = """
import lightning, torch

class Network(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Dropout(0.01), torch.nn.Linear(3, 2)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, pixels):
        return self.layers(pixels)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)
"""


@pytest.fixture(autouse=True)
def photos(monkeypatch):
    """Writes `data/train` and `data/val`, and gives the training images with their classes."""
    monkeypatch.setenv("MLFLOW_REQUIREMENTS_INFERENCE_TIMEOUT", "1")  # It would load each model in a new process.
    monkeypatch.setattr("mlflow.utils.environment._infer_requirements", lambda *_, **__: [])
    torch.manual_seed(0)
    classes = np.arange(96) % 2
    images = np.random.default_rng(0).normal(70 + 110 * classes[:, None, None, None], 20, (96, SIDE, SIDE, 3))
    images = images.clip(0, 255).astype(np.uint8)
    for number, (image, class_id) in enumerate(zip(images, classes, strict=True)):
        (folder := Path("data", "train" if number < 64 else "val", CLASSES[class_id])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{number}.png")
    yield images[:64], classes[:64]
    mlflow.end_run()


def follow_manual(stack, name, run_id="RUN", **variables):
    lines = re.search(rf"\*\*{stack}\.\*\*.*?```py\n(.*?)```", MANUAL, re.DOTALL)[1]
    exec(lines.replace("NAME", name).replace("RUN", run_id), {"mlflow": mlflow, "os": os} | variables)
    return f"models:/{name}/1"


def scanned(cof, model):
    """The run, after at most one more start with the flags that the first one printed."""
    status, _, err = cof("explain", "--model", model, "--data", "data/val", *GRID)
    if status:
        flags = re.search("^Give: (.*)", err, re.MULTILINE)
        assert flags, err
        status, _, err = cof("explain", "--model", model, "--data", "data/val", *GRID, *shlex.split(flags[1]))
    assert status == 0, err
    return load_run(model)


def test_lightning(photos, name, cof, monkeypatch):
    lightning = pytest.importorskip("lightning")
    Path("my_network.py").write_text(MODULE)
    pixels = torch.from_numpy(photos[0]).permute(0, 3, 1, 2) / 255
    loader = torch.utils.data.DataLoader(list(zip(pixels, photos[1], strict=True)), 8)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(".")
        try:
            module = __import__("my_network").Network()
            model = follow_manual("Lightning", name, lightning=lightning, module=module, loader=loader)
        finally:
            mlflow.pytorch.autolog(disable=True)
        assert scanned(cof, model).metrics["cof_accuracy"] == 1
    del sys.modules["my_network"]
    Path("my_network.py").unlink()
    with pytest.raises(CofError, match=r"my_network.*PYTHONPATH.*code_paths") as error:
        explain(model, "data/val", preprocess="unit", segmenter="grid:2")
    assert "--model-env" not in str(error.value)


def test_hugging_faces_trainer_and_its_repair(photos, name, cof, monkeypatch):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    monkeypatch.setenv("HF_MLFLOW_LOG_ARTIFACTS", "")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.get_tracking_uri())
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(**sizes, image_size=SIDE, id2label=dict(enumerate(CLASSES)))
    processor = transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE})
    pixels = processor(list(photos[0]), return_tensors="pt")["pixel_values"]
    trainer = transformers.Trainer(
        transformers.ViTForImageClassification(config),
        transformers.TrainingArguments("out", learning_rate=0.01, report_to="mlflow", use_cpu=True),
        train_dataset=[
            {"pixel_values": one, "label": int(label)} for one, label in zip(pixels, photos[1], strict=True)
        ],
        processing_class=processor,
    )
    run = scanned(cof, follow_manual("Hugging Face's Trainer", name, trainer=trainer))
    assert run.metrics["cof_accuracy"] == 1 and set(run.images["original_class"]) == set(CLASSES)

    fixed = repair(run, "data/train", label="look-noise")
    old, new = (
        next(Path(mlflow.artifacts.download_artifacts(uri)).rglob("model.safetensors"))
        for uri in (run.model_uri, fixed.model_uri)
    )
    assert old.read_bytes() != new.read_bytes() and not new.with_name("optimizer.pt").exists()
    assert transformers.pipeline("image-classification", str(new.parent))("data/val/dark/64.png")[0]["label"] == "dark"


@pytest.mark.heavy
def test_keras_autolog(photos, name, cof):
    pytest.importorskip("tensorflow")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers = keras.layers.Rescaling(1 / 127.5, -1), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)
    network = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers])
    network.compile(keras.optimizers.Adam(0.2), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    try:
        model = follow_manual("Keras", name, network=network, images=photos[0].astype("f"), classes=photos[1])
    finally:
        mlflow.keras.autolog(disable=True)
    with pytest.raises(CofError, match=r"seems to be wrong(?s:.*)Give: --preprocess raw --classes folders"):
        explain(model, "data/val", preprocess="unit", segmenter="grid:2")
    assert scanned(cof, model).metrics["cof_accuracy"] == 1


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_a_timm_model_gets_the_pixels_of_timms_own_pipeline(architecture, name):
    timm = pytest.importorskip("timm")
    network = timm.create_model(architecture, num_classes=2).eval()
    folder = Path(mlflow.artifacts.download_artifacts(follow_manual("timm", name, network=network)))
    photo = np.random.default_rng(0).integers(0, 256, (210, 333, 3), np.uint8)

    def given(**flags):
        examples = open_dataset([photo]).items
        classifier = ClassifierSpec(
            folder, name, None, ClassifierSettings(**flags), examples, [], 1, 1, "original"
        ).load()
        return classifier.collate([classifier.preparer(photo)(None)])[0]

    own = timm.data.create_transform(**timm.data.resolve_data_config(model=network))(Image.fromarray(photo))
    assert np.abs(given() - own.numpy()).max() < 1e-5
    assert given(preprocess="raw").max() > 100 and given(preprocess="raw").shape == own.shape
    if architecture == "test_resnet":
        assert given(resize=64).shape == (3, 64, 64)


@pytest.mark.heavy
def test_mlflow_callback_of_ultralytics(name, cof, client, monkeypatch):
    """Under pytest, that callback runs only in a test whose name starts so."""
    for variable, value in {
        "YOLO_OFFLINE": "true",
        "YOLO_CONFIG_DIR": str(Path.cwd()),
        "YOLO_AUTOINSTALL": "false",
    }.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.get_tracking_uri())
    monkeypatch.setattr(Image, "open", Image.open)  # Ultralytics replaces it.
    monkeypatch.setattr(mlflow, "autolog", lambda: None)  # It would stay on for the other tests.
    monkeypatch.setattr(mlflow, "set_experiment", lambda _: None)
    ultralytics = pytest.importorskip("ultralytics")
    ultralytics.settings.update(mlflow=True, sync=False)
    options = {"epochs": 1, "imgsz": SIDE, "plots": False, "amp": False, "workers": 0, "project": str(Path.cwd())}
    ultralytics.YOLO("yolo11n-cls.yaml").train(data=str(Path("data").resolve()), device="cpu", **options)
    run_id = mlflow.last_active_run().info.run_id

    client.create_registered_model(bare := f"{name}-bare")
    client.create_model_version(bare, f"runs:/{run_id}/weights", run_id)
    for uri in (f"models:/{bare}/1", f"runs:/{run_id}/weights", f"runs:/{run_id}/weights/best.pt"):
        status, _, err = cof("scan", "--model", uri, "--data", "data/val")
        assert status == 2 and "best.pt seems to be a checkpoint of Ultralytics" in err
    exec(textwrap.dedent(err.rpartition("\n\n")[2]).replace("NAME", f"{name}-printed"), {})
    own = ultralytics.YOLO(mlflow.artifacts.download_artifacts(uri))
    for model in (f"models:/{name}-printed/1", follow_manual("Ultralytics", name, run_id, YOLO=ultralytics.YOLO)):
        images = scanned(cof, model).images
        theirs = [result.probs for result in own([f"data/val/{one}" for one in images["image_id"]], verbose=False)]
        assert list(images["original_class"]) == [CLASSES[one.top1] for one in theirs]
        assert np.allclose(images["original_score"], [one.top1conf for one in theirs], atol=1e-4)


@pytest.mark.parametrize("suffix", [".pth", ".ckpt", ".keras", ".onnx", ".safetensors"])
def test_the_lines_that_register_a_bare_checkpoint_work(suffix, name, cof, monkeypatch):
    Path("saved").mkdir()
    file, variables = f"saved/model{suffix}", {}
    network = torch.nn.Sequential(torch.nn.AvgPool2d(SIDE), torch.nn.Flatten(), torch.nn.Linear(3, 2)).eval()
    if suffix == ".pth":
        torch.save(network.state_dict(), file)
        variables["YourNetwork"] = lambda: network
    elif suffix == ".ckpt":
        lightning = pytest.importorskip("lightning")
        exec(MODULE, variables)
        variables["YourModule"] = variables["Network"]
        torch.save(
            {"state_dict": variables["Network"]().state_dict(), "pytorch-lightning_version": lightning.__version__},
            file,
        )
    elif suffix == ".keras":
        pytest.importorskip("tensorflow")
        keras = pytest.importorskip("keras")
        layers = keras.Input((SIDE, SIDE, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)
        keras.Sequential(layers).save(file)
    elif suffix == ".onnx":
        pytest.importorskip("onnxruntime")
        torch.onnx.export(network, (torch.zeros(1, 3, SIDE, SIDE),), file, dynamo=False)
    else:
        transformers = pytest.importorskip("transformers")
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
        transformers.ResNetForImageClassification(config).save_pretrained("saved")
        transformers.ConvNextImageProcessor(size={"shortest_edge": SIDE}).save_pretrained("saved")
    with mlflow.start_run() as run:
        mlflow.log_artifacts("saved", "checkpoints")
    status, _, err = cof("scan", "--model", f"runs:/{run.info.run_id}/checkpoints", "--data", "data/val")
    assert status == 2 and "is not an MLflow model" in err
    exec(textwrap.dedent(err.rpartition("\n\n")[2]).replace("NAME", name), variables)
    flags = ("--preprocess", "unit", "--size", SIDE, "--limit", 4)
    assert cof("explain", "--model", f"models:/{name}/1", "--data", "data/val", *GRID, *flags)[0] == 0
