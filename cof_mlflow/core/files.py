"""Lists a user's folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from cof_mlflow.core.errors import CofError

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")


def visible_files(root: Path) -> Iterator[Path]:
    """Every file at any depth, through links, except what file managers and other tools leave behind."""
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse):
        here = Path(folder)
        ancestors = {path.resolve() for path in (here, *here.parents)}  # A link to one of them would never end.
        subfolders[:] = [name for name in subfolders if _is_visible(name) and (here / name).resolve() not in ancestors]
        yield from (here / name for name in names if _is_visible(name))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.casefold() not in _CLUTTER


def _refuse(error: OSError) -> None:
    raise CofError(f"Cannot list {error.filename}: {error.strerror}.") from error
