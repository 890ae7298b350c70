"""Finished shards on disk, so that the same command can finish a job that was cut short."""

import json
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from cof_mlflow.core.notices import logger
from cof_mlflow.core.storage import atomically, cache_folder, is_disk_full
from cof_mlflow.scap.explainer import Shard

_TABLES = ("results", "images", "segments")
_KEPT_SECONDS = 30 * 24 * 3600


def pack(shard: Shard) -> bytes:
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # For its checksums.
        archive.writestr("seconds", json.dumps(shard.seconds))
        for name in _TABLES:
            table = getattr(shard, name)
            with archive.open(name, "w") as file, pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_table(table)
    return buffer.getvalue()


def unpack(packed: bytes) -> Shard:
    with zipfile.ZipFile(BytesIO(packed)) as archive:
        results, images, segments = (pa.ipc.open_stream(archive.read(name)).read_all() for name in _TABLES)
        return Shard(results, images, segments, json.loads(archive.read("seconds")))


class SavedWork:
    """The shards of one model and one test. Without a `key`, nothing is saved."""

    def __init__(self, key: str | None = None) -> None:
        self._folder = cache_folder() / "unfinished" / key if key else None

    def load(self, name: str) -> Shard | None:
        try:
            return unpack((self._folder / name).read_bytes()) if self._folder else None
        except (OSError, KeyError, zipfile.BadZipFile):  # Not there, or cut off by a power failure.
            return None

    def save(self, name: str, shard: Shard) -> None:
        if self._folder:
            with self._optional(), atomically(self._folder / name) as draft:
                draft.write_bytes(pack(shard))

    @contextmanager
    def attempt(self, run_id: str, close_dead_run: Callable[[str], None]) -> Iterator[None]:
        """Holds a lock while the run lives. A lock that nobody holds is that of a run that could not end itself."""
        lock = None
        if self._folder:
            with self._optional():
                self._folder.mkdir(parents=True, exist_ok=True)
                self._forget_old_jobs(self._folder)
                for marker in self._folder.glob("*.run"):
                    with suppress(TimeoutError), FileLock(marker.with_suffix(".lock"), timeout=0):
                        close_dead_run(marker.stem)
                        marker.unlink(missing_ok=True)
                lock = FileLock(self._folder / f"{run_id}.lock")
                lock.acquire()
                (self._folder / f"{run_id}.run").touch()
        try:
            yield
        finally:
            if lock:
                lock.release()

    def discard(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @staticmethod
    def _forget_old_jobs(own: Path) -> None:
        for folder in own.parent.iterdir():
            with suppress(FileNotFoundError):
                if folder != own and time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:  # The same job has just finished in another process, and cleared the folder.
            pass
        except OSError as error:
            if is_disk_full(error):
                raise
            logger.warning(f"This run cannot be resumed: {self._folder} ({error.strerror}). COF_CACHE_DIR moves it.")
            self._folder = None
