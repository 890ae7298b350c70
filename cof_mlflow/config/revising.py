"""Changes a stored test as a review asks: more expected labels, and new names."""

from collections.abc import Collection, Mapping, Sequence

from cof_mlflow.config.label_rules import LabelRules
from cof_mlflow.config.shortcut_test import ShortcutTest, concepts_by_label
from cof_mlflow.segmenters import SegmenterKind
from cof_mlflow.segmenters.discover import Discover


def revised_test(test: ShortcutTest, expect: Mapping[str, Sequence[str]], names: Mapping[str, str]) -> ShortcutTest:
    """`names` maps labels to their new names. `expect` uses the new ones, and adds to what the test expects."""

    def renamed(labels: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(names.get(label, label) for label in labels))

    expected = {
        name: list(dict.fromkeys([*renamed(test.expect.get(name, [])), *expect.get(name, [])]))
        for name in (*test.expect, *expect)
    }
    rules = test.labels
    merge: dict[str, list[str]] = {}
    for name, members in rules.merge.items():
        merge.setdefault(names.get(name, name), []).extend(members)
    for old in sorted(names.keys() - concepts_by_label(test).keys()):
        if not any(old in members for members in merge.values()):
            merge.setdefault(names[old], []).append(old)
    keep, drop = (sorted({*labels, *renamed(labels)}) for labels in (rules.keep, rules.drop))
    update = {
        "segmenters": [_with_names(kind, names) for kind in test.segmenters],
        "labels": LabelRules.model_validate(dict(rules) | {"merge": merge, "keep": keep, "drop": drop}),
        "edits_by_label": {names.get(label, label): edits for label, edits in test.edits_by_label.items()},
        "expect": expected,
        "allow": {names.get(label, label): rate for label, rate in test.allow.items()},
        "reasons": {names.get(label, label): reason for label, reason in test.reasons.items()},
    }
    return test.model_copy(update=update)


def with_decisions(
    test: ShortcutTest, allow: Mapping[str, float], undo: Collection[str], reasons: Mapping[str, str]
) -> ShortcutTest:
    """The test with more allowed risks, and without what it expected or allowed of the labels in `undo`."""
    expect = {name: [label for label in labels if label not in undo] for name, labels in test.expect.items()}
    update = {
        "expect": {name: labels for name, labels in expect.items() if labels},
        "allow": {label: rate for label, rate in test.allow.items() if label not in undo} | dict(allow),
        "reasons": {label: text for label, text in test.reasons.items() if label not in undo} | dict(reasons),
    }
    return test.model_copy(update=update)


def _with_names(kind: SegmenterKind, names: Mapping[str, str]) -> SegmenterKind:
    if not isinstance(kind, Discover):
        return kind
    concepts = [one.model_copy(update={"name": names.get(one.label, one.name)}) for one in kind.concepts]
    return kind.model_copy(update={"concepts": concepts})
