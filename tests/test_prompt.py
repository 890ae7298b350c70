"""Masks from detections built by hand; loading and calling with tiny, randomly initialised models."""

import json
import shutil
import string

import numpy as np
import pytest
from PIL import Image

from cof_mlflow import CofError, ShortcutTest
from cof_mlflow._util.devices import using_device
from cof_mlflow.core.segment import Context
from cof_mlflow.segmenters.prompt.detector import Detections
from cof_mlflow.segmenters.prompt.sam import assign
from cof_mlflow.segmenters.prompt.vocabulary import VOCABULARY, built_in_rivals, give_way, other_names

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5")  # The tiny tokenizers are built its way.

CONTEXT = Context("a.png", np.random.default_rng(0))
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SKY, SEA, CORNER = (0, 0, 1, 0.5), (0, 0.3, 1, 1), (0.75, 0.875, 1, 1)


def build(**settings):
    return ShortcutTest(segmenters=[{"kind": "prompt"} | settings]).segmenters[0].build()


def tokenizer():
    """BERT's layout, since Grounding DINO knows its separators by id."""
    tokens = [f"[unused{id_}]" for id_ in range(1030)] + [*string.ascii_lowercase, *VOCABULARY]
    for id_, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}.items():
        tokens[id_] = token
    return transformers.BertTokenizer(vocab={token: id_ for id_, token in enumerate(tokens)})


def owl(name):
    config = getattr(transformers, f"{name}Config")(
        text_config=SMALL | {"vocab_size": 1100},
        vision_config=SMALL | {"image_size": 64, "patch_size": 8},
        projection_dim=32,
    )
    model = getattr(transformers, f"{name}ForObjectDetection")(config)
    for head in (model.box_head, model.class_head):  # The default scale gives boxes of no size.
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.02)
    images = getattr(transformers, f"{name}ImageProcessor")(size={"height": 64, "width": 64})
    return model, getattr(transformers, f"{name}Processor")(images, tokenizer())


def dino():
    swin = transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[1, 2])
    config = transformers.GroundingDinoConfig(
        backbone_config=swin,
        text_config=SMALL | {"model_type": "bert", "vocab_size": 1100},
        **{"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_layers": 1, "decoder_layers": 2},
        **{"num_queries": 10, "num_feature_levels": 2},
    )
    images = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    model = transformers.GroundingDinoForObjectDetection(config)
    return model, transformers.GroundingDinoProcessor(images, tokenizer())


def sam():
    vision = SMALL | {"image_size": 64, "output_channels": 32, "num_pos_feats": 16, "mlp_dim": 32, "window_size": 2}
    config = transformers.SamConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
    )
    images = transformers.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})
    return transformers.SamModel(config), transformers.SamProcessor(images)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    folders = {}
    for name, parts in {"owlvit": owl("OwlViT"), "owlv2": owl("Owlv2"), "dino": dino(), "sam": sam()}.items():
        folders[name] = str(tmp_path_factory.mktemp(name))
        for part in parts:
            part.save_pretrained(folders[name])
    return folders


def seaside(height=120, width=160):
    image = np.full((height, width, 3), (200, 220, 255), np.uint8)
    image[round(0.4 * height) :] = (10, 60, 90)
    return image


def segments(tiny, words, *boxes, image=None, **settings):
    """What the segmenter makes of boxes, each given as its corners and its score by word."""
    columns = words + settings.get("rivals", built_in_rivals(words))
    columns += other_names(columns)

    def detector(picture):
        scores = [[by_word.get(word, 0.001) for word in columns] for _, by_word in boxes]
        return Detections(np.float32([corners for corners, _ in boxes]), np.float32(scores))

    detector.meanings = None
    segmenter = build(words=words, detector=tiny["owlvit"], **settings)
    segmenter.networks = detector, None
    return segmenter(seaside() if image is None else image, context=CONTEXT)


@pytest.mark.parametrize("shape", [(120, 160), (3000, 4000)])
def test_overlapping_boxes_are_divided_at_the_edge_in_the_picture(tiny, shape):
    image = seaside(*shape)
    sky, water = segments(tiny, ["sky", "water"], (SKY, {"sky": 0.2}), (SEA, {"water": 0.2}), image=image)
    assert (sky.label, water.label) == ("sky", "water")
    assert np.mean(water.mask == (image[..., 0] == 10)) > 0.98
    assert not (sky.mask & water.mask).any()


def test_rivals_keep_a_lone_word_from_the_rest_of_the_image(tiny):
    boxes = (SKY, {"sky": 0.2, "water": 0.1}), (SEA, {"water": 0.2})
    assert [round(found.area, 1) for found in segments(tiny, ["water"], *boxes)] == [0.6]
    assert [round(found.area, 1) for found in segments(tiny, ["water"], *boxes, rivals=[])] == [1]


def test_another_name_scores_for_its_word_unless_it_was_asked_for(tiny):
    assert [found.label for found in segments(tiny, ["rock"], (SEA, {"cliff": 0.2}))] == ["rock"]
    assert [found.label for found in segments(tiny, ["rock", "cliff"], (SEA, {"cliff": 0.2}))] == ["cliff"]


def test_a_word_under_the_threshold_gives_no_segment(tiny):
    assert segments(tiny, ["water"], (SEA, {"water": 0.2}), threshold=0.3) == []


@pytest.mark.parametrize(("word", "score"), [("watermark", 0.05), ("sticker", 0.2)])
def test_a_small_mark_survives_a_stronger_background(tiny, word, score):
    (mark,) = segments(tiny, [word], (SEA, {"water": 0.9}), (CORNER, {word: score}), (CORNER, {word: score * 0.9}))
    assert mark.position == "bottom right"
    assert mark.area == pytest.approx(1 / 32, rel=0.1)


def test_rivals_give_way_to_synonyms_and_to_kinds_of_subject():
    meanings = np.eye(5, dtype=np.float32)
    meanings[2] = 0.8, 0, 0.6, 0, 0
    scores = np.float32([[0.1, 0, 0.3, 0.2, 0], [0, 0.2, 0, 0, 0.4], [0, 0.01, 0, 0, 0.4]])  # River, horse, rivals.
    kept = give_way(scores, ["water", "sky", "animal"], meanings) > 0
    assert kept[:, 2:].tolist() == [[False, True, False], [False, False, False], [False, False, True]]


def test_the_better_mask_wins_except_over_a_small_one_inside_it():
    masks = np.zeros((3, 1, 12), bool)
    masks[0, :, :8] = masks[1, :, 4:11] = masks[2, :, 1:3] = True
    assert assign(list(masks))[0].tolist() == [0, 2, 2, 0, 0, 0, 0, 0, 1, 1, 1, -1]


@pytest.mark.parametrize("mode", ["fast", "accurate"])
@pytest.mark.parametrize("family", ["owlvit", "owlv2", "dino"])
def test_every_family_segments_any_shape_the_same_way_twice(tiny, family, mode):
    words = ["sky", "a b"]
    segmenter = build(words=words, rivals=[], detector=tiny[family], sam=tiny["sam"], mode=mode, threshold=1e-3)
    assert segmenter(seaside(), context=CONTEXT)
    for shape in [(50, 90), (1, 1), (2, 3000)]:
        first, second = (segmenter(seaside(*shape), context=CONTEXT) for _ in range(2))
        assert all(found.label in words and found.mask.shape == shape for found in first)
        assert all(np.array_equal(one.mask, other.mask) for one, other in zip(first, second, strict=True))


def test_the_padding_of_owlv2_is_left_out(tiny):
    found = build(detector=tiny["owlv2"]).networks[0](Image.fromarray(seaside(60, 120)))
    assert found.patches.shape == (4, 8)
    assert found.boxes[found.patches[-1], 3].min() > 0.9


def test_too_many_words_for_grounding_dino(tiny):
    with pytest.raises(CofError, match="Split the words"):
        build(words=[f"word {number}" for number in range(99)], detector=tiny["dino"])(seaside(), context=CONTEXT)


def test_the_cache_key_follows_whatever_changes_the_masks(tiny):
    base = {"detector": tiny["owlvit"], "sam": tiny["sam"], "words": "sky"}
    changes = [{}, {"words": "sea"}, {"threshold": 0.1}, {"rivals": []}, {"mode": "accurate"}]
    changes.append({"detector": tiny["owlv2"]})
    assert len({build(**base | change).cache_key for change in changes}) == len(changes)
    assert build(**base, name="other").cache_key == build(**base).cache_key


def test_weights_load_at_the_first_call_and_errors_name_alternatives(tiny, tmp_path):
    folder = shutil.copytree(tiny["owlvit"], tmp_path / "deeper")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["num_hidden_layers"] = 2
    (folder / "config.json").write_text(json.dumps(config))
    segmenter = build(detector=str(folder))
    with pytest.raises(CofError, match=r"weights lack.*masks:PATH"):
        segmenter(seaside(), context=CONTEXT)
    with pytest.raises(CofError, match=r"model type is sam.*Grounding DINO"):
        build(detector=tiny["sam"])
    with pytest.raises(CofError, match="mode: fast"):
        build(detector=tiny["owlvit"], sam=tiny["dino"], mode="accurate")


@pytest.mark.heavy
def test_real_weights_find_a_temple(monkeypatch):
    monkeypatch.setattr("cof_mlflow.segmenters.prompt.fast_blocks._MIN_WEIGHTS", 1e12)  # Converting takes long.
    photo = pytest.importorskip("sklearn.datasets").load_sample_image("china.jpg")
    try:
        found = build(words="building")(photo, context=CONTEXT)
    except CofError as error:
        pytest.skip(f"OWL-ViT does not download here: {error}")
    (temple,) = found
    assert temple.mask[150:300, 100:250].mean() > 0.8
    assert temple.mask[:100, 400:].mean() < 0.05


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_the_converted_detector_gives_the_originals_detections(tiny, family, monkeypatch, capsys):
    pytest.importorskip("onnxscript")
    picture = Image.fromarray(seaside())
    original = build(detector=tiny[family]).networks[0](picture)
    monkeypatch.setattr("cof_mlflow.segmenters.prompt.fast_blocks._MIN_WEIGHTS", 0)
    with using_device("cpu"):
        converted = build(detector=tiny[family]).networks[0](picture)
    notes = capsys.readouterr().err
    assert "Converting" in notes and "runs as it is" not in notes
    for ours, theirs in zip(converted, original, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
