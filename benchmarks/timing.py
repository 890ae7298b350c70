"""Times a whole process, from outside."""

import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def python(*arguments: object) -> Cost:
    """Through a small launcher, because a process's peak memory starts at its parent's."""
    done = subprocess.run([sys.executable, __file__, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    output, seconds, cpu_seconds, peak = done.stdout.rsplit("\n", 4)[:4]
    return Cost(float(seconds), float(cpu_seconds), int(peak) / (2**20 if sys.platform == "darwin" else 2**10), output)


def cof(*arguments: object) -> Cost:
    return python("-m", "cof_mlflow", *arguments)


def use_scratch(folder: str) -> None:
    """A store and a cache of the benchmark's own."""
    os.chdir(folder)
    os.environ |= {
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COF_CACHE_DIR": f"{folder}/cache",
    }


if __name__ == "__main__":
    start = time.perf_counter()
    accepted = (0, 1) if "gate" in sys.argv else (0,)  # A gate may say no.
    if subprocess.run([sys.executable, *sys.argv[1:]]).returncode not in accepted:
        raise SystemExit("The timed command failed.")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print("", time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, sep="\n")
