"""Process-wide settings. They are only changed where `cof` is the program, and not where it is called from Python."""

import atexit
import gc

from cof_mlflow._util.signals import stop_on_signals


def configure_process(grace_seconds: int) -> None:
    """After a signal, the process has `grace_seconds` in which to close its run."""
    stop_on_signals(grace_seconds)
    # Frameworks create a million objects on import, which the garbage collector would scan repeatedly and again at
    # exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
