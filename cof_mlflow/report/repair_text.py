"""Says what a repair changed."""

from typing import Any

import pandas as pd

from cof_mlflow.core.segment import LOOK_PREFIX
from cof_mlflow.evidence.verdict import CONCERNS, FINDINGS, Verdict, Verdicts
from cof_mlflow.repairing.judging import UNCHANGED
from cof_mlflow.report.cue_tables import sway_cell
from cof_mlflow.report.formats import as_text
from cof_mlflow.report.summary_text import wrapped
from cof_mlflow.report.wording import quoted

MEASURES = {"sway": "sway", "with_cue": "accuracy with it", "without_cue": "without it", "worst_class": "worst class"}


def describe_changes(changes: pd.DataFrame, images: int) -> str:
    """`changes` is the table of a `Repair`, measured on so many training images."""
    cells = {"cue": changes["label"]} | {
        title: [f"{old:.0%} → {new:.0%}" for old, new in changes[[f"{key}_before", f"{key}_after"]].to_numpy()]
        for key, title in MEASURES.items()
    }
    note = f"These are from {images} training images that were set aside, each with the cue put in and taken out."
    if changes["label"].str.startswith(LOOK_PREFIX).any():
        note += " A picture with a look has a high value of it, and one without it a low value."
    return f"{as_text(pd.DataFrame(cells))}\n\n{wrapped(note)}"


def describe_loss(row: Any) -> str:
    """`row` is one of `accuracy_changes`."""
    where = "on the held-out images" if row.Index == UNCHANGED else f"under '{row.Index}'"
    return f"Accuracy {where} {'falls' if row.change < 0 else 'goes'} from {row.baseline:.1%} to {row.candidate:.1%}."


def describe_test(cues: list[str], before: Verdicts, after: Verdicts, accuracies: pd.DataFrame) -> str:
    """What the held-out images say of the new model, and what is left. `accuracies` are by `accuracy_changes`."""
    sentences = [
        f"'{cue}' was {_verdict(before, cue)}, and is now {_verdict(after, cue)}."
        if cue in before.named(*CONCERNS)
        else f"'{cue}' was repaired too, and is now {_verdict(after, cue)}."
        for cue in cues
        if cue not in accuracies.index
    ]
    for row in accuracies[accuracies.index.isin([UNCHANGED, *cues])].itertuples():
        sentences.append(describe_loss(row))
        if row.Index == UNCHANGED and row.change < 0 and not set(cues).isdisjoint(before.named(*CONCERNS)):
            sentences.append("A fall is usual, because the shortcut still gives the class away there.")
    if left := after.named(*FINDINGS):
        sentences.append(
            f"It still relies on {quoted(left)}. Accept what is legitimate with `cof review --expect`, and repair the "
            "new version for the rest."
        )
    if suspected := [label for label in after.named(Verdict.SUSPECTED) if label not in cues]:
        sentences.append(f"The test suspects {quoted(suspected)}.")
    return " ".join(sentences)


def _verdict(verdicts: Verdicts, cue: str) -> str:
    for row in verdicts.labels[verdicts.labels["label"] == cue].itertuples():
        return f"`{row.verdict}`" + ("" if (sway := sway_cell(row)) == "-" else f" with a sway of {sway}")
    return "not tested"
