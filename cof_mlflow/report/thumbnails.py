"""Small JPEG copies of a run's samples, for its report and for later comparisons."""

import io
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cof_mlflow.core.schema import THUMBNAILS
from cof_mlflow.imaging.region import RGBImage
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.pictures import Panels, fit
from cof_mlflow.report.redraw import Sample

THUMBNAILS_FILE = "thumbnails.parquet"
_SIDE, _EVIDENCE_SIDE, _QUALITY, _MAX_BYTES = 200, 288, 72, 4_500_000
_KEY_COLUMNS = [name for name in THUMBNAILS.names if name not in Panels._fields]


def save_thumbnails(samples: Iterable[Sample], file: Path) -> None:
    """Save the first samples that fit into `_MAX_BYTES`, which bounds a report's size. A repeat takes no room."""
    rows, distinct, size = {}, set[bytes](), 0
    for row, panels in samples:
        if key_of(row) not in rows:
            side = _EVIDENCE_SIDE if row["is_evidence"] else _SIDE
            pictures = {name: _jpeg(panel, side) for name, panel in panels._asdict().items() if panel is not None}
            if (size := size + sum(map(len, set(pictures.values()) - distinct))) > _MAX_BYTES:
                break
            distinct.update(pictures.values())
            rows[key_of(row)] = row | pictures
    pq.write_table(pa.Table.from_pylist(list(rows.values()), THUMBNAILS), file)


def key_of(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row[name] for name in _KEY_COLUMNS)


def as_addresses(thumbnails: pd.DataFrame) -> dict[tuple[Any, ...], list[str]]:
    """Each sample's pictures as `data:` URIs, under the `key_of` its row."""
    return {
        key_of(row): [f"data:image/jpeg;base64,{b64encode(row[name]).decode()}" for name in Panels._fields if row[name]]
        for row in as_records(thumbnails)
    }


def as_address(image: RGBImage) -> str:
    return f"data:image/jpeg;base64,{b64encode(_jpeg(image, _SIDE)).decode()}"


def _jpeg(panel: RGBImage, side: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(fit(panel, side)).save(buffer, "JPEG", quality=_QUALITY)
    return buffer.getvalue()
