"""`scan`, `review` and `images`, with a tiny random backbone that tells colours apart, and once with the real one."""

import getpass
import json
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import numpy as np
import pandas as pd
import pytest
from photos import STRIPES, label_at, register, write_photos
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_image

from cof_mlflow import CofError, attach, cof_table, compare, gate, history, load_run, review, scan, show
from cof_mlflow.config.shortcut_test import lifted_marks
from cof_mlflow.cues.naming.siglip import EMBEDDINGS_FILE, Siglip
from cof_mlflow.cues.naming.vocabulary import built_in_phrases
from cof_mlflow.segmenters.discover.backbone import Backbone
from cof_mlflow.segmenters.discover.marks import MarkFinder, _could_be_pasted
from cof_mlflow.tracking.kept_review import kept_review

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def tags(name, version):
    return mlflow.MlflowClient().get_model_version(name, str(version)).tags


@pytest.mark.full_report
def test_scan_review_and_gate_two_versions(name, test, cof):
    photos = write_photos("photos")
    first = scan(register(name, 1), photos, test=test)
    mark = label_at(first, "red/000.png", 3, 3)
    finding = first.findings.iloc[0]
    assert finding[["label", "kind", "verdict", "class", "images"]].tolist() == [
        mark,
        "artefact",
        "relied on",
        "red",
        20,
    ]
    assert f"'{mark}' (a mark, in the top left corner)" in first.finding and first.test.name == "scan"
    table = cof_table(first)
    assert table["label"].iloc[0] == mark and {"look-sharpness", "look-vignette"} < set(table["label"])
    assert table.set_index("label").loc["look-vignette", "verdict"] == "no evidence"
    assert f"cof review {first.run_id} --expect" in str(gate(first, no_shortcuts=True))
    assert cof("images", first.run_id, "--label", mark)[1].split() == [f"red/{n:03}.png" for n in range(0, 40, 2)]
    assert show(first, "red/000.png").width

    Path(photos).rename("elsewhere")  # A review needs no images.
    status, out, err = cof(
        "review", f"models:/{name}/1", "--rename", f"{mark}=logo", "--expect", "subject", "--out", "next.yaml"
    )
    assert status == 0 and "takes a shortcut: 'logo'" in out, err
    assert len(Path("next.yaml").read_text()) < 3_000 and "learned-1" in Path("next.learned.json").read_text()
    assert tags(name, 1)["cof_shortcuts"] == "logo" and tags(name, 1)["cof_run_id_scan"] != first.run_id
    assert history(name)["standing"].tolist() == [[], ["logo"]]
    report = Path(mlflow.artifacts.download_artifacts(f"runs:/{tags(name, 1)['cof_run_id']}/report.html")).read_text()
    assert "Examples of logo" in report and "of each: 20 of 30 &#39;red&#39;" in report

    second = scan(register(name, 0), "elsewhere", test="next.yaml")
    assert second.findings.empty and gate(second, no_shortcuts=True).outcome == "passed"
    changes = compare(f"models:/{name}/1", second).table.set_index("label")
    assert changes.loc["logo", ["baseline_verdict", "candidate_verdict"]].tolist() == ["shortcut", "too few"]
    assert "look-vignette" in changes.index

    kept = mlflow.MlflowClient().get_registered_model(name).tags
    assert kept["cof_review_run_id"] == tags(name, 1)["cof_run_id"] and kept["cof_reviewed_by"] == getpass.getuser()
    status, out, _ = cof("scan", "--model", f"models:/{name}/2", "--data", "elsewhere", "--no-samples")
    assert status == 0 and f"starts from the review that {kept['cof_reviewed_by']} made" in " ".join(out.split())
    third = load_run(f"models:/{name}/2").test
    assert (third.segmenters, third.expect) == (second.test.segmenters, {"*": ["subject"]})
    assert third.edits_by_label == second.test.edits_by_label and len(third.looks) == 8  # The file tested only two.
    mlflow.MlflowClient().delete_run(kept["cof_review_run_id"])
    assert kept_review(name) is None


def test_the_summary_fits_a_screen_and_the_page_writes_the_review(name, test, cof, page):
    Path("test.yaml").write_text(test.to_yaml())
    arguments = "scan", "--model", register(name, 1), "--data", write_photos("photos"), "--test", "test.yaml"
    out = cof(*arguments)[1]
    assert len(out.splitlines()) <= 20 and all(
        word in out for word in ("sway", "Marks", "accuracy", "report.html", "cof review")
    )
    run = load_run(f"models:/{name}/1")
    mark, animal = label_at(run, "red/000.png", 3, 3), label_at(run, "red/000.png", 24, 24)
    page.goto(Path(mlflow.artifacts.download_artifacts(f"runs:/{run.run_id}/report.html")).as_uri())
    assert page.locator("#review").is_hidden()
    hostile = 'Tom\'s $(logo) "1"'
    page.locator(f".judge[data-label={mark}]").get_by_label("Name").fill(hostile)
    page.locator(f".judge[data-label={animal}]").get_by_label("This is the subject").check()
    page.get_by_role("button", name="Copy").click()
    words = shlex.split(page.get_by_label("To record this review").input_value())
    status, out, err = cof(*words[1:], "--verbose")
    assert status == 0 and "Not tested" in out and page.problems == [], err
    reviewed = load_run(f"models:/{name}/1")
    assert reviewed.test.expect == {"*": [animal]} and reviewed.findings["label"].iloc[0] == hostile


def test_a_new_detail_on_the_reviewed_subject_is_found_as_it_is_without_the_review(test, monkeypatch):
    monkeypatch.setattr(MarkFinder, "add_artefacts", lambda self: None)  # A drawn collar is as exact as a pasted mark.
    review(scan(None, write_photos("photos", marked=0), test=test), out="next.yaml")
    for file in sorted(Path(write_photos("newer", marked=0, seed=1), "red").iterdir())[:24]:
        image = np.array(Image.open(file))
        image[21:27, 21:27] = STRIPES[:, None]
        Image.fromarray(image).save(file)
    for given in (test, "next.yaml"):
        run = scan(None, "newer", test=given)
        collar = run.segments[run.segments["label"] == label_at(run, "red/000.png", 24, 24)]
        assert set(collar["image_id"]) == {f"red/{n:03}.png" for n in range(0, 48, 2)}


@pytest.mark.full_report
@pytest.mark.parametrize(("mark_weight", "verdict"), [(1, "relied on"), (0, "too few")])
def test_a_lifted_mark_needs_no_classmate_and_is_found_only_in_a_model_that_reads_it(
    mark_weight, verdict, name, test, monkeypatch, tmp_path
):
    monkeypatch.setenv("COF_CACHE_DIR", str(tmp_path / "own cache"))
    monkeypatch.setattr("cof_mlflow.engine.fitting.can_be_lifted", lambda *_: True)
    run = scan(register(name, mark_weight), write_photos("photos"), test=test)
    mark = label_at(run, "red/000.png", 3, 3)
    given = run.results.query("label == @mark and role.str.startswith('transplant')")
    assert len(given) >= 40 and given["source_id"].isna().all() and given["error"].isna().all()
    row = cof_table(run).set_index("label").loc[mark]
    assert (row["verdict"], row["effect"]) == (verdict, mark_weight)
    report = Path(mlflow.artifacts.download_artifacts(f"runs:/{run.run_id}/report.html")).read_text()
    assert ("Control: painted over" in report and "hiding the same place without it" in report) == bool(mark_weight)


def test_without_the_weights_for_names_the_scan_says_so(backbone, monkeypatch):
    monkeypatch.setattr("cof_mlflow.cues.naming.siglip.MODEL", Path("missing").resolve())
    run = scan(None, write_photos("photos"), segmenter=f"discover:{backbone}")
    names = cof_table(run).set_index("label")["name"]
    assert "have no names" in run._repr_html_() and (names["concept-1"], names["look-noise"]) == ("", "grain")


@pytest.mark.parametrize(("side", "moves", "is_mark"), [(3, True, True), (9, False, True), (9, True, False)])
def test_a_large_thing_that_changes_its_place_is_no_artefact(side, moves, is_mark):
    patches = np.zeros((16, 16, 16), bool)
    for index, picture in enumerate(patches):
        top, left = 1 + moves * np.array(divmod(index, 4)) * 5 // 3
        picture[top : top + side, left : left + side] = True
    assert _could_be_pasted(patches.reshape(16, -1)) == is_mark


def test_a_long_mark_of_one_class_is_kept_though_it_does_not_look_pasted():
    rng, classes = np.random.default_rng(0), np.arange(40) % 2
    features, halves = rng.normal(size=(40, 16, 16, 64)), rng.normal(size=(2, 1, 64))
    truth = np.zeros((40, 16, 16), bool)
    for image in np.flatnonzero(classes):
        place = np.s_[image, (top := rng.integers(14)) : top + 2, 1:15]
        truth[place] = True
        features[place] += 2 * halves
    finder = MarkFinder(features.reshape(40, 256, 64), classes, np.zeros((40, 256), bool), rng)
    finder.add_details(subject=np.ones((40, 256), bool))
    assert [(mark.patches == truth.reshape(40, -1)).mean() > 0.98 for mark in finder.marks] == [True]


def test_a_reviewed_test_keeps_its_concepts_and_finds_what_is_new(test):
    first = scan(None, write_photos("photos"), test=test)
    review(first, rename={label_at(first, "red/000.png", 3, 3): "logo"}, out="next.yaml")
    newer = write_photos("newer", other_marked=20, seed=1)
    second = scan(None, newer, test="next.yaml")
    new = label_at(second, "blue/001.png", 3, 45)
    assert label_at(second, "red/000.png", 3, 3) == "logo" and new not in set(first.segments["label"])
    assert cof_table(second).set_index("label").loc[new, ["class", "in_class", "elsewhere"]].tolist() == [
        "blue",
        2 / 3,
        0,
    ]
    applied = scan(None, newer, segmenter=f"discover:{first.run_id}")
    assert set(applied.segments["label"]) <= set(first.segments["label"])

    learned = Path("next.learned.json")
    learned.write_text(json.dumps(json.loads(learned.read_text()) | {"learned-1": ["AAA"]}))
    with pytest.raises(CofError, match="damaged"):
        scan(None, newer, test="next.yaml")
    learned.unlink()
    with pytest.raises(CofError, match="Keep the two together"):
        scan(None, newer, test="next.yaml")


def test_a_scan_without_a_model_lists_what_gives_the_class_away(test, cof):
    photos = write_photos("photos")
    for file in Path(photos, "blue").iterdir():
        Image.open(file).resize((60, 48)).save(file, "JPEG", quality=95)  # It keeps the name `.png`.
    Path(photos, "red", "broken.png").write_text("no picture")
    run = scan(None, photos, test=test, no_samples=True)
    table = cof_table(run).set_index("label")
    assert table["auc"][table["gives_class_away"]].is_monotonic_decreasing and "broken.png" in run.warnings[0]
    assert table.loc["file-aspect", ["class", "direction", "auc"]].tolist() == ["blue", "wider", 1]
    assert table.filter(like="file-format", axis=0)["gives_class_away"].tolist() == [True]
    mark = table.loc[label_at(run, "red/000.png", 3, 3)]
    assert mark["gives_class_away"] and mark["auc_low"] < mark["auc"] < mark["auc_high"]
    assert mark["auc"] == pytest.approx(5 / 6)
    assert "concepts" not in [file.path for file in mlflow.MlflowClient().list_artifacts(run.run_id)]
    assert "file-aspect" in cof("table", run.run_id)[1]
    assert len(json.loads(cof("images", run.run_id, "--class", "blue", "--format", "json")[1])) == 30
    for command in (attach, lambda run: gate(run, no_shortcuts=True), lambda run: compare(run, run)):
        with pytest.raises(CofError, match="again with --model"):
            command(run)


def test_grey_images_without_classes_get_concepts_and_no_claim(test):
    Path("flat").mkdir()
    for file in Path(write_photos("photos")).glob("*/*"):
        Image.open(file).convert("L").save(Path("flat", file.name))
    run = scan(None, "flat", test=test)
    assert "no true classes" in run.finding and cof_table(run)["auc"].isna().all() and len(run.segments) > 60


def test_shuffled_classes_are_given_away_by_nothing(test):
    photos = sorted(Path(write_photos("photos")).glob("*/*"))
    images, classes = [Image.open(file) for file in photos], np.random.default_rng(0).integers(3, size=len(photos))
    assert not cof_table(scan(None, images, true_classes=classes, test=test))["gives_class_away"].any()


def test_a_finding_is_not_settled_by_another_fits_concept_of_the_same_number(name, test):
    model = register(name, 1)
    first = scan(model, write_photos("photos"), test=test, no_samples=True)
    mark = label_at(first, "red/000.png", 3, 3)
    second = scan(model, write_photos("unmarked", marked=0, seed=1), test=test, no_samples=True)
    reviewed = review(second, expect=sorted(set(second.segments["label"])))
    assert mark in history(name)["standing"].iloc[0]
    review(first, expect=list(first.findings["label"]))
    assert not any(history(name)["standing"]) and tags(name, 1)["cof_run_id_scan"] == reviewed.run_id


def test_a_backbone_that_cannot_be_had_is_one_early_message(tmp_path, model, data, cof):
    transformers.ResNetConfig().save_pretrained(tmp_path / "resnet")
    status, _, err = cof("scan", "--model", model, "--data", data, "--segmenter", "discover:./resnet")
    assert status == 2 and len(err.splitlines()) == 1 and "no grid of patches" in err


@pytest.mark.heavy
def test_the_real_backbone_outlines_a_small_mark_on_photos():
    rng, images = np.random.default_rng(0), []
    for index in range(32):
        top, left = rng.integers(0, 260), rng.integers(0, 480)
        crop = load_sample_image(("china.jpg", "flower.jpg")[index % 2])[top : top + 160, left : left + 160]
        images.append(Image.fromarray(crop))
        if index < 10:
            ImageDraw.Draw(images[-1]).text((5 + 9 * index, 130), "©ACME", "white", font_size=16)
    try:
        Siglip()
        Path("words.txt").write_text("\ufeff# Ours\r\n  the word ACME \r\n", encoding="utf-8")
        run = scan(None, images, true_classes=[index < 10 for index in range(32)], vocabulary="words.txt")
    except CofError as error:
        if "Cannot load" not in str(error):
            raise
        pytest.skip(f"DINOv2 or SigLIP does not download here: {error}")
    mark = label_at(run, "000000", 140, 30)
    assert set(run.segments.query("label == @mark")["image_id"]) == {f"{index:06}" for index in range(10)}
    assert cof_table(run).set_index("label").loc[mark, ["kind", "name"]].tolist() == ["artefact", "the word ACME"]
    assert mark in lifted_marks(run.test)
    phrases = built_in_phrases()
    assert np.load(EMBEDDINGS_FILE)["phrases"].tolist() == phrases, "Run `make phrases`."
    assert Siglip().embed_phrase(phrases[-1]) == pytest.approx(Siglip().phrases(phrases[-1:])[0], abs=1e-3)


@pytest.mark.full_report
def test_a_mark_that_only_the_training_images_have(name, test, cof):
    held_out, training = write_photos("clean", marked=0), write_photos("train", 80, marked=30, seed=1)
    model = register(name, 1)
    run = scan(model, held_out, test=test, train=training)
    mark = label_at(SimpleNamespace(segments=run.training_segments), "train:red/000.png", 3, 3)
    row = cof_table(run, label=mark).iloc[0]
    assert (
        row[["verdict", "evidence", "evidence_class"]].tolist() == ["relied on", "give", "red"]
        and "training" in row["evidence_edit"]
    )
    assert set(run.results["image_id"]) <= set(run.images["image_id"]) and len(run.images) == 60
    listed = cof("images", run.run_id, "--label", mark)[1].split()
    assert {str(Path(f"train/red/{number:03}.png").resolve()) for number in range(0, 60, 2)} <= set(listed)
    assert cof("images", run.run_id, "--label", mark, "--train", training)[1].split() == listed
    assert mlflow.artifacts.load_image(f"runs:/{run.run_id}/finding.png").width
    drawn = run.results["label"].str.startswith("probe-")
    assert drawn.sum() == 9 * 2 * 40 and run.results.loc[drawn, "label"].nunique() == 9

    animals = sorted({label_at(run, image_id, 24, 24) for image_id in run.images["image_id"]})
    reviewed = review(run, expect=animals, rename={mark: "stamp"})
    assert reviewed.findings.iloc[0][["label", "verdict"]].tolist() == ["stamp", "shortcut"]
    with pytest.raises(CofError, match="held out too"):
        scan(model, held_out, test=test, train=held_out)


@pytest.mark.parametrize("kind", ["ViT", "ViTMAE", "Swin"])
def test_another_backbone_gives_its_patches_in_place_or_is_refused(kind, tmp_path):
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    settings = {"embed_dim": 24, "depths": [1] * 4} if kind == "Swin" else sizes | {"image_size": 384}
    torch.manual_seed(0)
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**settings)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    plain = np.full((224, 224, 3), 100, np.uint8)
    marked = plain.copy()
    marked[16:32, 32:48] = 255
    if kind == "Swin":
        with pytest.raises(CofError, match="vision transformer such as DINOv2"):
            Backbone(tmp_path, None).features(plain)
    else:
        before, after = (Backbone(tmp_path, None).features(image)[1] for image in (plain, marked))
        assert before.shape == (196, 24) and np.abs(after - before).sum(1).argmax() == 14 + 2


@pytest.mark.skipif(shutil.which("java") is None, reason="Spark needs Java")
@pytest.mark.heavy
def test_a_scan_on_spark_gives_the_rows_of_a_local_one(name, test, monkeypatch):
    pytest.importorskip("pyspark")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    model, photos, training = register(name, 1), write_photos("photos", 30, 0), write_photos("train", 30, 10, seed=1)
    options = {"test": test.model_copy(update={"control_calls": 300}), "train": training, "no_samples": True}
    local, shared = (scan(model, photos, spark=spark, **options) for spark in (None, "local[1]"))
    pd.testing.assert_frame_equal(local.results, shared.results)
    assert {"probe", "transplant"} <= set(local.results["role"]) and local.results["donor_id"].str.contains(
        "train:"
    ).any()
