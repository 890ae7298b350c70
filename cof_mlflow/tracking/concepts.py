"""Resolves the segmenter `discover:RUN` to that run's concepts."""

from cof_mlflow._util.errors import CofError
from cof_mlflow.config.shortcut_test import ShortcutTest, discover_of, with_subject
from cof_mlflow.engine.fitting import with_concepts
from cof_mlflow.tracking.stored_run import find_run

SCAN = "scan"  # The name of the built-in test.


def with_stored_concepts(test: ShortcutTest) -> ShortcutTest:
    kind = discover_of(test)
    if kind is None or kind.run is None:
        return test
    earlier = find_run(kind.run, SCAN if kind.run.startswith("models:/") else None).test
    if (stored := discover_of(earlier)) is None:
        raise CofError(f"The run {kind.run} has no concepts. Give `discover:` the run of a `cof scan`.")
    test = with_subject(test, earlier.subject) if earlier.subject and not test.subject else test
    return with_concepts(test, kind, stored)
