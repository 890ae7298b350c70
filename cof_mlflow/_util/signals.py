"""Ends a process of ours soon after Ctrl-C, a closed terminal or a scheduler's SIGTERM, whatever it is waiting for."""

import os
import signal
import threading
from types import FrameType

INTERRUPTED = 130  # The exit status.


def stop_on_signals(grace_seconds: float) -> None:
    """The first signal raises `KeyboardInterrupt`, so that the run is closed. The process is ended if that hangs."""
    deadline = threading.Timer(grace_seconds, os._exit, [INTERRUPTED])
    deadline.daemon = True

    def stop(number: int, frame: FrameType | None) -> None:
        if not deadline.is_alive():
            deadline.start()
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` ignores it.
        signal.signal(signal.SIGHUP, stop)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores Ctrl-C.
        signal.signal(signal.SIGINT, stop)
