"""A repaired version has new weights, and loads wherever its parent did."""

import json
import zipfile
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow.models import Model
from scenes import torch_format

from cof_mlflow import CofError
from cof_mlflow.classifiers.flavours import load_model_folder
from cof_mlflow.repairing.frameworks import check_trainable
from cof_mlflow.repairing.saved_files import replace_members, save_repaired
from cof_mlflow.repairing.trainer import Batch, Link

torch = pytest.importorskip("torch")
nn = torch.nn

INPUTS = np.random.default_rng(0).random((4, 3, 16, 16), np.float32)
PARENT = Path("models/parent")


def train(trainer, inputs=INPUTS):
    batch = Batch(inputs, np.eye(2, dtype=np.float32)[[0, 0, 1, 1]], *np.ones((2, 4), np.float32))
    trainer.train([batch] * 2, [0.01] * 2, 1, Link(False, False))
    return trainer


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def trained_torch():
    from cof_mlflow.repairing.torch_trainer import TorchTrainer

    model = load_model_folder(PARENT, "parent")
    model.forward(INPUTS)  # A run tries the model out first.
    return train(TorchTrainer(model, PARENT, Model.load(PARENT).flavors[model.flavour]))


def save_torch(module, format="pickle", **options):
    options = {"pip_requirements": ["torch"]} | options | torch_format(format)
    mlflow.pytorch.save_model(module.eval(), PARENT, input_example=INPUTS if format == "pt2" else None, **options)


def members(archive):
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_batch_statistics_keep_their_type(dtype):
    save_torch(network().to(dtype := getattr(torch, dtype)))
    again = mlflow.pytorch.load_model(save_repaired(trained_torch(), PARENT))
    assert {one.dtype for one in again.state_dict().values() if one.is_floating_point()} == {dtype}
    assert again(torch.from_numpy(INPUTS).to(dtype)).shape == (4, 2)


def test_a_pickle_pins_the_libraries_that_wrote_it():
    save_torch(network(), pip_requirements=["torch==2.0.1", "numpy>=1", "not-installed==1.0"])
    folder = save_repaired(trained_torch(), PARENT)
    for name in ("requirements.txt", "conda.yaml"):
        pins = {f"torch=={metadata.version('torch').partition('+')[0]}", "numpy>=1", "not-installed==1.0"}
        assert pins <= set((folder / name).read_text().split())


def test_no_file_with_the_old_weights_comes_along():
    save_torch(network(), extra_files=[Path(name).touch() or name for name in ("best.ckpt", "labels.txt")])
    (PARENT / "_databricks").mkdir()
    (PARENT / "_databricks/model_version.tar").touch()
    folder = save_repaired(trained_torch(), PARENT)
    assert not (folder / "_databricks").exists()
    assert [file.name for file in folder.glob("extra_files/*")] == ["labels.txt"]
    assert Model.load(folder).flavors["pytorch"]["extra_files"] == [{"path": "extra_files/labels.txt"}]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_exported_program_changes_only_in_its_weights_and_so_keeps_its_device(device):
    save_torch(network().to(memory_format=torch.channels_last), "pt2")
    old = members(PARENT / "data/model.pt2")
    if not any(name.endswith("model_weights_config.json") for name in old):
        pytest.skip("this torch stores no raw weights")
    on_device = b'"type": "cuda", "index": 0' if device == "cuda" else b'"type": "cpu", "index": null'
    old = {name: text.replace(b'"type": "cpu", "index": null', on_device) for name, text in old.items()}
    replace_members(PARENT / "data/model.pt2", old)
    folder = save_repaired(trainer := trained_torch(), PARENT)
    changed = [name for name, content in members(folder / "data/model.pt2").items() if content != old[name]]
    assert len(changed) == 6 and all("/weights/weight_" in name for name in changed)
    assert load_model_folder(folder, "new").forward(INPUTS).cpu().numpy() == pytest.approx(trainer.outputs(INPUTS))


def test_a_model_that_mlflow_could_not_serve_is_refused():
    class Broken:
        def save(self, folder):
            (folder / "data/model.pth").write_bytes(b"")

    save_torch(network())
    with pytest.raises(CofError, match="MLflow cannot load it"):
        save_repaired(Broken(), PARENT)


def test_beit_is_trained_and_keeps_its_configuration():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BeitConfig(**sizes, image_size=16, patch_size=8, use_relative_position_bias=True)
    parts = {"model": transformers.BeitForImageClassification(config)}
    parts["image_processor"] = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    mlflow.transformers.save_model(parts, PARENT, task="image-classification", pip_requirements=["torch"])
    file = Path("model/config.json")
    (PARENT / file).write_text(json.dumps(json.loads((PARENT / file).read_text()) | {"transformers_version": "4.0"}))
    folder = save_repaired(trainer := trained_torch(), PARENT)
    old, new = (load_model_folder(one, "model").forward(INPUTS).numpy() for one in (PARENT, folder))
    assert new == pytest.approx(trainer.outputs(INPUTS), abs=1e-6) and new != pytest.approx(old, abs=1e-3)
    assert (folder / file).read_text() == (PARENT / file).read_text()

    model = Model.load(PARENT)
    model.flavors["transformers"]["peft_adaptor"] = "peft"
    model.save(PARENT / "MLmodel")
    with pytest.raises(CofError, match="merge_and_unload"):
        check_trainable(PARENT)


def test_keras_keeps_its_configuration_and_what_is_inside_its_blocks_and_trains_on_its_device():
    keras = pytest.importorskip("keras")
    from cof_mlflow.repairing.keras_trainer import KerasTrainer

    @keras.saving.register_keras_serializable("test")
    class Block(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.frozen, self.norm = keras.layers.Dense(4, trainable=False), keras.layers.BatchNormalization()

        def call(self, inputs):
            return self.norm(self.frozen(inputs))

    @contextmanager
    def scope():
        steps.append(model.get_weights()[-2])
        yield
        steps.append(model.get_weights()[-2])

    layers = [keras.Input((3, 16, 16)), keras.layers.Flatten(), Block(), keras.layers.Dense(2)]
    mlflow.keras.save_model(model := keras.Sequential(layers), str(PARENT), pip_requirements=["keras==3.8.0"])
    steps, block = [], layers[2]
    folder = save_repaired(trainer := train(KerasTrainer(model, PARENT, scope)), PARENT)
    assert not np.array_equal(*steps[:2])
    assert not block.frozen.trainable and block.norm.trainable and not np.any(block.norm.moving_mean.numpy())
    old, new = (members(one / "data/model.keras") for one in (PARENT, folder))
    assert [name for name in old if old[name] != new[name]] == ["model.weights.h5"]
    assert "keras==3.8.0" in (folder / "requirements.txt").read_text()
    assert mlflow.keras.load_model(str(folder)).predict(INPUTS) == pytest.approx(trainer.outputs(INPUTS), abs=1e-5)
