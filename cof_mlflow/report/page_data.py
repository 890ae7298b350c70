"""What the report's script needs for any filter: sums that it only has to add up, and the cards that it shows."""

import json
from typing import Any

import pandas as pd

from cof_mlflow.evidence.verdict import Verdicts
from cof_mlflow.imaging.region import POSITIONS
from cof_mlflow.report.captions import captions, crossed_classes, describe_change, describe_image
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.samples import ChosenSamples
from cof_mlflow.report.thumbnails import key_of
from cof_mlflow.tables.cof import sum_counts
from cof_mlflow.tables.multilabel import is_multilabel
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import (
    ONLY,
    Selection,
    explained_images,
    reaches_true_class,
    shared_names,
    single_edits,
    with_ids,
)

Pictures = dict[tuple[Any, ...], list[str]]

_SUMS = ["made", "flip", "present", "flipped", "squares", "moved", "moved_flip", "unit_sizes"]
_PRODUCTS = ["products", "edit_products", "label_products", "label_edit_products"]
_FILTERED_BY = ["image_id", "role", "label", "edit", "position", *ONLY]


def page_data(run: RunTables, verdicts: Verdicts, chosen: ChosenSamples, pictures: Pictures) -> dict[str, Any]:
    scopes = {"": None} | {only: only for only in ONLY if run.images["correct"].notna().any()}
    single_positions = {name for results, _ in run.pieces() for name in single_edits(results)["position"].unique()}
    numbers: dict[str, int] = {}  # Each picture is stored once, and the cards give its number.
    cards = _flip_cards(chosen.flips, run.images, pictures)
    for one in cards:
        one["pictures"] = [numbers.setdefault(address, len(numbers)) for address in one["pictures"]]
    return {
        "scopes": {name: _scope(run, Selection(only=only)) for name, only in scopes.items()},
        "positions": [name for name in POSITIONS if name in single_positions],
        "controlled": verdicts.controlled,
        "multilabel": is_multilabel(run.images),
        "labelVerdicts": _columns(verdicts.labels),
        "classVerdicts": _columns(verdicts.classes),
        "cards": cards,
        "pictures": list(numbers),
        "fragile": as_records(chosen.fragile),
    }


def card(row: dict[str, Any], pictures: Pictures) -> dict[str, Any]:
    """One edit as the pages show it. `pictures` is empty where the run has none for it."""
    words = {"heading": describe_change(row), "captions": captions(row), "note": describe_image(row)}
    return words | {"pictures": pictures.get(key_of(row), [])}


def _scope(run: RunTables, selection: Selection) -> dict[str, Any]:
    images = selection.images(run.images)
    tables = {
        "classes": images.groupby("class", as_index=False)["unit_size"].agg(size="size", unit_sizes="sum"),
        "cells": _cells(run, [], selection),
        "placedCells": _cells(run, ["position"], selection),
        "flows": _flows(run, selection),
    }
    if is_multilabel(run.images):
        tables["classes"] = pd.DataFrame(
            {
                "class": [None, *run.multilabel_classes],
                "size": len(images),
                "unit_sizes": images["unit_size"].sum(),
            }
        )
        tables["flows"] = tables["flows"].head(0)
    # As text, which the page parses only when a filter needs it.
    return {name: json.dumps(_columns(table), separators=(",", ":")) for name, table in tables.items()}


def _flows(run: RunTables, selection: Selection) -> pd.DataFrame:
    """The number of images that each edit of each label takes from one class to another."""
    keys = ["label", "edit", "edited_class", "edited_class_id"]

    def count(piece: Piece) -> pd.DataFrame:
        rows, images = selection.apply(*piece)
        flips = rows.loc[rows["flip"], ["image_id", *keys]].drop_duplicates().merge(images[["image_id", "class"]])
        return flips.groupby(["class", *keys], dropna=False).size().to_frame("size")

    flows = _told_apart(run.total(count).reset_index().astype({"edited_class_id": "Int64"}), run.images)
    return flows.drop(columns="edited_class_id").sort_values(["class", *keys[:-1]], kind="stable")


def _cells(run: RunTables, by: list[str], selection: Selection) -> pd.DataFrame:
    """A multi-label model's classes do not add up, so the sums over all of them are stored under no class."""
    groupings = [["class", *by], by] if is_multilabel(run.images) else [["class", *by]]
    cells = pd.concat([sum_counts(run, grouping, selection) for grouping in groupings])
    return cells[["class", "label", "edit", *by, *_SUMS, *_PRODUCTS]]


def _flip_cards(flips: pd.DataFrame, images: pd.DataFrame, pictures: Pictures) -> list[dict[str, Any]]:
    rows = flips.merge(explained_images(images)[["image_id", "class", "correct"]])
    wrong = ~rows["correct"].fillna(True).astype(bool)
    rows = _told_apart(rows.assign(misclassified=wrong, corrected=wrong & reaches_true_class(rows)), images)
    return [
        {key: row[key] for key in _FILTERED_BY}
        | card(row, pictures)
        | {"classes": crossed_classes(row) or [row["class"]]}
        for row in as_records(rows)
    ]


def _told_apart(rows: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """An edited class that shares its name with another gets its id, as in the tables: ImageNet has two cranes."""
    shared = shared_names((images, "original_class"), (images, "true_class"), (rows, "edited_class"))
    return rows.assign(edited_class=with_ids(rows, "edited_class", shared))


def _columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    """By column, which compresses far better than by row."""
    return table.astype(object).where(table.notna(), None).to_dict("list")
