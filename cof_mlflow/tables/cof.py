"""The Counterfactual Frequency table (Hinns and Martens, section III-B)."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cof_mlflow._util.errors import CofError, check_positive, suggest_name
from cof_mlflow.core.schema import Role
from cof_mlflow.tables.multilabel import ClassViews, images_for_class, is_multilabel
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import Selection, counted_edits, with_rightness
from cof_mlflow.tables.statistics import ratio_interval, share_interval

FREQUENCIES = {
    "count": "the number of regions whose edit changed the prediction",
    "share": "this row's part of all the edits that changed a prediction",
    "of_images": "the images in which this edit changed the prediction, as a share of all images",
    "when_present": "the images in which this edit changed the prediction, as a share of those that have the cue",
}
GROUPINGS = ("class", "true_class", "position")


def count_table(run: RunTables, by: Sequence[str] = (), selection: Selection | None = None) -> pd.DataFrame:
    """All four frequencies for each label, edit and `by` value. An undefined ratio is NaN."""
    for column in by:
        if column not in GROUPINGS:
            raise CofError(f"--by cannot be '{column}'. {suggest_name(column, GROUPINGS)}")
    selection, images = selection or Selection(), run.images
    if selection.only and images["correct"].isna().all():
        raise CofError(f"--only {selection.only} needs true classes that match the model's, and this run has none.")
    if "true_class" in by and images["true_class"].isna().all():
        raise CofError("--by true_class needs true classes, such as class subfolders, and this run has none.")

    table = sum_counts(run, by, selection)
    groups, keys = _key_columns(by)

    def group_total(column: str) -> pd.Series:
        if groups:
            return table.groupby(groups, dropna=False)[column].transform("sum")
        return pd.Series(table[column].sum(), table.index)

    unit_size = table["group_unit_sizes"] / table["images"]
    intervals = {
        "share": share_interval(
            table["flip"], group_total("flip"), table["squares"], table["products"], group_total("products"), unit_size
        ),
        "of_images": ratio_interval(table["flipped"], table["images"], unit_size=unit_size),
        "when_present": ratio_interval(
            table["flipped"], table["present"], unit_size=table["unit_sizes"] / table["present"]
        ),
    }
    return table[keys].assign(
        count=table["flip"],
        share=table["flip"] / group_total("flip"),
        of_images=table["flipped"] / table["images"],
        when_present=table["flipped"] / table["present"],
        images_flipped=table["flipped"],
        images_present=table["present"],
        images_in_group=table["images"],
        segments_edited=table["made"],
        **{
            f"{name}_{end}": bounds[index]
            for name, bounds in intervals.items()
            for index, end in enumerate(("low", "high"))
        },
        score_drop=table["drop"] / table["scored"],
        moved_mask=table["moved_flip"] / table["moved"],
        masks_moved=table["moved"].astype(int),
        accuracy_before=table["was_right"] / table["with_truth"],
        accuracy_after=table["is_right"] / table["with_truth"],
    )


def sum_counts(run: RunTables, by: Sequence[str], selection: Selection) -> pd.DataFrame:
    """The sums from which a CoF table is computed. Sums of different classes add up, so the report can filter them.

    A multi-label model's do not: each of its classes counts, among all images, the edits that make that class cross.
    """
    if is_multilabel(run.images) and ("class" in by or selection.classes):
        return _sums_by_crossing_class(run, by, selection)
    sums = run.total(lambda piece: _sums_of_piece(piece, by, selection)).reset_index()
    return _with_group_sizes(sums, _group_sizes(run.images, by, selection))


def _group_sizes(images: pd.DataFrame, by: Sequence[str], selection: Selection) -> pd.DataFrame:
    images, (groups, _) = selection.images(images), _key_columns(by)
    if not groups:
        return pd.DataFrame({"images": [len(images)], "group_unit_sizes": [images["unit_size"].sum()]})
    return images.groupby(groups, dropna=False)["unit_size"].agg(images="size", group_unit_sizes="sum").reset_index()


def _with_group_sizes(sums: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    if not (groups := [column for column in sizes if column in GROUPINGS]):
        return sums.merge(sizes, how="cross")
    return sums.astype(sizes[groups].dtypes).merge(sizes, how="left", on=groups)


def _sums_of_piece(piece: Piece, by: Sequence[str], selection: Selection) -> pd.DataFrame:
    moved, _ = selection.apply(*piece, Role.MOVED_MASK)
    rows, images = selection.apply(*piece)
    groups, keys = _key_columns(by)
    rows = rows.assign(drop=rows["original_score"] - rows["edited_score"], scored=rows["edited_score"].notna())
    rows = with_rightness(rows, piece.images).assign(with_truth=lambda rows: rows["was_right"].notna())
    rightness = ["with_truth", "was_right", "is_right"]
    rows = rows[["image_id", "segment", "label", "edit", "position", "made", "flip", "drop", "scored", *rightness]]
    moved = moved.loc[moved["made"], ["image_id", "segment", "edit", "flip"]]
    moved = moved.rename(columns={"flip": "moved_flip"}).assign(moved=1).astype({"moved_flip": int})
    rows = rows.merge(images[["image_id", *groups]]).merge(moved, how="left")

    # `of_images` and `when_present` count images, so an image's segments of one label are summed first.
    summed = ["made", "flip", "drop", "scored", "moved", "moved_flip", *rightness]
    per_image = rows.groupby([*keys, "image_id"], dropna=False)[summed].sum().reset_index()
    flips = per_image["flip"]
    per_image = per_image.assign(
        present=per_image["made"] > 0,
        unit_sizes=(per_image["made"] > 0)
        * images.set_index("image_id")["unit_size"][per_image["image_id"]].to_numpy(),
        flipped=flips > 0,
        squares=flips**2,
        products=flips * per_image.groupby("image_id")["flip"].transform("sum"),
        # These replace `products` when the report is filtered to one edit, one label, or both.
        **{
            f"{'_'.join(chosen)}_products": flips * per_image.groupby(["image_id", *chosen])["flip"].transform("sum")
            for chosen in (["edit"], ["label"], ["label", "edit"])
        },
    )
    return per_image.drop(columns="image_id").groupby(keys, dropna=False).sum()


def _sums_by_crossing_class(run: RunTables, by: Sequence[str], selection: Selection) -> pd.DataFrame:
    names = [name for name in run.multilabel_classes if name in (selection.classes or [name])]
    if len(names) > 1 and "class" not in by:
        raise CofError("A multi-label model's classes share their images, so several --class need --by class.")
    summed, selection = names or run.multilabel_classes[:1], replace(selection, classes=())

    def sums_of(piece: Piece) -> pd.DataFrame:
        views = zip(summed, map(ClassViews(*piece).view, summed), strict=True)
        pieces = (Piece(results, _all_as(name, images)) for name, (results, images) in views)
        return pd.concat(_sums_of_piece(one, by, selection) for one in pieces)

    sizes = (_group_sizes(_all_as(name, images_for_class(run.images, name)), by, selection) for name in summed)
    return _with_group_sizes(run.total(sums_of).reset_index(), pd.concat(sizes)).head(None if names else 0)


def _all_as(name: str, images: pd.DataFrame) -> pd.DataFrame:
    """A multi-label model's view of one class, in which every image counts for that class."""
    truth = images["true_class"]
    return images.assign(original_class=name, original_class_id=1, shown_class=name, shown_true_class=truth)


def _key_columns(by: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that identify a group, and those that identify a row."""
    groups = [column for column in dict.fromkeys(by) if column != "position"]
    return groups, [*groups, "label", "edit", *["position"] * ("position" in by)]


def rank(
    table: pd.DataFrame,
    frequency: str = "when_present",
    *,
    min_images: int = 0,
    min_frequency: float | None = None,
    top: int | None = None,
    first: Sequence[str] = (),
) -> pd.DataFrame:
    """Sort each group by `frequency`, after the labels in `first`, and drop the rows below the thresholds."""
    if frequency not in FREQUENCIES:
        raise CofError(f"--frequency cannot be '{frequency}'. {suggest_name(frequency, FREQUENCIES)}")
    check_positive(top=top)
    if min_frequency is not None and not 0 <= min_frequency <= (float("inf") if frequency == "count" else 1):
        raise CofError(f"--min-frequency {min_frequency:g} is out of range. Ratios run from 0 to 1: write 4% as 0.04.")
    groups = [column for column in table.columns if column in ("class", "true_class")]
    table = table[table["images_present"] >= min_images]
    if min_frequency is not None:
        table = table[table[frequency] >= min_frequency]
    descending = list(dict.fromkeys([frequency, "count", "images_present"]))
    order = [*groups, "place", *descending, "label", "edit"]
    table = table.assign(place=table["label"].map({label: place for place, label in enumerate(first)}))
    table = table.sort_values(order, ascending=[column not in descending for column in order], kind="stable")
    table = table.drop(columns="place")
    if top is not None:
        table = table.groupby(groups, dropna=False).head(top) if groups else table.head(top)
    return table.reset_index(drop=True)


def by_label(run: RunTables) -> pd.DataFrame:
    """For each label, over all its edits: how many images have it, had it edited, and flipped."""

    def count(piece: Piece) -> pd.DataFrame:
        per_image = counted_edits(piece.results).groupby(["label", "image_id"])[["made", "flip"]].any()
        return per_image.groupby("label").agg(images=("made", "size"), present=("made", "sum"), flipped=("flip", "sum"))

    counts = run.total(count)
    return counts.assign(when_present=counts["flipped"] / counts["present"])


def counted_names(run: RunTables) -> pd.DataFrame:
    """Each `label` and `edit` that a table counts."""
    return run.gather(lambda piece: counted_edits(piece.results)[["label", "edit"]].drop_duplicates()).drop_duplicates()
