"""Temporary folders that do not outlive a killed process for long.

Each has a lock beside it, which its process holds. So a folder whose lock is free belongs to nobody.
"""

import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _LOCK = "cof-", ".in-use"
_SECONDS_TO_LOCK = 60  # An empty folder may be so new that its process has not locked it yet.


class ScratchFolder(tempfile.TemporaryDirectory[str]):
    def __init__(self) -> None:
        super().__init__(prefix=_PREFIX)
        lock = FileLock(self.name + _LOCK, thread_local=False)
        lock.acquire()
        self._unlock = weakref.finalize(self, _remove_lock, lock)

    def cleanup(self) -> None:
        super().cleanup()
        self._unlock()


def _remove_lock(lock: FileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def remove_abandoned_folders() -> None:
    for file in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_LOCK}"):
        folder = file.with_suffix("")
        with suppress(OSError):  # It is in use, or another user's.
            if time.time() - file.stat().st_mtime > _SECONDS_TO_LOCK or any(folder.iterdir()):
                (lock := FileLock(file)).acquire(timeout=0)
                shutil.rmtree(folder, ignore_errors=True)
                _remove_lock(lock)
