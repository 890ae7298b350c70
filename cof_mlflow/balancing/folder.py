"""Writes a training folder. Its files appear only when all are finished, and never replace or join existing files."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from cof_mlflow._util.errors import CofError
from cof_mlflow._util.hashing import digest, slug
from cof_mlflow.balancing.balance import BalancedPicture
from cof_mlflow.cues.looks import measure_looks
from cof_mlflow.datasets.dataset import Dataset, DatasetImage

MANIFEST, SHEET = "manifest.csv", "contact_sheet.pdf"


def check_destination(out: Path, dataset: Dataset) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CofError(f"{out} is not empty. Choose a new --out, or remove it.")
    folders = {file.parent for item in dataset.items if (file := item.file)}
    if Path(dataset.location).is_dir():
        sources = {Path(dataset.location), *(folder.resolve() for folder in folders)}
    else:  # The output may go beside a manifest, but not inside its class folders.
        sources = {folder.resolve() for folder in folders} - {Path(dataset.location).parent}
    if not sources.isdisjoint(out.parents) or out in sources:
        raise CofError(f"{out} is inside the data, which is never written to. Choose another --out.")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a hidden folder inside `out`, and move its files up into `out` if the block succeeds.

    `out` itself is never replaced, because it may be a mount point or the working directory.
    """
    is_new, draft = not out.exists(), out / ".unfinished"
    draft.mkdir(parents=True)
    try:
        yield draft
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST):
            entry.rename(out / entry.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and not any(out.iterdir()):
            out.rmdir()


def class_folders(classes: list[str]) -> dict[str, str]:
    """Each class's folder name: its own name if that is valid and unique on every file system, and otherwise a slug."""
    name_counts = Counter(name.casefold() for name in [*classes, MANIFEST, SHEET])
    return {
        name: name
        if re.fullmatch(r"\w([\w ,.'()-]{0,78}[\w')])?", name) and name_counts[name.casefold()] == 1
        else slug(name)
        for name in classes
    }


def save_picture(
    picture: BalancedPicture, item: DatasetImage, side: str, root: Path, folder: str, looks: list[str]
) -> dict[str, Any]:
    """Save the picture and return its row of the manifest. PNG keeps the pixels outside the edits unchanged."""
    stem = re.sub(r"[^\w-]+", "_", PurePosixPath(item.image_id).stem)[:50]
    path = f"{folder}/{stem}-{digest(item.image_id)[:10]}-{side}.png"
    (root / folder).mkdir(exist_ok=True)
    Image.fromarray(picture.pixels).save(root / path, compress_level=1)
    return {
        "path": path,
        "class": item.true_class,
        "source": item.image_id,
        "cues": picture.donors,
        "edits": picture.edits,
        "areas": {label: round(area, 5) for label, area in picture.areas.items()},
        "looks": {label: round(value, 5) for label, value in measure_looks(picture.pixels, looks).items()},
        "replaced": round(picture.replaced, 5),
    }
