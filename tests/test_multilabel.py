"""Models with an independent score for each class, and models with several heads."""

import mlflow
import numpy as np
import pytest
from scenes import PLANTED, flips, log_sklearn, planted_flips, write_scenes
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from test_report import CHOOSE, READ_ROWS, open_report

from cof_mlflow import CofError, Segment, ShortcutTest, cof_table, compare, explain, gate, review

CLASSES = ["cat", "dog", "sofa", "never"]
PLACES = {"cat": np.s_[6:12, :6], "dog": np.s_[6:12, 6:12], "sofa": np.s_[12:, :], "mark": np.s_[:3, :3]}


def pictures(count=120):
    """Each class is bright at its own place. Most dogs have a mark."""
    rng = np.random.default_rng(0)
    images, truth = rng.integers(20, 60, (count, 16, 16, 3), np.uint8), []
    for image in images:
        truth.append([name for name in CLASSES[:3] if rng.random() < 0.45])
        for name in truth[-1] + ["mark"] * ("dog" in truth[-1] and rng.random() < 0.8):
            image[PLACES[name]] += 180
    return images, truth


def brightness(batch, name):
    return (batch[(slice(None), *PLACES[name])].mean(axis=(1, 2, 3)) - 130) / 25


def model_with(dog):
    def logits(batch):
        return np.column_stack(
            [brightness(batch, "cat"), dog(batch), brightness(batch, "sofa"), np.full(len(batch), -9)]
        )

    return logits


def segmenter(image):
    masks = {name: np.zeros((16, 16), bool) for name in PLACES}
    for name, place in PLACES.items():
        masks[name][place] = image[place].mean() > 130
    rest = np.zeros((16, 16), bool)
    rest[:6, 6:] = True
    return [Segment(name, mask) for name, mask in (masks | {"wall": rest}).items() if mask.any()]


def explained(dog, **settings):
    images, truth = pictures()
    test = ShortcutTest(classifier={"outputs": "multilabel", "classes": CLASSES} | settings, looks="warmth")
    return explain(
        model_with(dog), images, true_classes=truth, test=test, segmenter=segmenter, edit="fill", expect=CLASSES[:3]
    )


def shortcuts(run):
    return set(map(tuple, cof_table(run, by="class").query("verdict == 'shortcut'")[["label", "class"]].to_numpy()))


def test_a_mark_behind_one_class_gets_that_classs_finding_and_no_other(page, cof):
    biased, sound = (explained(lambda batch, cue=cue: brightness(batch, cue)) for cue in ("mark", "dog"))
    assert shortcuts(biased) == {("mark", "dog")} and "'mark' for the class 'dog'" in biased.finding
    rates = cof_table(biased, by="class", label="mark").set_index("class")["when_present"]
    assert rates.to_dict() == {"cat": 0, "dog": 1, "sofa": 0}
    assert cof_table(biased, class_="cat").set_index("label").loc["cat", "when_present"] == 1
    assert biased.findings.iloc[0][["class", "class_accuracy_with", "class_accuracy_without"]].tolist() == ["dog", 1, 0]
    assert len(cof("images", biased.run_id, "--class", "dog")[1].split()) == biased.findings["images"].iloc[0]

    assert gate(biased, no_shortcuts=True).outcome == "failed" and sound.metrics["cof_accuracy"] == 1
    passed = gate(sound, no_shortcuts=True, baseline=biased, allow_missing_classes=True)
    assert passed and "gave to no image: never" in str(passed)
    assert compare(biased, sound).table.set_index("label").loc["mark", "judgement"] == "better"
    assert gate(review(biased, expect={"dog": ["mark"]}), no_shortcuts=True, allow_missing_classes=True)

    open_report(page, biased)
    assert page.locator("#summary img").count() == 4
    for name in (None, "cat", "dog"):
        page.evaluate(CHOOSE, {"class": name})
        shown = {row[0]: row[4] for row in page.evaluate(READ_ROWS)}
        rows = cof_table(biased, class_=name).itertuples()
        assert shown == {row.label: f"{row.images_flipped} of {row.images_present} images" for row in rows}
    assert page.problems == []


def test_a_mark_that_withholds_a_class_is_found_too():
    run = explained(lambda batch: -brightness(batch, "mark"))
    assert shortcuts(run) == {("mark", "dog")}
    assert cof_table(run, label="mark")["turns_class_off"].item()


def test_the_threshold_decides_what_is_a_flip():
    def dog(batch):  # The mark lifts the score from 0.27 to 0.45.
        return -0.6 + brightness(batch, "mark") / 9

    assert not cof_table(explained(dog), label="mark")["count"].item()
    assert shortcuts(explained(dog, threshold=0.35)) == {("mark", "dog")}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0.3}, "Add `outputs: multilabel`"),
        ({"output": "a"}, "the model has one"),
        ({}, "outputs: multilabel"),
    ],
)
def test_settings_that_do_not_fit_are_named(settings, message, data):
    with pytest.raises(CofError, match=message):
        explain(lambda batch: np.full((len(batch), 3), 0.9), data, test=ShortcutTest(classifier=settings), **PLANTED)


@pytest.mark.parametrize(
    ("pack", "output"), [(tuple, 1), (list, 1), (lambda heads: dict(zip("ab", heads, strict=True)), "b")]
)
def test_one_head_of_several(pack, output, data):
    def model(batch):
        return pack([np.ones((len(batch), 3)), batch[:, 0, 0, ::2] / 10.0])

    run = explain(model, data, test=ShortcutTest(classifier={"output": output}), **PLANTED, no_controls=True)
    assert flips(run) == planted_flips()
    with pytest.raises(CofError, match="no output '7'"):
        explain(model, data, test=ShortcutTest(classifier={"output": 7}), **PLANTED)


def test_a_transformers_model_says_itself_that_it_is_multi_label(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        **{"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16, "patch_size": 8},
        id2label={0: "red", 1: "blue", 2: "bright"},
        problem_type="multi_label_classification",
    )
    network = transformers.ViTForImageClassification(config)
    network.classifier.bias.data[:] = network.classifier.bias.new_tensor([3, 3, -3])
    parts = {"model": network, "image_processor": transformers.ViTImageProcessor(size={"height": 16, "width": 16})}
    mlflow.transformers.save_model(parts, tmp_path / "vit", task="image-classification", pip_requirements=["torch"])
    run = explain(tmp_path / "vit", write_scenes(tmp_path / "scenes"), **PLANTED)
    assert set(run.images["original_class"]) == {"red + blue"} and run.metrics["cof_accuracy"] == 1


def test_an_expectation_by_class_excuses_only_the_changes_of_that_class():
    images, truth = pictures()
    test = ShortcutTest(
        classifier={"outputs": "multilabel", "classes": CLASSES}, expect={name: [name] for name in CLASSES[:3]}
    )
    biased, sound, confused = (
        explain(model_with(dog), images, true_classes=truth, test=test, segmenter=segmenter, edit="fill")
        for dog in (
            lambda batch: brightness(batch, "mark"),
            lambda batch: brightness(batch, "dog"),
            lambda batch: np.maximum(brightness(batch, "dog"), brightness(batch, "cat")),
        )
    )
    assert sound.metrics["cof_shortcut_rate"] == 0 and gate(
        sound, no_shortcuts=True, baseline=biased, allow_missing_classes=True
    )
    assert confused.metrics["cof_shortcut_rate"] == np.mean(["cat" in one and "dog" not in one for one in truth])
    assert "The sway of 'cat' for the class 'dog' rose" in gate(confused, baseline=sound).checks[1].reason


def test_a_class_that_nearly_all_images_have_or_lack_is_named_as_not_tested():
    run = explained(lambda batch: np.full(len(batch), 9))
    outcome = gate(run, no_shortcuts=True)
    assert outcome.outcome == "inconclusive"
    assert "Cues that add a class which under 10 images lack: dog." in outcome.not_tested


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier, ClassifierChain])
def test_a_scikit_learn_model_may_give_several_classes(name, wrapper):
    images, truth = pictures()
    has_class = [[one in classes for one in CLASSES[:3]] for classes in truth]
    estimator = wrapper(LogisticRegression()).fit(images.reshape(len(images), -1) / 255, has_class)
    log_sklearn(name, estimator, resize=16, outputs="multilabel", classes=CLASSES[:3])
    run = explain(
        f"models:/{name}/1", images[:30], true_classes=truth[:30], segmenter=segmenter, edit="fill", no_controls=True
    )
    assert run.metrics["cof_accuracy"] == 1
    assert cof_table(run, class_="cat").set_index("label").loc["cat", "when_present"] == 1
