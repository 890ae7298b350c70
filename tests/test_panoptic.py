"""Loading and calling with tiny, randomly initialised models; post-processing with logits built from known masks."""

import json
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from untracked import untracked_run

from cof_mlflow import CofError, ShortcutTest
from cof_mlflow._util.errors import ImageError
from cof_mlflow.core.segment import Context
from cof_mlflow.segmenters.panoptic import coco
from cof_mlflow.segmenters.panoptic.decode import from_pixels, from_queries, to_segments
from cof_mlflow.segmenters.panoptic.labels import STUFF, label_names

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PERSON, HORSE, SKY, NO_OBJECT = 1, 19, 187, 250
DETR_LABELS = {id_: coco.THINGS.get(id_, "N/A" if id_ < 92 else f"LABEL_{id_}") for id_ in range(250)}
NAMES = label_names({"model_type": "detr", "id2label": DETR_LABELS})
FEW = {"id2label": {0: "sky-other-merged", 1: "horse", 2: "grass-merged"}}
SHAPE = (20, 40)
LENIENT = {"threshold": 0, "overlap": 0, "trim": False, "mask_threshold": 1e-6}


def kind(**settings):
    return ShortcutTest(segmenters=[{"kind": "panoptic"} | settings]).segmenters[0]


def columns(start, stop):
    mask = np.zeros(SHAPE, bool)
    mask[:, start:stop] = True
    return mask


def logits(*queries):
    """Each query is a class id, its probability and a mask."""
    classes = np.zeros((len(queries), 251), np.float32)
    for row, (class_id, score, _) in zip(classes, queries, strict=True):
        row[class_id] = np.log(250 * score / (1 - score))
    return classes, np.stack([np.where(mask, 9, -9) for *_, mask in queries]).astype(np.float32)


def spans(*queries, **settings):
    segments = to_segments(from_queries(*logits(*queries), SHAPE, kind(**settings)), NAMES, STUFF, SHAPE)
    return [(segment.label, np.flatnonzero(segment.mask.all(axis=0)).tolist()) for segment in segments]


def test_stuff_is_merged_and_things_never_share_a_mask():
    order = [SKY, PERSON, SKY, HORSE, PERSON]
    found = spans(*((class_id, 0.99, columns(at, at + 1)) for at, class_id in enumerate(order)))
    assert found == [("sky-other", [0, 2]), ("person", [1]), ("horse", [3]), ("person", [4])]


def test_a_lone_mask_takes_the_whole_image_only_without_trim():
    horse = (HORSE, 0.99, columns(3, 5))
    assert spans(horse) == [("horse", [3, 4])]
    assert spans(horse, trim=False) == [("horse", list(range(40)))]


def test_unsure_empty_and_nameless_queries_give_no_segment():
    unsure = (HORSE, 0.8, columns(0, 2))
    assert spans(unsure, (NO_OBJECT, 0.99, columns(2, 4))) == []
    assert spans((240, 0.99, columns(0, 9)), (HORSE, 0.99, columns(0, 0))) == []
    assert spans(unsure, threshold=0.7) == [("horse", [0, 1])]


def test_a_mask_that_mostly_loses_to_another_is_dropped():
    queries = (PERSON, 0.9, columns(0, 3)), (HORSE, 0.99, columns(0, 2))
    assert spans(*queries) == [("horse", [0, 1])]
    assert spans(*queries, overlap=0.3) == [("person", [2]), ("horse", [0, 1])]


def test_without_trim_the_masks_are_those_of_transformers():
    classes, masks = logits((SKY, 0.9, columns(0, 12)), (HORSE, 0.99, columns(11, 20)), (PERSON, 0.95, columns(30, 40)))
    output = SimpleNamespace(logits=torch.tensor(classes)[None], pred_masks=torch.tensor(masks)[None])
    (theirs,) = transformers.DetrImageProcessor().post_process_panoptic_segmentation(
        output, 0.85, 0.5, 0.8, set(), [(50, 130)]
    )
    ours = from_queries(classes, masks, (50, 130), kind(trim=False))
    assert list(ours.class_ids.values()) == [entry["label_id"] for entry in theirs["segments_info"]]
    assert np.array_equal(ours.owner + 1, theirs["segmentation"])


def test_semantic_logits_give_one_mask_per_class_that_appears():
    _, planes = logits((0, 0.5, columns(0, 9)), (0, 0.5, columns(0, 0)), (0, 0.5, columns(9, 40)))
    names = {0: "sky", 1: "horse", 2: "grass"}
    sky, grass = to_segments(from_pixels(planes, SHAPE), names, (), SHAPE)
    assert (sky.label, grass.label) == ("sky", "grass")
    assert np.array_equal(sky.mask, columns(0, 9)) and np.array_equal(grass.mask, columns(9, 40))
    (alone,) = to_segments(from_pixels(planes[:1], SHAPE), names, (), SHAPE)
    assert np.array_equal(alone.mask, columns(0, 9))


def test_placeholders_get_coco_names_only_in_a_coco_model():
    assert [NAMES[id_] for id_ in (184, 187, 193, 198)] == ["tree", "sky-other", "grass", "rock"]
    assert len(NAMES) == 133
    placeholders = {id_: f"LABEL_{id_}" for id_ in range(250)}
    assert label_names({"model_type": "detr", "id2label": placeholders}) == NAMES
    assert label_names({"model_type": "detr", "id2label": placeholders | {1: "lesion"}}) == {1: "lesion"}
    assert label_names({"model_type": "segformer", "id2label": placeholders}) == {}


def tiny(family, root):
    t = transformers
    stages = [f"stage{number}" for number in range(1, 5)]
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=stages)
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 4}
    size = {"shortest_edge": 64, "longest_edge": 96}
    own = {"backbone_config": resnet, "backbone": None, "use_timm_backbone": False, "use_pretrained_backbone": False}
    if family in ("oneformer", "eomt"):
        pytest.importorskip("transformers", minversion="5")
    if family in ("detr", "boxes"):
        config = t.DetrConfig(**own, d_model=128, id2label=DETR_LABELS, **layers)
        model = (t.DetrForSegmentation if family == "detr" else t.DetrForObjectDetection)(config)
        if family == "detr":
            model.detr.class_labels_classifier.bias.data[SKY] = 50
        return model, t.DetrImageProcessor(size=size)
    if family == "maskformer":
        decoder = t.DetrConfig(**own, d_model=32, **layers)
        config = t.MaskFormerConfig(
            backbone_config=resnet, decoder_config=decoder, fpn_feature_size=32, mask_feature_size=32, **FEW
        )
        return t.MaskFormerForInstanceSegmentation(config), t.MaskFormerImageProcessor(size=size)
    if family == "mask2former":
        widths = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32)
        config = t.Mask2FormerConfig(
            backbone_config=resnet, encoder_layers=1, decoder_layers=2, num_queries=4, **widths, **FEW
        )
        return t.Mask2FormerForUniversalSegmentation(config), t.Mask2FormerImageProcessor(size=size)
    if family == "oneformer":
        widths = dict.fromkeys(["conv_dim", "mask_dim", "hidden_dim", "dim_feedforward", "encoder_feedforward_dim"], 32)
        config = t.OneFormerConfig(
            backbone_config=resnet, encoder_layers=1, decoder_layers=2, query_dec_layers=1, **widths, **FEW
        )
        (root / "classes.json").write_text(json.dumps({"1": {"name": "horse", "isthing": 1}}))
        images = t.OneFormerImageProcessor(size=size, repo_path=str(root), class_info_file="classes.json")
        tokenizer = t.CLIPTokenizer(vocab={"<|startoftext|>": 0, "<|endoftext|>": 1}, merges=[])
        return t.OneFormerForUniversalSegmentation(config), t.OneFormerProcessor(images, tokenizer)
    if family == "eomt":
        config = t.EomtConfig(
            hidden_size=8, num_hidden_layers=2, num_attention_heads=1, num_blocks=1, image_size=64, num_queries=4, **FEW
        )
        processor = t.EomtImageProcessor(size={"shortest_edge": 64, "longest_edge": 64}, do_pad=True)
        return t.EomtForUniversalSegmentation(config), processor
    if family == "mobilenet":
        config = t.MobileNetV2Config(depth_multiplier=0.1, initializer_range=0.3, **FEW)
        processor = t.MobileNetV2ImageProcessor(size={"shortest_edge": 96}, crop_size={"height": 64, "width": 64})
        return t.MobileNetV2ForSemanticSegmentation(config), processor
    config = t.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8, **FEW
    )
    return t.SegformerForSemanticSegmentation(config), t.SegformerImageProcessor(size={"height": 64, "width": 64})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("segmenters")

    def save(family):
        if not (root / family).exists():
            torch.manual_seed(0)
            model, processor = tiny(family, root)
            if hasattr(head := getattr(model, "class_predictor", None), "bias"):
                head.bias.data[-1] = -50  # Never "no object".
            model.save_pretrained(root / family)
            processor.save_pretrained(root / family)
        return root / family

    return save


def build(folder, **settings):
    return kind(model=str(folder), **settings).build()


def run(segmenter, height=45, width=70):
    rng = np.random.default_rng(0)
    return segmenter(rng.integers(0, 256, (height, width, 3), np.uint8), context=Context("a.png", rng))


def changed_copy(folder, to, file="config.json", **changes):
    shutil.copytree(folder, to)
    (to / file).write_text(json.dumps(json.loads((to / file).read_text()) | changes))
    return to


@pytest.mark.parametrize("family", ["detr", "maskformer", "mask2former", "oneformer", "eomt", "segformer", "mobilenet"])
def test_each_family_loads_and_divides_an_image_of_any_shape(saved, family):
    segmenter = build(saved(family), **LENIENT)
    for shape in [(45, 70), (3, 900), (1, 1)]:
        segments = run(segmenter, *shape)
        assert {segment.label for segment in segments} <= {"sky-other", "horse", "grass"}
        assert np.array_equal(sum(segment.mask.astype(int) for segment in segments), np.ones(shape))


def test_masks_line_up_with_the_image_when_the_processor_pads(saved, tmp_path):
    padding = {"do_pad": True, "pad_size": {"height": 128, "width": 128}}
    segmenter = build(changed_copy(saved("detr"), tmp_path / "padded", "preprocessor_config.json", **padding))

    def bright_pixels(_, __, inputs, output):
        output.pred_masks[:] = -9
        output.pred_masks[0, 0] = 9 * (inputs["pixel_values"][0, 0, ::4, ::4] - 1)

    segmenter.network.model.register_forward_hook(bright_pixels, with_kwargs=True)
    image = np.zeros((200, 300, 3), np.uint8)
    image[100:, 200:] = 255
    (segment,) = segmenter(image, context=None)
    assert np.mean(segment.mask != image.any(axis=2)) < 0.02


def test_the_stuff_setting_joins_a_labels_masks(saved):
    def two_horses(_, __, output):
        output.logits[0, :, HORSE] = 99
        output.pred_masks[:] = -9
        output.pred_masks[0, 0, :4] = output.pred_masks[0, 1, -4:] = 9

    for stuff, count in [([], 2), (["horse"], 1)]:
        segmenter = build(saved("detr"), stuff=stuff)
        segmenter.network.model.register_forward_hook(two_horses)
        assert [segment.label for segment in run(segmenter)] == ["horse"] * count


def test_a_12_megapixel_photo_needs_no_full_size_floats(saved):
    segmenter, image = build(saved("detr"), **LENIENT), np.zeros((3000, 4000, 3), np.uint8)
    run(segmenter)
    tracemalloc.start()
    (segment,) = segmenter(image, context=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert segment.mask.shape == (3000, 4000)
    assert peak < 80e6  # The four queries' masks as floats would take 192 MB.


def test_a_boxes_only_checkpoint_is_refused_whatever_its_config_says(saved, tmp_path):
    with pytest.raises(CofError, match=r"DetrForObjectDetection, which draws no masks.*prompt.*masks:PATH"):
        build(saved("boxes"))
    segmenter = build(changed_copy(saved("boxes"), tmp_path / "renamed", architectures=["DetrForSegmentation"]))
    with pytest.raises(CofError, match=r"no trained mask head.*local folder"):
        run(segmenter)


def test_unusable_checkpoints_and_settings_are_named(saved, tmp_path):
    with pytest.raises(CofError, match=r"Cannot load .*config\.json.*masks:PATH"):
        build(tmp_path)
    with pytest.raises(CofError, match="set id2label"):
        build(changed_copy(saved("segformer"), tmp_path / "nameless", id2label={"0": "LABEL_0"}))
    with pytest.raises(CofError, match="`stuff` has hrose"):
        build(saved("segformer"), stuff=["hrose"])
    segmenter = build(saved("segformer"))
    segmenter.network.model.decode_head.classifier.bias.data.fill_(float("nan"))
    with pytest.raises(ImageError, match="NaN"):
        run(segmenter)


def test_the_cache_key_follows_settings_and_files_and_needs_no_weights(saved, tmp_path):
    folder = saved("segformer")
    copy, key = shutil.copytree(folder, tmp_path / "copy"), build(folder).cache_key
    assert build(copy, name="other").cache_key == key != build(folder, trim=False).cache_key
    (copy / "model.safetensors").write_bytes(b"cut short")
    segmenter = build(copy)
    assert segmenter.cache_key != key
    with pytest.raises(CofError, match=r"Cannot load .*copy"):
        run(segmenter)


def test_a_run_names_the_segments_and_leaves_the_rest_unrecognised(saved, model, data):
    def labels(**settings):
        test = ShortcutTest(segmenters=[{"kind": "panoptic", "model": str(saved("detr"))} | settings])
        rows = untracked_run(model, data, test=test, edit="fill:blue", no_controls=True).results.query(
            "role == 'segment'"
        )
        assert rows["counterfactual"].sum() == 4
        return set(rows["label"])

    assert labels(**LENIENT) == {"sky-other"}
    assert labels(mask_threshold=1 - 1e-9, overlap=0.999) == {"unrecognised"}


def test_a_detr_saved_by_transformers_4_loads_offline(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "num_queries": 4, "d_model": 128, **FEW}
    config = transformers.DetrConfig(backbone="resnet26", use_pretrained_backbone=False, **sizes)
    model = transformers.DetrForSegmentation(config)
    model.detr.class_labels_classifier.bias.data[0] = 50
    model.save_pretrained(tmp_path)
    transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(tmp_path)
    as_saved = {
        "backbone": "resnet26",
        "backbone_config": None,
        "backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]},
        "use_pretrained_backbone": True,
        "use_timm_backbone": True,
    }
    (file := tmp_path / "config.json").write_text(json.dumps(json.loads(file.read_text()) | as_saved))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert run(build(tmp_path, **LENIENT))


def test_a_swin_backbone_without_its_unused_last_norm_gives_no_warning(saved, tmp_path, capsys):
    stages = [f"stage{number}" for number in range(1, 5)]
    swin = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_features=stages)
    config = transformers.AutoConfig.from_pretrained(saved("mask2former"))
    config.backbone_config = swin
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    model.class_predictor.bias.data[-1] = -50
    folder = shutil.copytree(saved("mask2former"), tmp_path / "swin")
    model.save_pretrained(folder, state_dict={k: v for k, v in model.state_dict().items() if "swin.layernorm" not in k})
    assert run(build(folder, **LENIENT)) and "has no weights" not in capsys.readouterr().err
