"""A tiny, randomly initialised Stable Diffusion. It paints noise, so most tests switch the drift check off."""

import shutil

import numpy as np
import pytest
from untracked import untracked_run

from cof_mlflow import CofError, Segment, ShortcutTest
from cof_mlflow._util.errors import EditError
from cof_mlflow.core.segment import Context
from cof_mlflow.edits.diffusion import check_output
from cof_mlflow.engine.editor import Editor

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
diffusers = pytest.importorskip("diffusers")

CLIP = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    vocabulary = {token: id_ for id_, token in enumerate(["<|startoftext|>", "<|endoftext|>", *"grass"[:4], "s</w>"])}
    text = transformers.CLIPTextConfig(**CLIP, vocab_size=7, bos_token_id=0, eos_token_id=1, pad_token_id=1)
    small = {"layers_per_block": 1, "norm_num_groups": 2}
    pipeline = diffusers.StableDiffusionInpaintPipeline(
        vae=diffusers.AutoencoderKL(
            **small,
            block_out_channels=(4,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
        ),
        unet=diffusers.UNet2DConditionModel(
            **small,
            sample_size=8,
            in_channels=9,
            block_out_channels=(8, 8),
            down_block_types=("DownBlock2D",) * 2,
            up_block_types=("UpBlock2D",) * 2,
            cross_attention_dim=8,
            attention_head_dim=2,
        ),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=8),
        scheduler=diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.unet.register_to_config(_diffusers_version=diffusers.__version__)
    path = tmp_path_factory.mktemp("diffusion")
    pipeline.save_pretrained(path)
    return path


def settings(folder, **changes):
    return {"kind": "diffusion", "model": str(folder), "steps": 2, "size": 64, "max_drift": 1} | changes


def build(folder, **changes):
    return ShortcutTest(edits=[settings(folder, **changes)]).edits[0].build()


def photo(height=50, width=70):
    mask = np.zeros((height, width), bool)
    mask[height // 2 : height // 2 + 9, width // 2 : width // 2 + 9] = True
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), Segment("water", mask)


def run(edit, image, segment, seed=0):
    return edit(image, segment, context=Context("a.png", np.random.default_rng(seed)))


def test_the_seed_and_every_sampling_setting_decide_the_picture(folder):
    edit = build(folder, prompt="grass")
    first, other_seed, again = (run(edit, *photo(), seed) for seed in (0, 1, 0))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other_seed)
    for change in (
        {"prompt": ""},
        {"negative_prompt": "ass"},
        {"steps": 3},
        {"guidance": 1},
        {"margin": 0},
    ):
        changed = build(folder, **{"prompt": "grass"} | change)
        assert not np.array_equal(first, run(changed, *photo())), change
        assert changed.cache_key != edit.cache_key


def test_any_size_is_edited_inside_the_mask_and_nowhere_else(folder):
    editor = Editor(ShortcutTest(edits=[settings(folder)]))
    for shape in [(1, 1), (3, 500), (37, 53), (701, 333)]:
        image, segment = photo(*shape)
        edited = editor.apply("diffusion", image, segment, "a.png", 0)
        assert np.array_equal((edited != image).any(axis=2), segment.mask)


def test_a_hairline_in_a_large_photo_is_hidden_from_the_model(folder):
    edit, seen = build(folder, margin=0), []
    edit.pipeline.unet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, 4].numpy()))
    mask = np.zeros((2000, 2000), bool)
    mask[603] = True
    assert run(edit, np.full((2000, 2000, 3), 128, np.uint8), Segment("wire", mask)).shape == (2000, 2000, 3)
    expected = np.zeros((8, 8))
    expected[2] = 1
    assert np.array_equal(seen[0], expected)


def test_a_small_segment_is_painted_at_the_photos_own_resolution(folder):
    image, segment = photo(900, 1200)
    changed = (run(build(folder, size=None), image, segment) != image).any(axis=2)
    assert changed[segment.mask].all()
    assert (changed.any(axis=0).sum(), changed.any(axis=1).sum()) == (64, 64)


def test_a_safety_checker_hit_fails_the_edit(folder):
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    vision = CLIP | {"image_size": 32, "patch_size": 16}
    checker = StableDiffusionSafetyChecker(transformers.CLIPConfig(vision_config=vision, projection_dim=8))
    edit = build(folder)
    extractor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    edit.pipeline.register_modules(safety_checker=checker, feature_extractor=extractor)
    run(edit, *photo())
    checker.concept_embeds_weights.data.fill_(-2)  # Every cosine is above this.
    with pytest.raises(EditError, match="safety checker"):
        run(edit, *photo())


@pytest.mark.parametrize(("weight", "message"), [(float("nan"), "NaN"), (0, "blank")])
def test_a_broken_decoder_fails_the_edit(folder, weight, message):
    edit = build(folder)
    edit.pipeline.vae.decoder.conv_out.weight.data.fill_(weight)
    with pytest.raises(EditError, match=message):
        run(edit, *photo())


def test_only_broken_outputs_are_refused():
    rng = np.random.default_rng(0)
    given = np.linspace(0.2, 0.9, 32 * 32 * 3, dtype=np.float32).reshape(32, 32, 3)
    hole = np.zeros((32, 32), bool)
    hole[8:16, 8:16] = True
    inside, noise = hole[..., None], rng.random(given.shape, np.float32)
    check_output(np.where(inside, noise, given + 0.03), given, hole, 0.2)
    for level in (0, 1):  # A mark removed from a plain page rightly leaves a blank picture.
        page = np.full_like(given, level)
        check_output(page, np.where(inside, noise, page), hole, 0.2)
    for painted, message in [(noise, "corrupted"), (given * ~inside, "black"), (given[:16], "shape")]:
        with pytest.raises(EditError, match=message):
            check_output(painted, given, hole, 0.2)


def test_weights_load_at_the_first_call_and_errors_name_the_alternatives(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert build(copy, name="other").cache_key == build(folder).cache_key
    shutil.rmtree(copy / "unet")
    edit = build(copy)
    assert edit.cache_key != build(folder).cache_key
    with pytest.raises(CofError, match=r"Cannot load .*copy.*inpaint or texture:PATH.*local folder"):
        run(edit, *photo())
    with pytest.raises(CofError, match=r"model_index\.json.*texture:PATH"):
        build(copy / "vae")


def test_a_run_records_corrupted_outputs_as_failed_edits(folder, model, data):
    edits = [settings(folder, name="lenient"), settings(folder, name="strict", max_drift=0.01)]
    test = ShortcutTest(segmenters=["grid:2"], edits=edits, controls=False)
    rows = untracked_run(model, data / "red" / "0.png", test=test).results.query("role == 'segment'")
    made, failed = rows.query("edit == 'lenient'"), rows.query("edit == 'strict'")
    assert len(made) == len(failed) == 4
    assert made["error"].isna().all() and (made["pixel_change"] > 0).all()
    assert failed["error"].str.contains("corrupted").all() and failed["counterfactual"].isna().all()


def test_a_flat_hole_or_pure_noise_is_refused():
    given = np.random.default_rng(0).uniform(0.3, 0.5, (16, 16, 3)).astype(np.float32)
    hole = np.pad(np.ones((8, 8), bool), 4)
    with pytest.raises(EditError, match="blank"):
        check_output(np.where(hole[..., None], np.float32(1), given), given, hole, 0.5)
    with pytest.raises(EditError, match="noise"):
        check_output((given - 0.3) * 5, given, np.ones((16, 16), bool), 0.5)
