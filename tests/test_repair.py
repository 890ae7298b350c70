"""Small real networks learn a red mark on most horses, and are repaired. Horses are darker than zebras."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import Model
from PIL import Image
from scenes import log_sklearn, torch_format
from sklearn.neural_network import MLPClassifier

from cof_mlflow import CofError, Segment, ShortcutTest, augment, cof_table, explain, gate, load_run, repair
from cof_mlflow.api import repair_rounds
from cof_mlflow.api.repair_rounds import Round
from cof_mlflow.datasets import open_dataset
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.repairing import stages
from cof_mlflow.repairing.data import training_sample
from cof_mlflow.repairing.last_layer import refit
from cof_mlflow.repairing.trainer import PAIR_WEIGHT, Batch, Link

torch = pytest.importorskip("torch")
nn = torch.nn

CLASSES = ["horse", "zebra"]
METADATA = {"cof": {"preprocess": "unit", "resize": 16, "classes": CLASSES}}
PLACES = {"animal": np.s_[6:, :], "mark": np.s_[:4, :6], "flag": np.s_[:4, 10:]}
PLUGIN = """
import numpy as np
from cof_mlflow import Segment

def find(image):
    masks = {name: np.zeros((16, 16), bool) for name in ("animal", "mark", "flag")}
    masks["animal"][6:] = True
    masks["mark"][:4, :6], masks["flag"][:4, 10:] = image[0, 0, 0] > 240, image[0, -1, 2] > 240
    return [Segment(name, mask) for name, mask in masks.items() if mask.any()]
"""
TEST = {"segmenter": "python:plugin.py:find", "edit": "fill:120,120,120", "expect": "animal", "no_samples": True}


def photos(count, seed, cues=("mark",), gap=24):
    """Horses and zebras in turn. Nine horses in ten have the cues."""
    rng, classes = np.random.default_rng(seed), np.arange(count) % 2
    images = rng.normal(120, 10, (count, 16, 16, 1)).repeat(3, axis=3)
    images[:, *PLACES["animal"]] += (gap * (classes - 0.5) + rng.normal(0, 3, count))[:, None, None, None]
    for cue in cues:
        images[(classes == 0) & (np.arange(count) % 20 > 0), *PLACES[cue]] = (
            (250, 0, 0) if cue == "mark" else (0, 0, 250)
        )
    return images.clip(0, 255).astype(np.uint8), classes


def write(folder, images, classes):
    for number, (image, class_id) in enumerate(zip(images, classes, strict=True)):
        Path(folder, CLASSES[class_id]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(folder, CLASSES[class_id], f"{number}.png"))


def make_data(**options):
    Path("plugin.py").write_text(PLUGIN)
    write("train", *photos(120, 0, **options))
    write("held-out", *photos(60, 1, **options))


def linear_weights(flag=0):
    """(height, width, 3). They say zebra for a bright animal, and horse for a mark, whatever the animal."""
    weights = np.zeros((16, 16, 3), np.float32)
    weights[PLACES["animal"]] = 0.1
    weights[PLACES["mark"]], weights[PLACES["flag"]] = (-1, 1, 0), (0, flag, -flag)
    return weights, -weights.sum() * 120 / 255


def linear_network(outputs=2, flag=0):
    weights, bias = linear_weights(flag)
    layer, signs = nn.Linear(weights.size, outputs), torch.tensor([-0.5, 0.5] if outputs == 2 else [1.0])
    layer.weight.data, layer.bias.data = (
        signs[:, None] * torch.from_numpy(weights).permute(2, 0, 1).ravel(),
        signs * bias,
    )
    return nn.Sequential(nn.Flatten(), layer)


def log_torch(name, network, format="pickle", batch=2, metadata=METADATA):
    example = np.zeros((batch, 3, 16, 16), np.float32)
    with mlflow.start_run():
        mlflow.pytorch.log_model(
            network.eval(),
            name="model",
            input_example=example,
            metadata=metadata,
            pip_requirements=["torch"],
            registered_model_name=name,
            **torch_format(format),
        )
    return f"models:/{name}/1"


def found(name, network=None, **options):
    make_data()
    return explain(log_torch(name, network or linear_network(), **options), "held-out", **TEST)


def turned_zebras(uri, channels_first=True):
    """The share of zebras that the mark turns into horses, measured through MLflow alone."""
    images, classes = photos(200, 2, cues=())
    zebras = images[classes == 1]
    zebras[:, *PLACES["mark"]] = (250, 0, 0)
    inputs = (zebras.transpose(0, 3, 1, 2) if channels_first else zebras).astype(np.float32) / 255
    model = mlflow.pyfunc.load_model(uri)
    scores = np.concatenate([model.predict(np.ascontiguousarray(one[None])) for one in inputs])
    return np.mean(scores.argmax(1) == 0 if scores.shape[1] == 2 else scores[:, 0] < 0.5)


def versions(name):
    return len(mlflow.MlflowClient().search_model_versions(f"name = '{name}'"))


def test_accuracy_that_the_shortcut_gave_away_is_no_loss_unless_the_user_limits_it(name, cof):
    make_data()
    images, classes = photos(60, 1)
    images[2::4, *PLACES["animal"]] += 24  # Only the mark tells these horses from zebras.
    write("held-out", images, classes)
    run = explain(log_torch(name, linear_network()), "held-out", **TEST)
    status, out, _ = cof("repair", run.model_uri, "--data", "train", "--max-accuracy-loss", 0.15)
    assert status == 1 and "Accuracy on the held-out images falls from 100.0% to 75.0%" in " ".join(out.split())
    failed = mlflow.search_runs(filter_string=f"params.cof_repair_of = '{run.run_id}'")
    assert versions(name) == 1 and "--max-accuracy-loss allows" in failed["tags.mlflow.note.content"].item()
    allowed = repair(run, "train")
    assert run.metrics["cof_accuracy"] - allowed.explanation.metrics["cof_accuracy"] > 0.15 and versions(name) == 2
    with pytest.raises(CofError, match="write 20 points as"):
        repair(run, "train", max_accuracy_loss=20)


@pytest.mark.parametrize("condition", [None, "dim light"])
def test_a_loss_that_no_cue_accounts_for_is_not_registered(name, condition):
    """The model needs no repair. Its training images teach another rule, which is wrong always or in dim light."""
    Path("plugin.py").write_text(PLUGIN)
    network, (train, classes), (held_out, truth) = linear_network(), photos(120, 0, ()), photos(120, 1, ())
    with torch.no_grad():  # It compares the animal with the sky, which holds in any light.
        network[1].weight.view(2, 3, 16, 16)[:, :, :6] = -network[1].weight[:, -1, None, None, None] * 10 / 6
        network[1].bias[:] = 0
    train[:, :6] = np.random.default_rng(0).integers(60, 180, (120, 1, 1, 1))  # So that the sky is of no use.
    held_out[:60] = held_out[:60] * (1 if condition else 0.6)
    write("train", train, classes)
    write("held-out", held_out, truth)
    test = ShortcutTest(probes="patch", conditions=condition or [])
    run = explain(log_torch(name, network), "held-out", test=test, **TEST)
    where = f"under '{condition}'" if condition else "on the held-out images"
    with pytest.raises(CofError, match=f"Accuracy {where} falls from 100.0% .* 0 points at most"):
        repair(run, "train", label="probe-patch")
    assert versions(name) == 1


def test_a_condition_is_trained_for(name):
    make_data(cues=())
    Image.new("RGB", (20, 20), (0, 90, 0)).save("belt.png")
    run = explain(log_torch(name, linear_network()), "held-out", backdrop="belt.png", **TEST)
    fixed = repair(run, "train", label="backdrop")
    assert run.metrics["cof_accuracy_under/backdrop"] < 0.6 < 0.9 < fixed.explanation.metrics["cof_worst_accuracy"]
    assert "Accuracy under 'backdrop' goes from" in " ".join(fixed.summary.split())


def test_augment_puts_half_of_the_pictures_under_a_condition(name):
    make_data(cues=())
    Image.new("RGB", (20, 20), (0, 90, 0)).save("belt.png")
    run = explain(log_torch(name, linear_network()), "held-out", backdrop="belt.png", **TEST)
    assert augment(run, "train", label="backdrop", out="balanced")["after"].tolist() == [0.5, 0.5]
    corners = [Image.open(file).getpixel((0, 0)) for file in Path("balanced").glob("*/*.png")]
    assert corners.count((0, 90, 0)) == len(corners) / 2 == 120


def test_a_time_budget_stops_after_the_first_stage_and_the_time_is_said_beforehand(name, cof):
    arguments = "repair", found(name, Pooled()).run_id, "--data", "train"
    _, _, err = cof(*arguments, "--time-budget", 0.001)
    assert "the last layer takes about" in err and "no room to train the last block" in err and "Round 2" not in err
    assert "more than 0 minutes" in cof(*arguments, "--time-budget", 0)[2]


def test_a_finding_becomes_a_registered_version_that_passes_the_gate(name, client, cof):
    run = found(name, format="pt2")
    client.set_registered_model_alias(name, "champion", "1")
    status, out, _ = cof("repair", run.model_uri, "--data", "train")
    assert status == 0 and "the last layer" in out and "with a sway of 0%" in " ".join(out.split())
    new = client.get_model_version(name, "2")
    assert (new.tags["cof_repaired_from"], new.tags["cof_repair_run_id"]) == ("1", new.run_id)
    assert client.get_run(new.run_id).data.params["cof_repair_of"] == run.run_id
    assert int(client.get_model_version_by_alias(name, "champion").version) == 1
    note = client.get_run(new.run_id).data.tags["mlflow.note.content"]
    assert note.startswith(f"This is a repair of {name} v1") and "'mark' was" in note and note in new.description
    assert [f"models:/{one.model_id}" for one in client.get_run(new.run_id).outputs.model_outputs] == [new.source]
    uri = f"models:/{name}/2"
    assert turned_zebras(run.model_uri) > 0.9 and turned_zebras(uri) < 0.05
    old_files, new_files = (Model.load(one) for one in (run.model_uri, uri))
    assert all(getattr(old_files, key) == getattr(new_files, key) for key in ("flavors", "signature", "metadata"))
    assert new_files.model_id != old_files.model_id and load_run(uri).metrics["cof_accuracy"] > 0.95
    assert gate(uri, no_shortcuts=True, baseline=run, alias="champion")


def test_a_probe_is_repaired(name):
    """The mark makes the top of the picture dark, as letterbox bars do, and no held-out image has it."""
    make_data(cues=())
    network = linear_network()
    with torch.no_grad():
        weights = network[1].weight.view(2, 3, 16, 16)
        weights[:, :, :4], weights[1, :, :2] = 0, 0.2
        network[1].bias[1] -= 0.2 * 96 * 120 / 255
    test = ShortcutTest(probes=["letterbox"])
    run = explain(log_torch(name, network), "held-out", test=test, **TEST)
    assert run.findings[["label", "verdict", "class"]].iloc[-1].tolist() == ["probe-letterbox", "shortcut", "horse"]
    fixed = repair(run, "train", label=["surroundings", "probe-letterbox"])
    assert fixed.explanation.findings.empty and fixed.explanation.metrics["cof_accuracy"] > 0.9


class Pooled(nn.Module):
    """Its last layer sees one feature, in which the mark and the animal are mixed."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(1, 2), linear_network(outputs=1)  # They are listed in the wrong order.
        self.head.weight.data, self.head.bias.data = torch.tensor([[-1.0], [1.0]]), torch.zeros(2)
        self.body[1].weight.data /= 300
        self.body[1].bias.data /= 300

    def forward(self, batch):
        return self.head(self.body(batch) * 300).softmax(1)


def test_deeper_layers_are_trained_where_the_last_is_not_enough(name):
    fixed = repair(found(name, Pooled()), "train")
    assert "last layer" not in fixed.summary and turned_zebras(fixed.model_uri) < 0.05
    row = fixed.table.iloc[0]
    assert row["sway_before"] > 0.9 and row["sway_after"] < 0.05 and row["with_cue_after"] > row["with_cue_before"]
    assert fixed.comparison.table.set_index("label").loc["mark", "candidate_verdict"] == "no evidence"


def test_a_program_that_takes_one_picture_at_a_time_and_gives_one_score(name):
    run = found(name, nn.Sequential(linear_network(outputs=1), nn.Sigmoid()), format="pt2", batch=1)
    assert turned_zebras(repair(run, "train").model_uri) < 0.05


def test_a_cue_that_the_first_repair_uncovers_is_repaired_in_the_same_version(name, cof):
    make_data(cues=("mark", "flag"), gap=6)  # The flag is ignored at first, and is the next best thing to the mark.
    run = explain(log_torch(name, linear_network()), "held-out", **TEST)
    assert run.findings["label"].tolist() == ["mark"]
    status, out, _ = cof("repair", run.run_id, "--data", "train", "--rounds", 1)
    assert status == 0 and "It still relies on 'flag'" in " ".join(out.split()) and versions(name) == 2
    answer = json.loads(cof("repair", run.run_id, "--data", "train", "--json")[1])
    assert {cue["label"] for cue in answer["cues"]} == {"mark", "flag"} and answer["model_uri"] == f"models:/{name}/3"


@pytest.mark.parametrize(("suspected", "rounds"), [([], 1), (["mark"], 2), (["flag"], 2)])
def test_a_suspicion_that_is_left_or_new_gets_deeper_training_and_is_not_itself_repaired(
    suspected, rounds, name, cof, monkeypatch
):
    monkeypatch.setattr(Round, "suspected", suspected)
    status, _, err = cof("repair", found(name).run_id, "--data", "train", "--rounds", 2)
    assert status == 0 and re.findall(r"Round \d: repairing (.*)\.", err) == ["'mark'"] * rounds


def test_a_second_round_does_not_start_if_its_deeper_stage_would_end_after_the_time_budget(name, cof, monkeypatch):
    monkeypatch.setattr(Round, "suspected", ["mark"])
    monkeypatch.setattr(stages, "_estimate", lambda *given: {stage: 3600 * stage.share for stage in given[-1]})
    status, _, err = cof("repair", found(name).run_id, "--data", "train", "--time-budget", 10)
    assert status == 0 and "Round 2" not in err and "no room for another round" in err


def test_a_suspicion_that_both_rounds_share_does_not_hide_what_is_left_of_the_repaired_cue(monkeypatch):
    monkeypatch.setattr(Round, "findings", [])
    monkeypatch.setattr(Round, "suspected", ["flag"])
    monkeypatch.setattr(repair_rounds, "cue_sways", lambda rows: rows)

    def merit(sway, accuracy, trials=100):
        rows = {"sway": [sway, 0.2], "trials": [trials, 100], "verdict": ["too few", "suspected"]}
        results = SimpleNamespace(verdicts=pd.DataFrame(rows, ["mark", "flag"]))
        accuracies = pd.DataFrame({"candidate": {repair_rounds.UNCHANGED: accuracy}})
        return Round(["mark"], None, 0, None, results, accuracies, None).merit

    assert merit(0.15, 0.92) < merit(0, 0.89) < merit(0, 0.92)
    assert merit(0.2, 0.92, trials=5) == merit(0, 0.92)  # One flip in five images does not decide between rounds.


def test_grain_is_not_learned_again_from_the_photos_that_lack_it():
    """One feature is the subject, and one the grain. Only the first class has photos without grain."""
    rng, classes = np.random.default_rng(0), np.arange(400) % 2
    features = np.ones((400, 2, 2), np.float32)
    features[..., 0], features[classes == 0, 1, 1] = (classes + rng.normal(0, 1, 400))[:, None], 0

    def reliance(in_pair):
        batch = Batch(
            features.reshape(-1, 2), np.eye(2)[classes].repeat(2, axis=0), np.tile(in_pair, 400), np.ones(800)
        )
        subject, grain = np.diff(refit(batch, Link(False, False), has_bias=True).weight).ravel()
        return grain / subject

    assert abs(reliance([2.0, 0.0])) < 0.01 and reliance([1.0, 1.0]) > 0.1


def first_examples(monkeypatch, run, label):
    """What a repair would refit the last layer on. The repair stops there."""
    seen = []
    monkeypatch.setattr(stages, "refit", lambda examples, *_, **__: seen.append(examples) or sys.exit())
    with pytest.raises(SystemExit):
        repair(run, "train", label=label)
    return seen[0]


def test_beside_a_grainy_picture_the_photo_comes_second_and_has_no_weight(name, monkeypatch):
    make_data(cues=())
    run = explain(log_torch(name, linear_network()), "held-out", test=ShortcutTest(looks=["noise"]), **TEST)
    images, classes = photos(120, 0, cues=())
    images[classes == 0] = images[classes == 0].mean((1, 2), keepdims=True)
    write("train", images, classes)
    examples = first_examples(monkeypatch, run, "look-noise")
    inputs, targets, weights, pair_weights = (part.reshape(-1, 2, *part.shape[1:]) for part in examples)
    grainy, photo = inputs[targets[:, 0, 0] == 1].std(axis=2).T
    assert (weights[:, 0] > 0).all() and not weights[:, 1].any() and photo.max() < 1e-6 < grainy.min()
    assert pair_weights.all()


@pytest.mark.parametrize(("weights", "pair_weight"), [((1, 1), 1), ((2, 0), 1), ((1, 1), 0)])
def test_in_keras_a_pair_is_penalised_whatever_weights_its_pictures_have(weights, pair_weight):
    pytest.importorskip("keras")
    from cof_mlflow.repairing.keras_trainer import _losses

    scores = np.float32([[0.8, 0.2], [0.99, 0.01]])
    columns = np.float32([[weight, pair_weight, 1, 0] for weight in weights])
    loss = np.mean(list(map(float, _losses(columns, scores, Link(False, True)))))
    divergence = np.sum((scores[0] - scores[1]) * np.log(scores[0] / scores[1]))
    entropy = np.mean(-np.log(scores[:, 0]) * weights)
    assert loss == pytest.approx(entropy + pair_weight * PAIR_WEIGHT * divergence, abs=1e-4)


@pytest.mark.parametrize(("label", "share"), [("surroundings", 0.2), (["surroundings", "mark"], 1), ("mark", 1)])
def test_a_cut_out_may_differ_more_from_its_photo_unless_another_cue_is_repaired_too(label, share, name, monkeypatch):
    examples = first_examples(monkeypatch, found(name), label)
    assert examples.weights.all() and examples.pair_weights == pytest.approx(share * examples.weights)


def test_a_network_with_batch_norm_trains_longer_on_cut_outs_and_sees_them_in_many_sizes(name, monkeypatch):
    def first_batch(_, batches, rates, *__):
        next(iter(batches))
        sys.exit(f"{len(rates)} steps")

    run = found(name, nn.Sequential(nn.BatchNorm2d(3), *linear_network()))
    monkeypatch.setattr(stages, "_has_plain_head", lambda *_: False)
    monkeypatch.setattr("cof_mlflow.repairing.torch_trainer.TorchTrainer.train", first_batch)
    with patch("cv2.warpAffine", wraps=cv2.warpAffine) as moved:
        for label, steps, is_zoomed in [("mark", 150, False), ("surroundings", 300, True)]:
            moved.reset_mock()
            with pytest.raises(SystemExit, match=f"^{steps} steps"):
                repair(run, "train", label=label)
            zooms = [call.args[1][0, 0] for call in moved.call_args_list]
            assert 0.7 <= min(zooms) < 0.9 < 1.1 < max(zooms) <= 1.3 if is_zoomed else set(zooms) == {1}


@pytest.mark.parametrize(("parts", "second"), [(["flag"], "'surroundings'"), ([], "'surroundings' and 'flag'")])
def test_a_part_that_is_left_of_the_surroundings_is_no_new_cue(parts, second, name, cof, monkeypatch):
    make_data(cues=("mark", "flag"))
    run = explain(log_torch(name, linear_network()), "held-out", **TEST)
    monkeypatch.setattr(Round, "findings", ["flag"])
    monkeypatch.setattr(Verdicts, "parts", property(lambda self: self.labels[self.labels["label"].isin(parts)]))
    _, _, err = cof("repair", run.run_id, "--data", "train", "--label", "surroundings", "--rounds", 2)
    assert re.findall(r"Round \d: repairing (.*)\.", err) == ["'surroundings'", second]


def test_a_condition_is_trained_for_beside_grain(name, monkeypatch):
    make_data(cues=())
    test = ShortcutTest(looks=["noise"], conditions=["dim light"])
    run = explain(log_torch(name, linear_network()), "held-out", test=test, **TEST)
    edited, photo = first_examples(monkeypatch, run, ["look-noise", "dim light"]).inputs.mean(axis=1).reshape(-1, 2).T
    assert 0.25 < np.mean(edited < 0.7 * photo) < 0.75


@pytest.mark.parametrize(("balanced", "change", "loss"), [(0.9, 0.01, 0), (0.8, -0.01, 0.1), (0.9, -0.05, 0.05)])
def test_a_loss_of_accuracy_counts_whether_the_held_out_or_the_balanced_images_show_it(balanced, change, loss):
    after = pd.DataFrame({"with_cue": [balanced], "without_cue": [balanced]})
    fitted = SimpleNamespace(before=pd.DataFrame({"unedited": [0.9]}), after=after)
    accuracies = pd.DataFrame({"change": {repair_rounds.UNCHANGED: change}})
    assert Round(["mark"], fitted, 0, None, None, accuracies, None).accuracy_loss == pytest.approx(loss)


def test_a_model_with_nothing_else_to_learn_fails_and_is_not_registered(name, cof):
    make_data(gap=0)
    metadata = {"cof": METADATA["cof"] | {"check_preprocessing": False}}
    run = explain(log_torch(name, linear_network(), metadata=metadata), "held-out", **TEST)
    status, out, _ = cof("repair", run.run_id, "--data", "train")
    assert status == 1 and "nothing was registered" in out and versions(name) == 1


def test_a_multi_label_model_from_arrays(name):
    def both(count, seed):
        images, classes = photos(count, seed)
        is_green = np.arange(count) % 4 < 2
        images[is_green, 14:, :, 1] += 60
        return images, [
            [*["horse"] * int(one == 0), *["grass"] * int(green)] for one, green in zip(classes, is_green, strict=True)
        ]

    network = linear_network()
    network[1].weight.data[1], network[1].bias.data[1] = 0, -4
    network[1].weight.data.view(2, 3, 16, 16)[1, :2, 14:] = torch.tensor([-1.0, 1])[:, None, None]
    network[1].weight.data.view(2, 3, 16, 16)[0, 1, 14:] = 0
    network[1].bias.data[0] -= 0.05 * 32 * 120 / 255
    Path("plugin.py").write_text(PLUGIN)
    metadata = {"cof": METADATA["cof"] | {"classes": ["horse", "grass"], "outputs": "multilabel"}}
    (held_out, truth), (train, classes) = both(80, 1), both(160, 0)
    run = explain(log_torch(name, network, metadata=metadata), held_out, true_classes=truth, **TEST)
    with pytest.raises(CofError, match=r"not at hand.*--held-out"):
        repair(run, train, true_classes=classes)
    fixed = repair(run, train, true_classes=classes, held_out=held_out)
    assert fixed.explanation.findings.empty and fixed.explanation.metrics["cof_accuracy"] > 0.9


def test_transformers(name):
    transformers = pytest.importorskip("transformers")
    make_data(gap=60)
    torch.manual_seed(0)
    sizes = {"embedding_size": 16, "hidden_sizes": [16], "depths": [1], "layer_type": "basic"}
    network = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**sizes, id2label=dict(enumerate(CLASSES)))
    )
    images, classes = photos(120, 0, gap=0)
    optimiser, inputs = torch.optim.Adam(network.parameters(), 0.01), torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    for _ in range(30):
        optimiser.zero_grad()
        network(inputs * 2 - 1, labels=torch.from_numpy(classes)).loss.backward()
        optimiser.step()
    parts = {
        "model": network.eval(),
        "image_processor": transformers.ViTImageProcessor(size={"height": 16, "width": 16}),
    }
    with mlflow.start_run():
        mlflow.transformers.log_model(
            parts, name="model", task="image-classification", pip_requirements=["torch"], registered_model_name=name
        )
    fixed = repair(explain(f"models:/{name}/1", "held-out", **TEST), "train")
    marked_zebra = photos(2, 3, gap=60)[0][1]
    marked_zebra[PLACES["mark"]] = (250, 0, 0)
    pipelines = (mlflow.transformers.load_model(uri) for uri in (f"models:/{name}/1", fixed.model_uri))
    assert [pipeline(Image.fromarray(marked_zebra))[0]["label"] for pipeline in pipelines] == ["horse", "zebra"]


@pytest.mark.parametrize(("flavour", "has_body"), [("keras", False), ("tensorflow", True)])
def test_keras(flavour, has_body, name):
    keras = pytest.importorskip("keras")
    make_data()
    (weights, bias), layers = linear_weights(), keras.layers
    body = [layers.Dense(1, trainable=False), layers.Rescaling(300)] * has_body
    network = keras.Sequential([keras.Input((16, 16, 3)), layers.Flatten(), *body, layers.Dense(1, "sigmoid")])
    first = [weights.reshape(-1, 1) / (300 if has_body else 1), np.array([bias]) / (300 if has_body else 1)]
    network.set_weights(first + [np.ones((1, 1)), np.zeros(1)] * has_body)
    with mlflow.start_run():
        getattr(mlflow, flavour).log_model(
            network, name="model", metadata=METADATA, pip_requirements=["keras"], registered_model_name=name
        )
    fixed = repair(explain(f"models:/{name}/1", "held-out", **TEST), "train")
    assert ("last layer" in fixed.summary) != has_body and turned_zebras(fixed.model_uri, channels_first=False) < 0.05
    again = getattr(mlflow, flavour).load_model(fixed.model_uri)
    assert [layer.trainable for layer in again.layers] == [layer.trainable for layer in network.layers]


def test_bad_input_is_refused_before_any_training(name):
    run = found(name)
    cases = {
        "same file": "among the run's held-out images: horse/again.png",
        "same pixels": "among the run's held-out images: horse/again.bmp",
        "other class": "mule are none of the model's",
    }
    for case, message in cases.items():
        data = shutil.copytree("train", case)
        if case == "other class":
            shutil.move(f"{data}/zebra", f"{data}/mule")
        else:
            Image.open("held-out/horse/0.png").save(f"{data}/horse/again.{'png' if case == 'same file' else 'bmp'}")
        with pytest.raises(CofError, match=message):
            repair(run, data)
    with pytest.raises(CofError, match="cannot be a cue"):
        repair(run, "train", label="animal")
    unreviewed = explain(run.model_uri, "held-out", **TEST | {"expect": []}, no_attach=True)
    with pytest.raises(CofError, match=r"may be its subject.*cof review"):
        repair(unreviewed, "train")
    shutil.copy("held-out/horse/2.png", "held-out/horse/0.png")
    with pytest.raises(CofError, match=r"does not hold horse/0\.png"):
        repair(run, "train")
    assert versions(name) == 1


def test_a_network_of_scikit_learn_keeps_its_format_and_no_copy_is_left_behind(name, tmp_path, monkeypatch):
    make_data()
    images, classes = photos(120, 0, gap=0)
    rows = images.reshape(len(images), -1) / 255
    with mlflow.start_run():
        mlflow.sklearn.log_model(
            MLPClassifier((16, 8), max_iter=500, random_state=0).fit(rows, np.take(CLASSES, classes)),
            name="model",
            metadata={"cof": {"preprocess": "unit", "resize": 16}},
            pip_requirements=["scikit-learn"],
            serialization_format="cloudpickle",
            registered_model_name=name,
        )
    run = explain(f"models:/{name}/1", "held-out", **TEST)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    fixed = repair(run, "train")
    assert not list(scratch.glob("cof-*/**/MLmodel"))
    zebras = photos(100, 2, cues=())[0][1::2]
    zebras[:, *PLACES["mark"]] = (250, 0, 0)
    old, new = (mlflow.sklearn.load_model(uri) for uri in (run.model_uri, fixed.model_uri))
    rows = zebras.reshape(len(zebras), -1) / 255
    assert np.mean(old.predict(rows) == "horse") > 0.9 and np.mean(new.predict(rows) == "horse") < 0.05


def test_another_flavour_is_pointed_to_augment(name, data):
    log_sklearn(name)
    with pytest.raises(CofError, match=r"flavour sklearn.*`cof augment`"):
        repair(explain(f"models:/{name}/1", data, segmenter="grid:2", no_controls=True), data)


def test_before_a_review_a_look_is_repaired_and_the_rest_is_left_to_one(name):
    def warm_horses(count, seed):
        images, classes = photos(count, seed, cues=())
        images[classes == 0, ..., 0] += 30
        return images, classes

    write("train", *warm_horses(120, 0))
    write("held-out", *warm_horses(60, 1))
    network = linear_network()
    network[1].weight.data.view(2, 3, 16, 16)[:, ::2] += torch.tensor([[1.0, -1], [-1, 1]])[..., None, None]
    network[1].bias.data += torch.tensor([-15.0, 15])
    animal = np.pad(np.ones((10, 16), bool), ((6, 0), (0, 0)))
    test = ShortcutTest(segmenters=lambda image: [Segment("animal", animal)], edits="fill:120,120,120", looks="warmth")
    fixed = repair(explain(log_torch(name, network), "held-out", test=test), "train")
    verdicts = cof_table(fixed.explanation).set_index("label")["verdict"]
    assert fixed.table["label"].tolist() == ["look-warmth"] and verdicts["look-warmth"] == "no evidence"
    assert verdicts["animal"] in ("relied on", "suspected") and "'animal'" in fixed.summary


def test_large_training_data_is_sampled_across_its_classes():
    images = np.random.default_rng(0).integers(0, 255, (2_600, 2, 2, 3), np.uint8)
    data = open_dataset(images[1:], [0] * 2_549 + [1] * 50)
    sample = training_sample(data, open_dataset(images[:1]), 0)
    assert (len(sample.items), sum(item.true_class == "1" for item in sample.items)) == (2_000, 50)


def test_a_kill_just_before_the_registration_leaves_no_version(name, store):
    run = found(name)
    program = (
        "import os, sys, mlflow, cof_mlflow\n"
        "mlflow.MlflowClient.finalize_logged_model = lambda *_: os.kill(os.getpid(), 9)\n"
        "cof_mlflow.repair(sys.argv[1], 'train')"
    )
    killed = subprocess.run(
        [sys.executable, "-c", program, run.run_id], env=os.environ | {"MLFLOW_TRACKING_URI": store}
    )
    assert killed.returncode == -signal.SIGKILL and versions(name) == 1


def test_a_network_with_batch_norm_learns_its_subject_anew_and_is_saved_for_inference(name):
    torch.manual_seed(0)
    blocks = [layer for inputs in (3, 16) for layer in (nn.Conv2d(inputs, 16, 3), nn.BatchNorm2d(16), nn.ReLU())]
    network = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    images, classes = photos(120, 3, gap=0)  # Only the mark tells these apart.
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        nn.functional.cross_entropy(network(inputs), torch.from_numpy(classes)).backward()
        optimiser.step()
        network[0].weight.data -= network[0].weight.data.mean(dim=1, keepdim=True)  # It stays blind to grey.
    Path("plugin.py").write_text(PLUGIN)
    for folder, (images, classes) in {"train": photos(120, 0, gap=0), "held-out": photos(60, 1, gap=0)}.items():
        images[classes == 1, 6:, ::2] = 20  # The zebras' stripes.
        write(folder, images, classes)
    fixed = repair(explain(log_torch(name, network), "held-out", **TEST), "train", rounds=1)
    saved = mlflow.pytorch.load_model(fixed.model_uri)
    assert "the whole network" in fixed.summary and fixed.explanation.metrics["cof_accuracy"] > 0.9
    assert fixed.explanation.findings.empty
    assert saved[1].running_var.ne(network[1].running_var).all() and not saved[1].training
    assert saved[0].weight.dtype == torch.float32
