"""Where work is kept between runs, and how it is written so that no reader sees half a file."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from cof_mlflow.core.errors import CofError


def cache_folder() -> Path:
    return Path(os.environ.get("COF_CACHE_DIR") or user_cache_path("cof-mlflow")).expanduser().resolve()


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` in one step. Concurrent writers need no lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise CofError(
            f"The disk is full, or a quota is reached ({os.strerror(error.errno or 0)}). Make room in {cache_folder()} "
            f"(COF_CACHE_DIR), {tempfile.gettempdir()} (TMPDIR) and the artifact store, and run the command again."
        ) from error
