"""The tables that a run stores, and their Parquet files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from cof_mlflow._util.errors import CofError, describe
from cof_mlflow._util.files import atomically

SCHEMA_VERSION = 1
_ROWS_PER_GROUP = 10_000
Filters = list[tuple[str, str, object]]  # As Parquet's readers take them: a column, a comparison and a value.
LOOK_COLUMNS = {  # The image table's column for each look, by its label.
    f"look-{name}": f"look_{name}"
    for name in ("warmth", "brightness", "contrast", "saturation", "sharpness", "noise", "compression", "vignette")
}
# The `edit` of each picture that the trials make.
TRANSPLANT_EDIT, TRAINING_EDIT = "transplant", "transplant (from training)"
LOOK_EDIT, TRAINING_LOOK_EDIT = "match donor", "match donor (from training)"
INPAINT_EDIT, SWAP_EDIT = "inpaint (all of it)", "swap"
BACKDROP_EDIT, OTHER_BACKDROP_EDIT = "unfamiliar backdrop", "other unfamiliar backdrop"
PROBE_EDIT, CONDITION_EDIT = "drawn in", "condition"
_VERSION_KEY = b"cof_schema_version"


class Role(StrEnum):
    """What a row of the result table records."""

    SEGMENT = "segment"  # One edit of one segment. CoF tables count only these.
    MOVED_MASK = "control"  # The same edit, with the segment's mask moved elsewhere in the image.
    TRANSPLANT = "transplant"  # A label's pixels, pasted in from a donor image of another class.
    TRANSPLANT_CONTROL = "transplant_control"  # The same area, filled from an image of the recipient's own class.
    SWAP = "swap"  # A cue's region, filled with the same cue from another image. It is the control for taking it away.
    REMOVAL = "removal"  # All of a cue, erased by the trials in case the test's own edits fail to remove it.
    PROBE = "probe"  # A known artefact, drawn into the image.
    PROBE_CONTROL = "probe_control"  # A change of the same area and contrast, without the artefact's shape or colour.
    CONDITION = "condition"  # The image under a condition, whose name is the `label`.
    CONDITION_CONTROL = "condition_control"  # For the user's backdrop: the same cut, with a classmate's surroundings.
    SET = "set"  # Several segments edited at once: all of one label, or the set that a search reports.
    SET_STEP = "set_step"  # Any other set that a search tried.


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items(), metadata={_VERSION_KEY: str(SCHEMA_VERSION)})


RESULTS = _schema(
    image_id=pa.string(),
    segment=pa.int32(),
    label=pa.string(),
    edit=pa.string(),
    role=pa.string(),
    area=pa.float64(),
    position=pa.string(),
    true_class=pa.string(),
    true_class_id=pa.int64(),
    original_class=pa.string(),
    original_class_id=pa.int64(),
    edited_class=pa.string(),
    edited_class_id=pa.int64(),
    original_score=pa.float64(),
    edited_score=pa.float64(),
    pixel_change=pa.float64(),
    counterfactual=pa.bool_(),
    error=pa.string(),
    # The next four columns are for transplants and their controls, which pair up by image, label and donor.
    donor_id=pa.string(),
    donor_class=pa.string(),
    source_id=pa.string(),  # The image that the pasted pixels came from. A lifted mark and its control have none.
    pulled=pa.bool_(),  # Whether the model predicts the donor's class for the edited image.
    # The next four columns are for sets, whose `segment` is null. Each list has an entry for each member of the set.
    search=pa.string(),
    segments=pa.list_(pa.int32()),
    labels=pa.list_(pa.string()),
    edits=pa.list_(pa.string()),
    edited_class_score=pa.float64(),  # The probability of the class that the edited picture got.
    covers_picture=pa.bool_(),  # Whether the label's masks cover nearly all of the image, and so tell nothing.
    donor_margin=pa.float64(),  # The log ratio of the donor's class to the likeliest other class.
    follow_up=pa.bool_(),  # Whether a trial was drawn because of earlier results.
    look_value=pa.float64(),  # For a look, the value that the picture was moved to.
    kept=pa.list_(pa.string()),  # For the surroundings, the regions that they lie around.
    # Under a model with many classes: the rank of the donor's class, or for a probe that of every class by its id.
    class_ranks=pa.list_(pa.int32()),
    # For a multi-label model: the classes before and after the edit, and then the score of each of `class_names`.
    original_classes=pa.list_(pa.string()),
    edited_classes=pa.list_(pa.string()),
    edited_scores=pa.list_(pa.float64()),
)

IMAGES = _schema(
    image_id=pa.string(),
    content_hash=pa.string(),
    true_class=pa.string(),
    true_class_id=pa.int64(),
    original_class=pa.string(),
    original_class_id=pa.int64(),
    original_score=pa.float64(),
    correct=pa.bool_(),  # Null where the image has no true class that the model knows.
    search_calls=pa.int64(),  # Model calls beyond the single edits. Null if only the `single` search ran.
    annotated=pa.bool_(),  # False where a `masks:` file has no entry for the image.
    error=pa.string(),
    area_segmented=pa.float64(),  # The share of the image that lies in a named segment that was edited.
    left_out=pa.list_(pa.string()),  # The labels that were found in the image, and dropped by the label rules.
    # The next five columns are for a multi-label model.
    class_names=pa.list_(pa.string()),
    threshold=pa.float64(),
    original_scores=pa.list_(pa.float64()),
    original_classes=pa.list_(pa.string()),
    true_classes=pa.list_(pa.string()),  # Null unless the data states all of the image's classes.
    group=pa.string(),
    unit=pa.string(),  # A digest that the images of one unit share. It says nothing of the manifest's value.
    width=pa.int32(),
    height=pa.int32(),
    file_format=pa.string(),  # As Pillow names it, such as JPEG. Null for an array.
    **dict.fromkeys(LOOK_COLUMNS.values(), pa.float64()),  # Null unless the test has that look.
)

SEGMENTS = _schema(
    image_id=pa.string(),
    segment=pa.int32(),
    label=pa.string(),
    segmenter=pa.string(),
    mask=pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())]),
)

# One experiment on one cue. A question is known by its row's number.
QUESTIONS = _schema(
    label=pa.string(),
    cue=pa.string(),  # The label under which it was tested. A review may rename cues, and give several one name.
    cue_type=pa.string(),
    experiment=pa.string(),
    edit=pa.string(),
    images=pa.int64(),  # The images with the cue that its trials could use.
    is_unfamiliar=pa.bool_(),  # Whether a sound model responds to it too.
    is_cut_short=pa.bool_(),  # Whether the limit on model calls denied it a trial.
    chosen_among=pa.int64(),  # The number of classes from which its results chose the ones that it is about.
)

# A trial has a row for each class that it could turn on or off. A null class is the image's own, whichever that is.
TRIALS = _schema(
    question=pa.int64(),
    trial=pa.int64(),  # Its number within the question.
    image_id=pa.string(),  # The image that was changed.
    donor_id=pa.string(),
    copy_id=pa.string(),  # The one of those two whose cue is tested, or its unit.
    unit_id=pa.string(),  # The unit of the image that was changed. Older runs lack it, and the next.
    control_unit_id=pa.string(),  # The unit of the image whose pixels the control took, if it took any.
    **{"class": pa.string()},  # As tables show it.
    original_class=pa.string(),  # As the model names it.
    turns_class_off=pa.bool_(),
    effect=pa.float64(),  # 1 if the change turned the class, and otherwise 0.
    control=pa.float64(),  # The same for the control. It is null where the changes alone ruled out a sway.
    true_class=pa.string(),  # These two are as in `IMAGES`. They are null for a multi-label model, and in older runs.
    correct=pa.bool_(),
    ranks=pa.list_(pa.int32()),  # For a question about ranks, the class's under the change and under the control.
)

# docs/verdicts.md describes the columns. `class` is null in the row of a whole cue. Only runs of earlier
# releases fill `folded_into`, `by_scores` and the gains in scores.
VERDICTS = _schema(
    **dict.fromkeys(["label", "class", "verdict", "experiment", "evidence", "evidence_class"], pa.string()),
    **dict.fromkeys(["evidence_edit", "not_tested_because", "folded_into"], pa.string()),
    **dict.fromkeys(["expected", "by_scores", "turns_class_off", "too_rare", "is_part"], pa.bool_()),
    **dict.fromkeys(["images", "recipients", "trials", "copies", "more_images"], pa.int64()),
    **dict.fromkeys(
        ["effect", "control", "gain_low", "gain_high", "p_value", "unseen", "effective_size"], pa.float64()
    ),
    **dict.fromkeys(["score_gain", "score_gain_low", "score_gain_high"], pa.float64()),
)

THUMBNAILS = _schema(
    image_id=pa.string(),  # The first five columns identify a row of the results.
    segment=pa.int32(),
    label=pa.string(),
    edit=pa.string(),
    donor_id=pa.string(),
    original=pa.binary(),  # The other columns hold JPEG files.
    outlined=pa.binary(),
    edited=pa.binary(),
    control=pa.binary(),  # Null where the edit has no control.
)
_SCHEMAS_BY_FILE = {
    "results.parquet": RESULTS,
    "images.parquet": IMAGES,
    "segments.parquet": SEGMENTS,
    "training_images.parquet": IMAGES,  # These two are written only by a scan with training images.
    "training_segments.parquet": SEGMENTS,
    "questions.parquet": QUESTIONS,
    "trials.parquet": TRIALS,
    "verdicts.parquet": VERDICTS,
    "thumbnails.parquet": THUMBNAILS,
}

_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Converts to a data frame whose integer and boolean columns keep their type even if they hold nulls."""
    return table.to_pandas(types_mapper=_NULLABLE_DTYPES.get, use_threads=False)


def typed(table: pd.DataFrame, schema: pa.Schema) -> pd.DataFrame:
    """The schema's columns, as they would be read from a file. A missing one is null."""
    return to_frame(_to_arrow(table, schema))


def write_table(table: pd.DataFrame, path: Path) -> None:
    pq.write_table(_to_arrow(table, _SCHEMAS_BY_FILE[path.name]), path)


def _to_arrow(table: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        if field.name not in table or table[field.name].isna().all():
            return pa.nulls(len(table), field.type)
        return pa.array(table[field.name], field.type, from_pandas=True)

    return pa.table(list(map(column, schema)), schema)


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Opens a Parquet file and yields the function `add(rows)`.

    Small tables are buffered and written together, because each row group costs readers time and memory.
    """
    buffered: list[pa.Table] = []

    def add(rows: pa.Table) -> None:
        buffered.append(rows)
        if sum(map(len, buffered)) >= _ROWS_PER_GROUP:
            writer.write_table(pa.concat_tables(buffered))
            buffered.clear()

    with pq.ParquetWriter(path, schema) as writer:
        yield add
        writer.write_table(pa.concat_tables([schema.empty_table(), *buffered]))


def count_rows(path: Path) -> int:
    return int(_checked_metadata(path).num_rows)


def read_table(path: Path, filters: Filters | None = None) -> pd.DataFrame:
    """Read one of a run's Parquet files, unless a newer release wrote it. Missing columns are filled with nulls."""
    _checked_metadata(path)
    return _with_all_columns(read_rows(path, filters), path)


def read_in_parts(path: Path) -> Iterator[pd.DataFrame]:
    """As `read_table`, some thousand rows at a time. There is always at least one part."""
    _checked_metadata(path)
    with pq.ParquetFile(path) as file:
        if not file.metadata.num_rows:
            yield _with_all_columns(file.schema_arrow.empty_table(), path)
        for batch in file.iter_batches(_ROWS_PER_GROUP, use_threads=False):
            yield _with_all_columns(pa.Table.from_batches([batch]), path)


def copy_table(source: Path, folder: Path, change: Callable[[pd.DataFrame], pd.DataFrame]) -> None:
    """Copies one of a run's files into `folder`, part by part, with a change that each row gets by itself."""
    with table_writer(folder / source.name, schema := _SCHEMAS_BY_FILE[source.name]) as add:
        for part in read_in_parts(source):
            add(_to_arrow(change(part), schema))


def _with_all_columns(table: pa.Table, path: Path) -> pd.DataFrame:
    for column in _SCHEMAS_BY_FILE[path.name]:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return to_frame(table)


def read_with_training(path: Path, filters: Filters | None = None) -> pd.DataFrame:
    """A run's images or segments, followed by those of its training images if it has any."""
    return joined(read_table(file, filters) for file in with_training_file(path))


def with_training_file(path: Path) -> list[Path]:
    training = path.with_name(f"training_{path.name}")
    return [path, training] if training.exists() else [path]


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One after the other. Empty ones are left out, since they would change the columns' types."""
    tables = list(tables)
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def read_rows(path: Path, filters: Filters | None) -> pa.Table:
    """A filtered file is read a row group at a time, since Arrow would read far ahead of its filter."""
    if filters is None:
        return pq.read_table(path, use_threads=False)  # Each thread would keep memory of its own.
    wanted = pq.filters_to_expression(filters)
    (fragment,) = ds.dataset(path).get_fragments()
    with pq.ParquetFile(path) as file:
        groups = (file.read_row_group(group.id, use_threads=False) for group in fragment.subset(wanted).row_groups)
        return pa.concat_tables([file.schema_arrow.empty_table(), *(rows.filter(wanted) for rows in groups)])


def append_rows(path: Path, rows: pa.Table) -> None:
    """A Parquet file cannot grow, so it is copied, a row group at a time."""
    with atomically(path) as draft, pq.ParquetFile(path) as file, table_writer(draft, rows.schema) as add:
        for group in range(file.num_row_groups):
            add(file.read_row_group(group, use_threads=False).cast(rows.schema))
        add(rows)


def _checked_metadata(path: Path) -> pq.FileMetaData:
    try:
        metadata = pq.read_metadata(path)
    except (OSError, pa.ArrowInvalid) as error:
        raise CofError(f"{path.name} is damaged ({describe(error)}). Run `cof explain` again.") from error
    found = int((metadata.metadata or {}).get(_VERSION_KEY, 0))
    if found > SCHEMA_VERSION:
        raise CofError(
            f"{path.name} has schema version {found}; this release reads up to {SCHEMA_VERSION}. Upgrade cof-mlflow."
        )
    if found < 1:
        raise CofError(f"{path.name} has no schema version, so cof-mlflow did not write it.")
    return metadata
