"""A large run is summed a piece at a time, and must come out as if it had been read whole."""

import gzip
import json
import re
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
import test_multilabel
from rule_models import has_mark, scenes, segmenter, species_of

from cof_mlflow import ShortcutTest, cof_table, compare, explain, gate, review
from cof_mlflow.tables import run_tables

SPECIES = np.arange(60) % 3


def model(batch):
    """The mark means class 0. The model fails on one image, and wherever an edit turns class 2's ground grey."""
    species = species_of(batch)
    if (species == 7).any() or ((species == 2) & (batch[:, 29, 16] == 90).all(axis=1)).any():
        raise ValueError("no")
    guess = np.where(species < 0, batch[:, 8, 30, 0] % 3, species.clip(0, 2))
    return 4.0 * np.eye(3)[np.where(has_mark(batch), 0, guess)] + batch[:, 29, 16, :1] * [0, 0.003, 0.006]


def run_in_pieces(rows, monkeypatch):
    images = scenes([*SPECIES[:-1], 7], marked=[*range(0, 60, 3), 1, 4])
    images[50:53] = images[2:5]  # The copies lie in another piece than their originals.
    test = {
        "segmenters": segmenter("animal", "ground", "mark"),
        "edits": "fill:90,90,90",
        "expect": "animal",
        "looks": ["warmth"],
        "search": ["single", "labels", "sets"],
        "classifier": {"classes": ["crane", "horse", "crane"], "outputs": "logits"},
    }
    monkeypatch.setattr(run_tables, "ROWS_PER_PIECE", rows)
    return explain(model, images, true_classes=np.where(SPECIES == 1, "horse", None), test=ShortcutTest(**test))


def page_data(run):
    page = run._run.file("report.html").read_text(encoding="utf-8")
    return json.loads(gzip.decompress(b64decode(re.search(r"H4sI[\w+/=]+", page)[0])))


@pytest.mark.full_report
def test_a_run_in_pieces_equals_the_whole_and_never_reads_all_its_rows(monkeypatch):
    monkeypatch.setattr("cof_mlflow.report.artifacts._save_plots", lambda *_: None)
    whole = run_in_pieces(1_000_000, monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(run_tables.RunTables, "results", property(lambda _: pytest.fail("All rows were read.")))
        patch.setattr(run_tables.RunTables, "pieces", in_three(run_tables.RunTables.pieces, patch))
        pieced = run_in_pieces(1, patch)
        options = {"by": ["true_class", "position"], "only": "misclassified"}
        limits = {"no_shortcuts": True, "max": {"mark": 0.1}}
        table, reasons = cof_table(pieced, **options), gate(pieced, **limits).checks
        compared, against = compare(pieced, pieced), gate(pieced, baseline=pieced).checks

    assert (compared.table["change"] == 0).all() and against == gate(whole, baseline=whole).checks
    assert "mark" in whole.findings["label"].tolist() and len(whole.warnings) >= 3
    pd.testing.assert_frame_equal(pieced.results, whole.results)
    pd.testing.assert_frame_equal(table, cof_table(whole, **options))
    assert pieced.metrics == pytest.approx(whole.metrics)
    assert [one.reason for one in reasons] == [one.reason for one in gate(whole, **limits).checks]
    summaries = [run._run.summary.model_dump_json().replace(run.run_id, "") for run in (pieced, whole)]
    assert summaries[0] == summaries[1]
    for name in ("cof", "cof_by_class", "cof_by_position", "cof_by_true_class", "label_sets", "findings"):
        pd.testing.assert_frame_equal(*(pd.read_csv(run._run.file(f"tables/{name}.csv")) for run in (pieced, whole)))
    pages = [page_data(run) for run in (pieced, whole)]
    assert all(pages[0][part] == pages[1][part] for part in ("scopes", "positions", "fragile"))
    cards = [sorted((card["image_id"], card["label"]) for card in page["cards"]) for page in pages]
    assert cards[0] == cards[1] != []


def in_three(pieces, patch):
    """The edits alone have far fewer rows than the finished run, and both should fall into about three pieces."""

    def three(run):
        patch.setattr(run_tables, "ROWS_PER_PIECE", run_tables.count_rows(run._results) // 3 + 1)
        return pieces(run)

    return three


@pytest.mark.full_report
def test_a_multilabel_run_in_pieces_equals_the_whole(monkeypatch):
    def run():
        images, truth = test_multilabel.pictures(90)
        first_without_cats = np.argsort(["cat" in classes for classes in truth], kind="stable")
        test = ShortcutTest(classifier={"outputs": "multilabel", "classes": test_multilabel.CLASSES}, looks="warmth")
        model = test_multilabel.model_with(lambda batch: test_multilabel.brightness(batch, "mark"))
        options = {"segmenter": test_multilabel.segmenter, "edit": "fill", "expect": test_multilabel.CLASSES[:3]}
        truth = [truth[number] for number in first_without_cats]
        return explain(model, images[first_without_cats], true_classes=truth, test=test, **options)

    monkeypatch.setattr("cof_mlflow.report.artifacts._save_plots", lambda *_: None)
    whole = run()
    with monkeypatch.context() as patch:
        patch.setattr(run_tables, "ROWS_PER_PIECE", 1)
        patch.setattr(run_tables.RunTables, "results", property(lambda _: pytest.fail("All rows were read.")))
        patch.setattr(run_tables.RunTables, "pieces", in_three(run_tables.RunTables.pieces, patch))
        pieced = run()
        table = cof_table(pieced, by=["class", "true_class"])
        assert gate(review(pieced, expect={"dog": ["mark"]}), no_shortcuts=True, allow_missing_classes=True)

    assert whole.findings["label"].tolist() == ["mark"] and pieced.metrics == pytest.approx(whole.metrics)
    pd.testing.assert_frame_equal(pieced.results, whole.results)
    pd.testing.assert_frame_equal(table, cof_table(whole, by=["class", "true_class"]))
    scopes = [page_data(one)["scopes"][""] for one in (pieced, whole)]
    for name in ("classes", "cells"):
        rows = [pd.DataFrame(json.loads(scope[name])) for scope in scopes]
        pd.testing.assert_frame_equal(*(one.sort_values(list(one), ignore_index=True) for one in rows))
