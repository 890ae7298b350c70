import json
import math
from collections import defaultdict

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import PLANTED

from cof_mlflow import CofError, explain
from cof_mlflow.core import schema
from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.tables.cof import count_table, rank
from cof_mlflow.tables.metrics import run_metrics
from cof_mlflow.tables.run_tables import RunTables
from cof_mlflow.tables.selection import Selection

CLASSES = ["a", "b", "c"]


def frames(images):
    """From `(true id, predicted id, [(label, edit, position, edited id or None if failed, role)])` per image."""
    image_rows, result_rows = [], []
    for index, (true, predicted, attempts) in enumerate(images):
        about = {"image_id": str(index), "true_class": CLASSES[true], "true_class_id": true}
        about |= {"original_class": CLASSES[predicted], "original_class_id": predicted}
        image_rows.append(about | {"correct": true == predicted, "annotated": True})
        for label, edit, position, edited, role in attempts:
            row = about | {"label": label, "edit": edit, "position": position, "role": role}
            if edited is None:
                result_rows.append(row | {"error": "failed"})
            else:
                outcome = {"edited_class": CLASSES[edited], "edited_class_id": edited}
                result_rows.append(row | outcome | {"counterfactual": edited != predicted})
    image_rows.append({"image_id": "skipped", "true_class": "a", "true_class_id": 0, "error": "unreadable"})
    tables = pa.Table.from_pylist(result_rows, schema.RESULTS), pa.Table.from_pylist(image_rows, schema.IMAGES)
    return RunTables(*map(schema.to_frame, tables))


def naive(images, by, selection):
    members, rows = defaultdict(int), defaultdict(list)
    for index, (true, predicted, attempts) in enumerate(images):
        if (selection.classes and CLASSES[predicted] not in selection.classes) or (
            selection.only and true == predicted
        ):
            continue
        group = tuple(CLASSES[predicted if column == "class" else true] for column in by if column != "position")
        members[group] += 1
        for label, edit, position, edited, role in attempts:
            if role == "segment" and label in (selection.labels or [label]) and edit in (selection.edits or [edit]):
                flip = edited == true if selection.only == "corrected" else edited not in (None, predicted)
                rows[group, (label, edit, *[position] * ("position" in by))].append((index, edited is not None, flip))
    table = {}
    for (group, key), attempts in rows.items():
        count = sum(flip for _, _, flip in attempts)
        total = sum(flip for (other, _), some in rows.items() if other == group for _, _, flip in some)
        flipped = len({index for index, _, flip in attempts if flip})
        present = len({index for index, made, _ in attempts if made})
        ratios = [
            count / total if total else math.nan,
            flipped / members[group],
            flipped / present if present else math.nan,
        ]
        table[*group, *key] = [count, *ratios, present, sum(made for _, made, _ in attempts)]
    return table


class_ids = st.integers(0, 2)
attempts = st.tuples(
    st.sampled_from(["rock", "sky", "tree"]),
    st.sampled_from(["blur", "grey"]),
    st.sampled_from(["top", "left"]),
    st.none() | class_ids,
    st.sampled_from(["segment", "segment", "segment", "a role from the future"]),
)
selections = st.builds(
    Selection,
    classes=st.sampled_from([(), ("a",), ("a", "b")]),
    labels=st.sampled_from([(), ("rock", "sky")]),
    edits=st.sampled_from([(), ("blur",)]),
    only=st.sampled_from([None, None, "misclassified", "corrected"]),
)


@given(
    images=st.lists(st.tuples(class_ids, class_ids, st.lists(attempts, max_size=8)), min_size=1, max_size=12),
    by=st.lists(st.sampled_from(["class", "true_class", "position"]), unique=True),
    selection=selections,
)
def test_the_four_frequencies_equal_a_naive_count(images, by, selection):
    table = rank(count_table(frames(images), by, selection))
    keys = [*(column for column in by if column != "position"), "label", "edit", *["position"] * ("position" in by)]
    values = ["count", "share", "of_images", "when_present", "images_present", "segments_edited"]
    found = {tuple(row[key] for key in keys): [row[value] for value in values] for row in table.to_dict("records")}
    expected = naive(images, by, selection)
    assert found.keys() == expected.keys()
    for key, numbers in expected.items():
        assert found[key] == pytest.approx(numbers, nan_ok=True)


def attempt(label, edited):
    return label, "blur", "top", edited, "segment"


PAPER = [  # Table I: two watermarks, a grass and a zebra flip.
    (0, 0, [attempt("watermark", 1), attempt("grass", 0), attempt("sky", 0)]),
    (0, 0, [attempt("watermark", 1), attempt("grass", 1)]),
    (1, 1, [attempt("zebra", 0), attempt("grass", 1), attempt("unrecognised", 1)]),
    (1, 1, []),
]


def test_thresholds_change_no_denominator():
    table = count_table(frames(PAPER))

    def shares(**thresholds):
        return dict(rank(table, "share", **thresholds)[["label", "share"]].to_numpy())

    assert shares() == {"watermark": 0.5, "grass": 0.25, "zebra": 0.25, "sky": 0, "unrecognised": 0}
    assert shares(min_frequency=0.25) == {"watermark": 0.5, "grass": 0.25, "zebra": 0.25}
    assert shares(min_images=3) == {"grass": 0.25}
    assert shares(top=1) == {"watermark": 0.5}


def test_top_is_per_group():
    table = rank(count_table(frames(PAPER), ["class"]), "count", top=1)
    assert table[["class", "label", "count"]].to_numpy().tolist() == [["a", "watermark", 2], ["b", "zebra", 1]]


def test_a_percentage_typed_as_a_ratio_is_refused():
    with pytest.raises(CofError, match=r"write 4% as 0\.04"):
        rank(count_table(frames(PAPER)), "share", min_frequency=4)


def test_two_classes_with_one_name_are_two_groups():
    run = frames(PAPER)
    run = RunTables(run.results, run.images.assign(original_class="crane", true_class="crane"))
    assert set(count_table(run, ["class"])["class"]) == {"crane (0)", "crane (1)"}


def test_the_shortcut_rate_passes_over_expected_and_unrecognised_labels():
    run = frames([*PAPER, (1, 1, [attempt("unrecognised", 0)])])

    def metrics(expect):
        return run_metrics(run, expect, Verdicts.of(schema.typed(pd.DataFrame(), schema.VERDICTS), {}))

    assert metrics({"*": ["zebra"]})["cof_shortcut_rate"] == 2 / 5
    assert metrics({"a": ["zebra", "watermark"]})["cof_shortcut_rate"] == 2 / 5
    assert metrics({"a": ["grass", "watermark"], "b": ["zebra"]})["cof_shortcut_rate"] == 0
    assert metrics({})["cof_counterfactual_rate"] == 4 / 5


def test_the_table_command_in_each_format(model, data, cof):
    explain(model, data, **PLANTED, no_controls=True, no_samples=True)
    flags = ("table", model, "--by", "class", "--label", "top left", "--format")
    blue, red = json.loads(cof(*flags, "json")[1])
    assert (blue["class"], blue["count"], blue["share"], blue["when_present"]) == ("blue", 0, None, 0)
    assert (red["share"], red["of_images"], red["images_present"], red["segments_edited"]) == (1, 1, 4, 4)
    assert cof(*flags, "csv")[1].splitlines()[2].startswith("red,top left,fill:blue,4,1.0,1.0,1.0")
    assert "| red | top left | fill:blue | 100.0% (4 of 4" in cof(*flags, "markdown")[1]
    assert "red top left fill:blue 100.0%" in " ".join(cof(*flags, "text")[1].split())
    status, out, err = cof("table", model, "--label", "topleft", "--format", "json")
    assert (status, json.loads(out)) == (0, [])
    assert "'topleft' never occurs in this run. Did you mean 'top left'?" in err
