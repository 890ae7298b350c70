"""Which cues give the true class away in the data, whatever a model does with them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label, cue_kinds
from cof_mlflow.core.segment import CueKind
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.evidence.rule import ALPHA
from cof_mlflow.tables.areas import label_areas
from cof_mlflow.tables.selection import distinct_images, look_values, one_per_unit
from cof_mlflow.tables.statistics import auc_interval

FILE_PREFIX = "file-"
_COLUMNS = [
    *("label", "kind", "class", "direction", "auc", "auc_low", "auc_high", "p_value", "gives_class_away"),
    *("images", "in_class", "elsewhere"),
]
_MIN_CLASS = 4
_MIN_AUC = 0.55  # In large data, any difference at all is significant.
_FILE_DIRECTIONS = {"size": ("smaller", "larger"), "aspect": ("taller", "wider")}


def association_table(images: pd.DataFrame, areas: pd.DataFrame, test: ShortcutTest) -> pd.DataFrame:
    """A row for each region, look and file property, with the class that it tells best. The strongest comes first.

    `auc` is the chance that an image of that class has more of the cue than an image of another class, or has less of
    it where `direction` names the low side. `in_class` and `elsewhere` are the shares of images that have a region or
    a format. `p_value` allows for all cues and classes, and for a concept's having been chosen by the classes.
    """
    images = one_per_unit(distinct_images(images)).set_index("image_id", drop=False)
    sizes = images["true_class"].value_counts()
    classes = images["true_class"].where(images["true_class"].isin(sizes.index[sizes >= _MIN_CLASS])).dropna()
    kinds, concepts, rows = cue_kinds(test), concepts_by_label(test), []
    for label, values, directions in _cues(images, areas):
        kind = CueKind.FILE if label.startswith(FILE_PREFIX) and label not in kinds else kinds.get(label)
        row: dict[str, Any] = {
            "label": label,
            "kind": kind and kind.value,
            "images": len(values) if directions else (values > 0).sum(),
        }
        if classes.nunique() > 1:
            row |= _best_class(values[classes.index], classes, directions)
            row["p_value"] *= concepts[label].candidates if label in concepts else 1
        rows.append(row)
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(["auc", "p_value"], float))
    table["p_value"] = (table["p_value"] * len(table) * classes.nunique()).clip(upper=1)
    table["gives_class_away"] = (table["p_value"] <= ALPHA) & ((table["auc"] >= _MIN_AUC) | (table["elsewhere"] == 0))
    return table.sort_values(["gives_class_away", "auc"], ascending=False, kind="stable", ignore_index=True)


def _cues(images: pd.DataFrame, areas: pd.DataFrame) -> Iterator[tuple[str, pd.Series, tuple[str, str] | None]]:
    """Each cue's values by image, and the words for its low and high side. A cue that is present or absent has none."""
    for label, rows in label_areas(areas).groupby("label"):
        yield label, rows.set_index("image_id")["area"].reindex(images.index, fill_value=0), None
    for label, values in look_values(images).items():
        yield label, values, (LOOKS[label].low, LOOKS[label].high)
    width, height = images["width"].astype(float), images["height"].astype(float)
    for name, values in {"size": width * height, "aspect": width / height}.items():
        if values.nunique() > 1:
            yield FILE_PREFIX + name, values, _FILE_DIRECTIONS[name]
    if len(formats := images["file_format"].value_counts()) > 1:
        for name in formats.index[1:] if len(formats) == 2 else formats.index:  # One of two says it all.
            yield f"{FILE_PREFIX}format-{name.lower()}", (images["file_format"] == name).astype(float), None


def _best_class(values: pd.Series, classes: pd.Series, directions: tuple[str, str] | None) -> dict[str, Any]:
    """By Mann and Whitney's test of each class against the rest."""
    ranks, total = values.rank(), len(values)
    by_class = (ranks - ranks.mean()).groupby(classes).agg(["sum", "size"])
    pairs = by_class["size"] * (total - by_class["size"])
    z = (by_class["sum"] / np.sqrt(pairs * ranks.var() / total)).fillna(0)
    name = (z.abs() + 1e-9 * z if directions else z).idxmax()  # Two classes tie, and then the high side is named.
    auc = 0.5 + abs(by_class.loc[name, "sum"]) / pairs[name]
    low, high = auc_interval(auc, by_class.loc[name, "size"], total - by_class.loc[name, "size"])
    row = {"class": name, "auc": auc, "auc_low": low, "auc_high": high, "p_value": 2 * special.ndtr(-abs(z[name]))}
    if directions:
        return row | {"direction": directions[int(z[name] >= 0)]}
    has_cue, is_member = values > 0, classes == name
    # The normal approximation makes too much of a rare cue in a small class, where the exact chance is far larger.
    by_presence = stats.hypergeom.sf(has_cue[is_member].sum() - 1, total, has_cue.sum(), is_member.sum())
    row["p_value"] = max(row["p_value"], by_presence) if has_cue.mean() < 0.5 else row["p_value"]
    return row | {"in_class": has_cue[is_member].mean(), "elsewhere": has_cue[~is_member].mean()}
