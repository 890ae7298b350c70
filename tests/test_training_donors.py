"""Cues that only the training images have, with exact masks."""

from types import SimpleNamespace

import numpy as np
from rule_models import has_mark, judged, scenes, species_of

from cof_mlflow.datasets import open_dataset
from cof_mlflow.gating.findings import clears, findings_of

SPECIES = np.arange(120) % 2


def with_training(model, held_out, training, **test):
    return judged(model, held_out, dataset=open_dataset(held_out).with_training(open_dataset(training)), **test)


def sound(batch):
    return species_of(batch).clip(0, 1)


def biased(batch):
    return has_mark(batch) | sound(batch)


def test_a_mark_that_the_held_out_images_lack():
    held_out, training = scenes(SPECIES), scenes(SPECIES, marked=range(1, 120, 2), seed=1)
    assert judged(biased, held_out).gate
    run = with_training(biased, held_out, training)
    assert run.verdicts["mark"] == "shortcut" and not run.gate
    assert run.results.trials.query("label == 'mark'")["donor_id"].str.startswith("train:").all()
    assert not run.results.tables.results["image_id"].str.startswith("train:").any()
    cleared = with_training(sound, held_out, training)
    assert cleared.verdicts["mark"] == "no evidence" and cleared.gate


def test_a_look_that_the_held_out_images_lack():
    def model(batch):
        return (np.median(batch[:, :8], axis=(1, 2, 3)) > 115) | (
            np.median(batch[:, 10:22, 10:22, 0], axis=(1, 2)) > 20
        )

    held_out, training = scenes(SPECIES), scenes(SPECIES, seed=1)
    training[1::2] = (training[1::2] * 1.6).clip(0, 255)
    assert judged(model, held_out, looks="brightness").verdicts["look-brightness"] == "no evidence"
    assert with_training(model, held_out, training, looks="brightness").verdicts["look-brightness"] == "shortcut"


def test_a_run_without_the_training_images_does_not_clear_their_finding():
    def as_run(judgement, training):
        run = judgement.results
        return SimpleNamespace(**vars(run), fingerprint="same", is_verified=True, training_images=training)

    held_out = scenes(SPECIES, marked=range(1, 120, 2))
    found, later = judged(biased, held_out), judged(sound, held_out)
    none, some = found.results.tables.images[:0], found.results.tables.images[:9]
    (finding,) = findings_of(as_run(found, some))
    assert clears(as_run(later, some), "mark", finding, as_run(found, some))
    assert not clears(as_run(later, none), "mark", finding, as_run(found, some))


def test_training_images_without_the_held_out_images_grain_do_not_block_a_sound_model():
    def with_grain(strength, seed):
        images = 120 + np.random.default_rng(seed).normal(0, strength, (200, 32, 32, 1)).repeat(3, axis=3)
        images[:, 10:22, 10:22, 0] = 40 + 160 * (np.arange(200) % 2)[:, None, None]
        return images.round().astype(np.uint8)

    def model(batch):
        return (batch[:, 12:20, 12:20, 0].mean(axis=(1, 2)) > 120).astype(int)

    assert with_training(model, with_grain(4, 0), with_grain(1, 1), masked=("animal",), looks="noise").gate
