"""Redraws the pictures behind result rows from the stored masks. Edits are seeded, so the model saw the same ones."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cof_mlflow._util.errors import EditError, ImageError
from cof_mlflow._util.hashing import rng_for
from cof_mlflow.config.shortcut_test import ShortcutTest, expected_labels
from cof_mlflow.core.schema import Role, read_with_training
from cof_mlflow.core.segment import segment_of
from cof_mlflow.cues.looks import LOOKS
from cof_mlflow.cues.moved_mask import moved
from cof_mlflow.cues.pasting import MaskedImage, swap, transplant
from cof_mlflow.cues.probes import probes_by_label
from cof_mlflow.cues.probes.overlay import control_of
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.editor import Editor
from cof_mlflow.experiments.apart import patches_apart
from cof_mlflow.experiments.erasing import erased, moved_cue
from cof_mlflow.experiments.neutralising import Neutraliser
from cof_mlflow.imaging import rle
from cof_mlflow.imaging.region import Patch, Region, RGBImage, combined
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.pictures import PANEL, Panels, fit, fitter, outlined

Row = dict[str, Any]
_PIXEL_CHANGE_TOLERANCE = 1e-3  # Another machine's codecs may round a few pixels differently.


class Sample(NamedTuple):
    row: Row
    panels: Panels  # For a transplant, the outlined segment is the donor's.


class Redrawn(NamedTuple):
    samples: list[Sample]  # In the order of the rows.
    problems: list[str]  # One for each row that is left out.


def redraw(rows: pd.DataFrame, dataset: Dataset, editor: Editor, test: ShortcutTest, segments_file: Path) -> Redrawn:
    """A row that has its control's answer, as `choose_samples` adds it, gets the control's picture too."""
    if rows.empty:
        return Redrawn([], [])
    needed = rows.filter(["image_id", "donor_id", "control_source_id"]).stack().dropna()
    renderer = _SampleRenderer(set(needed), dataset, editor, test, segments_file)
    samples, problems = {}, []
    for index, row in sorted(enumerate(as_records(rows)), key=lambda entry: entry[1]["image_id"]):
        try:
            samples[index] = Sample(row, renderer.draw(row))
        except (EditError, ImageError) as error:
            problems.append(f"{row['edit']} on {row['image_id']} cannot be drawn again: {error}")
    return Redrawn([samples[index] for index in sorted(samples)], problems)


class _SampleRenderer:
    def __init__(
        self, image_ids: set[str], dataset: Dataset, editor: Editor, test: ShortcutTest, segments_file: Path
    ) -> None:
        self._items = {item.image_id: item for item in dataset.all_items if item.image_id in image_ids}
        self._masks = rle.by_image(as_records(read_with_training(segments_file, [("image_id", "in", image_ids)])))
        self._editor, self._seed, self._expected = editor, test.seed, expected_labels(test.expect)
        self._test, self._open_cached = test, functools.lru_cache(maxsize=1)(self._open)

    def draw(self, row: Row) -> Panels:
        masked, fitted = self._open_cached(row["image_id"])
        original = fitted(None)
        if row["role"] == Role.PROBE:
            seed = self._seed, row["image_id"]
            region, patch = probes_by_label(self._test.probes)[row["label"]].drawn(masked.image, *seed)
            cue = outlined(fitted(patch), region)
            control = None if row.get("control_class") is None else control_of(masked.image, patch, *seed)[1]
        elif row["donor_id"] is None:
            masked = masked.with_context(_kept(row))
            is_whole_cue = row["role"] == Role.REMOVAL
            region, patch, control = self._erased(row, masked) if is_whole_cue else self._edited(row, masked.image)
            cue = outlined(original, region)
            if (source_id := row.get("control_source_id")) is not None:
                source = self._load_masked(source_id).shrunk(PANEL).with_context(_kept(row))
                control = swap(row["label"], masked, source)[1]
        elif row["neutralised"] is not None:
            cue, patch, control = self._apart(row, masked)
        elif row["look_value"] is not None:
            donor = self._items.get(row["donor_id"])
            patch, control = self._moved_look(row, masked.image)
            cue = fit(donor.load(), PANEL) if donor else original
        else:
            cue, patch, control = self._transplanted(row, masked)
        return Panels(original, cue, fitted(patch), None if control is None else fitted(control))

    def _load_masked(self, image_id: str) -> MaskedImage:
        return MaskedImage(self._items[image_id].load(), self._masks[image_id])

    def _open(self, image_id: str) -> tuple[MaskedImage, Callable[[Patch | None], RGBImage]]:
        masked = self._load_masked(image_id)
        return masked, fitter(masked.image, PANEL)

    def _erased(self, row: Row, masked: MaskedImage) -> tuple[Region, Patch, Patch | None]:
        region, control = masked.region(row["label"]), None
        if row.get("control_class") is not None and row["control_source_id"] is None:
            control = erased(row["edit"], masked.image, moved_cue(region, self._seed, row["image_id"]))
        return region, erased(row["edit"], masked.image, region), control

    def _edited(self, row: Row, image: RGBImage) -> tuple[Region, Patch, Patch | None]:
        image_id, editor = row["image_id"], self._editor

        def edit(region: Region, number: int, label: str, name: str) -> tuple[Region, Patch]:
            return region, editor.patch(name, image, segment_of(label, region), image_id, int(number))

        edits = [edit(rle.region(self._masks[image_id][one[1]][one[0]]), *one) for one in members(row)]
        region, patch = combined(image, edits)
        if abs(region.change(image, patch) - row["pixel_change"]) > _PIXEL_CHANGE_TOLERANCE:
            raise EditError(
                "it no longer gives the picture that the model saw. "
                "Its files have changed, or it takes random numbers from elsewhere than `context.rng`"
            )
        if row.get("control_class") is None or row["control_source_id"] is not None:
            return region, patch, None
        elsewhere = moved(region, rng_for(self._seed, image_id, int(row["segment"])))
        return region, patch, edit(elsewhere, row["segment"], row["label"], row["edit"])[1]

    def _moved_look(self, row: Row, image: RGBImage) -> tuple[Patch, Patch | None]:
        def moved_to(value: float, source_id: str) -> Patch:
            load = self._items[source_id].load if source_id in self._items else None
            return Patch(Region.whole(image).window, LOOKS[row["label"]].moved(image, value, load))

        control = row.get("control_source_id")
        return moved_to(row["look_value"], row["donor_id"]), control and moved_to(row["control_look_value"], control)

    def _apart(self, row: Row, recipient: MaskedImage) -> tuple[RGBImage, Patch, Patch | None]:
        label, classmate_id = row["label"], row.get("control_source_id")
        sources = [self._load_masked(name) for name in (row["donor_id"], classmate_id or row["donor_id"])]
        medians = (None if pd.isna(value) else value for value in row["neutral_values"])
        neutraliser, cue = Neutraliser(tuple(row["neutralised"]), tuple(medians)), fit(sources[0].image, PANEL)
        values = [row["look_value"], row.get("control_look_value") if classmate_id else row["look_value"]]
        patch, control = patches_apart(label, neutraliser, recipient, sources, values, self._test)
        return cue if label in LOOKS else outlined(cue, sources[0].region(label)), patch, classmate_id and control

    def _transplanted(self, row: Row, recipient: MaskedImage) -> tuple[RGBImage, Patch, Patch | None]:
        label, classmate_id = row["label"], row.get("control_source_id")
        sources = (self._load_masked(name).shrunk(PANEL) for name in (row["donor_id"], classmate_id or row["donor_id"]))
        recipient, donor, classmate = (one.with_context(_kept(row)) for one in (recipient, *sources))
        _, patch, control = transplant(label, recipient, donor, classmate, _kept(row) or self._expected)
        return outlined(fit(donor.image, PANEL), donor.region(label)), patch, control if classmate_id else None


def _kept(row: Row) -> list[str]:
    return [] if row["kept"] is None else list(row["kept"])


def members(row: Row) -> Iterable[tuple[int, str, str]]:
    """The number, label and edit of each segment in a row."""
    if row["role"] == Role.SET:
        return zip(row["segments"], row["labels"], row["edits"], strict=True)
    return [(row["segment"], row["label"], row["edit"])]
