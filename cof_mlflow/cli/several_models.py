"""Runs one test on several models.

Each model gets its own process, because two in one process would share any bundled modules that have the same name.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import mlflow

import cof_mlflow
from cof_mlflow._util.errors import CofError, describe
from cof_mlflow._util.signals import INTERRUPTED
from cof_mlflow.api.explanation import Explanation, load_run
from cof_mlflow.cli.process import configure_process
from cof_mlflow.tracking import PROJECT_RUN_VARIABLE
from cof_mlflow.tracking.models import resolve_model

_GRACE_SECONDS = 6


def run_each(command: str, models: list[str], options: dict[str, Any]) -> Iterator[Explanation]:
    """Explain or scan the models in turn. All are looked up first, so that a typing error does not waste a long run."""
    if options.get("endpoint"):
        raise CofError("An --endpoint serves one model, so give one --model.")
    uris = [resolve_model(model).uri for model in models]
    if repeated := next((uri for uri in uris if uris.count(uri) > 1), None):
        raise CofError(f"--model names {repeated} twice.")
    stores = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
    for uri in uris:
        yield load_run(_in_own_process(command, stores, uri, options))


def _in_own_process(command: str, stores: tuple[str, str], uri: str, options: dict[str, Any]) -> str:
    """Returns the run's id. The process never outlives this one, or it could attach a run that the user stopped."""
    context = multiprocessing.get_context("spawn")
    answers, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_one, args=(sender, command, stores, uri, options))
    process.start()
    sender.close()
    try:
        answer = answers.recv()
    except EOFError:
        raise CofError(f"The process that explained {uri} died. It may have run out of memory.") from None
    except BaseException:
        process.terminate()
        raise
    finally:
        process.join(_GRACE_SECONDS + 1)
        process.kill()
    if isinstance(answer, CofError):
        raise answer
    return str(answer)


def _run_one(sender: Connection, command: str, stores: tuple[str, str], uri: str, options: dict[str, Any]) -> None:
    configure_process(_GRACE_SECONDS)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the parent's results.
    os.environ.pop(PROJECT_RUN_VARIABLE, None)  # The run that `mlflow run` opened is kept for the comparison.
    mlflow.set_tracking_uri(stores[0])
    mlflow.set_registry_uri(stores[1])
    try:
        sender.send(getattr(cof_mlflow, command)(uri, **options).run_id)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:  # A library's own exception may not survive pickling back to the parent.
        sender.send(CofError(f"{uri}: {describe(error)}"))


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
