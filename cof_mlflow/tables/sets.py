"""What the searches beyond one segment found: the table of label sets, and how many images they explain."""

from collections.abc import Sequence

import pandas as pd

from cof_mlflow.core.schema import Role
from cof_mlflow.tables.run_tables import Piece, RunTables
from cof_mlflow.tables.selection import Selection, explained_images, single_edits
from cof_mlflow.tables.statistics import ratio_interval


def flipping_sets(results: pd.DataFrame) -> pd.DataFrame:
    rows = single_edits(results, Role.SET)
    return rows[rows["flip"]]


def set_table(run: RunTables, classes: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each search and set of labels: the images that it flipped, and its mean number of segments."""

    def count(piece: Piece) -> pd.DataFrame:
        rows = Selection(classes).apply(*piece, Role.SET)[0].query("flip")
        grouped = rows.assign(size=rows["segments"].map(len).astype(float)).groupby(["search", "label"])
        return grouped.agg(images_flipped=("image_id", "nunique"), sets=("size", "size"), segments=("size", "sum"))

    sums, images = run.total(count), Selection(classes).images(run.images)
    table = sums[["images_flipped"]].assign(mean_segments=sums["segments"] / sums["sets"]).reset_index()
    low, high = ratio_interval(table["images_flipped"], len(images), unit_size=images["unit_size"].mean())
    table = table.rename(columns={"label": "labels"}).assign(
        images_in_group=len(images),
        of_images=table["images_flipped"] / len(images),
        of_images_low=low,
        of_images_high=high,
    )
    return table.sort_values(["search", "images_flipped", "labels"], ascending=[True, False, True], ignore_index=True)


def coverage(run: RunTables, searches: Sequence[str], target: str | None) -> dict[str, float]:
    """The coverage metrics: the share of images that any search explains, each search's share, and the extra calls."""
    explained, found = explained_images(run.images), run.total(_count_covered)["images"]
    wanted = ["cof_coverage", *(f"cof_coverage_{search}" for search in searches if search != "single")]
    shares = {name: int(found[name]) / len(explained) for name in wanted}
    if target is not None and (others := (explained["original_class"] != target).sum()):
        shares["cof_coverage_sets"] = int(found["cof_coverage_sets"]) / int(others)
    return shares | {"cof_search_calls_per_image": float(explained["search_calls"].mean())}


def _count_covered(piece: Piece) -> pd.DataFrame:
    singles, sets = single_edits(piece.results), flipping_sets(piece.results)
    by_single = set(singles.loc[singles["flip"], "image_id"])
    found = {
        "cof_coverage": by_single.union(sets["image_id"]),
        "cof_coverage_labels": by_single.union(sets.loc[sets["search"] == "labels", "image_id"]),
        "cof_coverage_sets": set(sets.loc[sets["search"] == "sets", "image_id"]),
    }
    return pd.DataFrame({"images": map(len, found.values())}, list(found))
