"""Saves finished shards on disk, so that running the same command again finishes an interrupted job."""

import shutil
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cof_mlflow._util.disk_cache import UNFINISHED
from cof_mlflow._util.files import atomically, cache_folder, is_disk_full
from cof_mlflow._util.hashing import digest, path_digest
from cof_mlflow._util.log import logger
from cof_mlflow.classifiers.classifier import Classifier
from cof_mlflow.config.shortcut_test import ShortcutTest, all_kinds
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.preflight import true_class_ids
from cof_mlflow.engine.shard import Shard, pack, unpack
from cof_mlflow.kinds.plugin import Plugin

_MAX_AGE_SECONDS = 30 * 24 * 3600


class SavedWork:
    """The saved shards of one model and one test. Without a `key`, nothing is saved."""

    def __init__(self, key: str | None = None) -> None:
        self._folder = cache_folder() / UNFINISHED / key if key else None
        for folder in self._folder.parent.glob("*") if self._folder else ():
            with suppress(OSError):
                if folder != self._folder and time.time() - folder.stat().st_mtime > _MAX_AGE_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def load(self, name: str) -> Shard | None:
        try:
            return unpack((self._folder / name).read_bytes()) if self._folder else None
        except (OSError, KeyError, zipfile.BadZipFile):  # The file is missing, or was truncated by a power failure.
            return None

    def save(self, name: str, shard: Shard) -> None:
        if self._folder:
            with self._tolerate_write_errors(), atomically(self._folder / name) as draft:
                draft.write_bytes(pack(shard))

    def discard(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def _tolerate_write_errors(self) -> Iterator[None]:
        """Go on without saving if the folder cannot be written. A full disk is still an error."""
        try:
            yield
        except FileNotFoundError:  # The same job has just finished in another process, and cleared the folder.
            pass
        except OSError as error:
            if is_disk_full(error):
                raise
            logger.warning(f"This run cannot be resumed: {self._folder} ({error.strerror}). COF_CACHE_DIR moves it.")
            self._folder = None


def job_key(classifier: Classifier, dataset: Dataset, test: ShortcutTest, model_digest: str | None) -> str | None:
    """The key under which a job's shards are saved. Each shard's own name covers its images.

    The key is None if the job uses a function in memory, because nothing shows when such a function changes.
    """
    plugins: list[Plugin] = [kind for kind in all_kinds(test) if isinstance(kind, Plugin)]
    plugins += [kind for one in test.conditions for kind in (one.edit, one.function) if isinstance(kind, Plugin)]
    if model_digest is None or any(callable(kind.function) for kind in plugins):
        return None
    package_code = [path_digest(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    model = (
        model_digest,
        classifier.recipe,
        classifier.names,
        classifier.answers_digest,
        true_class_ids(classifier, dataset),
    )
    backdrop = test.backdrop and path_digest(test.backdrop)
    return digest(
        model, backdrop, test.fingerprint, test.to_yaml(), [kind.code_digest() for kind in plugins], package_code
    )
