"""The `cof` command: parses the arguments, calls the API and prints the result."""

import errno
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from cof_mlflow._util.errors import CofError, describe
from cof_mlflow._util.redaction import inert, redact
from cof_mlflow._util.signals import INTERRUPTED
from cof_mlflow.cli.mlproject import from_project
from cof_mlflow.cli.parser import parse
from cof_mlflow.cli.process import configure_process


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0 for success, 1 for a failed gate or repair, 2 for an error."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    invocation = None
    try:
        invocation = parse(from_project(arguments) if arguments[:1] == ["--workdir"] else arguments)
        if invocation is None:
            return 0
        _quieten_libraries()
        if argv is None:
            configure_process(grace_seconds=8)
        from cof_mlflow.cli.commands import RUNNERS  # It imports MLflow, which --help should not wait for.
        from cof_mlflow.tracking.dead_runs import tidy_up

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        is_for_program = invocation.options.get("format") == "csv" and not sys.stdout.isatty()
        results, messages = (
            _PipeProof(sys.stdout, str if is_for_program else inert),
            cast(TextIO, _PipeProof(sys.stderr)),
        )
        # Whatever a model or a library prints must not mix with the results.
        with redirect_stdout(messages), redirect_stderr(messages):
            status = RUNNERS[invocation.command](results, **invocation.options)
            results.flush()
            tidy_up()
        return status or 0
    except KeyboardInterrupt:
        command = invocation and invocation.command
        saved = f" `cof {command}` saves its work: the same command finishes it." * (command in ("explain", "scan"))
        print(f"Interrupted.{saved}", file=_PipeProof(sys.stderr), flush=True)
        return INTERRUPTED
    except Exception as error:
        wants_traceback = invocation is not None and invocation.traceback
        if wants_traceback:
            print(redact(traceback.format_exc()), file=sys.stderr)
        hint = "" if isinstance(error, CofError) or wants_traceback else " (--traceback shows where)"
        print(f"error: {describe(error)}{hint}", file=sys.stderr)
        return 2


class _PipeProof:
    """A stream that drops its output once the reader has gone, as in `cof gate … | head -1`.

    The command then runs to its end, so its exit status still says how it went.
    """

    def __init__(self, stream: TextIO, cleaned: Callable[[str], str] = str) -> None:
        self._stream, self._cleaned = stream, cleaned

    def write(self, text: str) -> int:
        with self._discarding_if_closed():
            self._stream.write(self._cleaned(text))
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_closed():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _discarding_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # The second is that of a terminal that was closed.
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def _quieten_libraries() -> None:
    """Turn down the libraries' logging, unless the user has set these variables."""
    for variable, value in {
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "HF_HUB_DISABLE_PROGRESS_BARS": "0" if sys.stderr.isatty() else "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
    }.items():
        os.environ.setdefault(variable, value)
