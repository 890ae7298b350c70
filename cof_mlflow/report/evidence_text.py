"""The evidence on one cue, in plain sentences. Each `row` is one of `Verdicts.labels`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cof_mlflow.core.segment import CONTEXT, LOOK_PREFIX, UNRECOGNISED, CueKind
from cof_mlflow.evidence.verdict import Gap
from cof_mlflow.experiments import EXPERIMENTS
from cof_mlflow.report.wording import count, is_by_scores, is_true, quoted, sway, with_name

RAISE_BUDGET = "Raise `control_calls` in the test file."


def describe_sway(row: Any) -> str:
    """The words that follow the cue's name, as in `sways 44% of the 45 images tested (95% interval 29% to 57%)`."""
    value, low, high = sway(row)
    interval = "" if pd.isna(low) or is_true(row.too_rare) else f" (95% interval {low:z.0%} to {high:z.0%})"
    if is_by_scores(row):
        return f"moves the model's scores {value:z.0%} of the way to another answer{interval}"
    verb = EXPERIMENTS[row.experiment].wording.sways if pd.notna(row.experiment) else "sways"
    text = f"{verb} {value:z.0%} of the {count(row.recipients, 'image')} tested{interval}"
    return f"{text}, with only {count(row.copies, 'copy')} of it to go by" if is_true(row.too_rare) else text


def describe_experiment(row: Any, effects: Mapping[str, str]) -> str:
    """What was done and what came of it, in counts. `effects` says what each edit does."""
    images = count(row.recipients, "image") if row.trials == row.recipients else "images"
    has_class, is_off = pd.notna(row.evidence_class), is_true(row.turns_class_off)
    calls = "does not call" if is_off else "calls"
    fields = {
        "cue": row.label.removeprefix(LOOK_PREFIX),
        "edit": ", which ".join(filter(None, [row.evidence_edit, effects.get(row.evidence_edit)])),
        "images": images,
        "class_images": f"{images} that the model {calls} '{row.evidence_class}'" if has_class else images,
        "their_class": f"'{row.evidence_class}'" if has_class else "the class that it came from",
        "say": "stop saying" if is_off else "say",
    }
    change, result, control = (part.format(**fields) for part in EXPERIMENTS[row.experiment].wording[:3])
    text = f"{change} {result} {_how_often(row, row.effect)}. As a control, {control} did so "
    text += f"{_how_often(row, row.control)}."
    if is_by_scores(row):
        return f"{text} Too few predictions changed to be sure, so the verdict rests on the model's scores."
    return f"{text} The difference is the cue's sway."


def describe_suspicion(row: Any, out_of_budget: bool, names: Mapping[str, str]) -> str:
    """What a `suspected` row rests on, and what would settle it."""
    if row.label == UNRECOGNISED:
        return "The model relies on something outside all masks (`unrecognised`). Give that part of the picture masks."
    name = "What lies around the other cues" if row.label == CONTEXT else with_name(row.label, names, "'{}'")
    where = f" for the class '{row.evidence_class}'" if pd.notna(row.evidence_class) else ""
    found = f"{name} is suspected{where}" + (f": it {describe_sway(row)}." if pd.notna(row.effect) else ".")
    remedies = [EXPERIMENTS[row.experiment].wording.advice] if pd.notna(row.experiment) else []
    if pd.notna(row.more_images):
        remedies.append(RAISE_BUDGET if out_of_budget else f"About {row.more_images:,} more images would settle it.")
    return " ".join(filter(None, [found, *remedies]))


def describe_rare(rows: pd.DataFrame, images: int) -> str:
    """`rows` are those of `Verdicts.rare`, in a run over so many images."""
    is_probe = rows["not_tested_because"] == Gap.UNSETTLED_PROBE
    sentences = [_describe_rare_in_data(rows[~is_probe], images)] if not is_probe.all() else []
    if is_probe.any():
        sentences.append(f"A weak pull by {quoted(rows.loc[is_probe, 'label'], 8)}, whose few trials showed none.")
    return " ".join(sentences)


def _describe_rare_in_data(rows: pd.DataFrame, images: int) -> str:
    shares = [f"'{row.label}' (in {row.images / images:.1%} of the images)" for row in rows.head(5).itertuples()]
    listed = ", ".join(shares) + (f" and {len(rows) - 5} more" if len(rows) > 5 else "")
    return f"New images of cues that are too rare to judge: {listed}. Their copies here did not sway the model."


def _how_often(row: Any, share: float) -> str:
    """An image may take part in several trials, and then they are counted in its place."""
    hits = round(share * row.trials)
    if row.trials != row.recipients:
        return (
            f"in {hits:,} of {count(row.trials, 'trial')} ({share:.0%})"
            if hits
            else f"in none of {row.trials:,.0f} trials"
        )
    return f"for {hits:,} of them ({share:.0%})" if hits else "for none of them"


def describe_certainty(row: Any) -> str:
    chance = "under 0.1%" if row.p_value < 0.001 else f"at most {row.p_value:.1%}"
    return (
        f"If the model ignored the cue, evidence this strong would have a chance of {chance}, after allowing for all "
        "the cues that were tested."
    )


def describe_consequence(row: Mapping[str, Any]) -> str:
    """`row` is one of `consequences`."""
    if row["kind"] == CueKind.PROBE:
        return f"The scan drew this mark itself. A new image that has one like it may be taken for '{row['class']}'."
    if not row["images"]:
        return f"None of the {row['of_images']:,} images has the cue, so their accuracy does not show what it does."
    if row["images"] == row["of_images"]:
        return f"All {count(row['images'], 'image')} have the cue, so any of their predictions may rest on it."
    has = f"are {row['direction']}" if row["direction"] else "have the cue"
    text = f"{row['images']:,} of the {row['of_images']:,} images {has}, and the model calls "
    text += f"{row['images_in_class']:,} of those '{row['class']}'."
    if None not in (row["accuracy_with"], row["accuracy_without"]):
        text += f" Its accuracy is {row['accuracy_with']:.0%} with the cue and {row['accuracy_without']:.0%} without."
    if None not in (row["class_accuracy_with"], row["class_accuracy_without"]):
        right = [
            f"{round(row[f'class_accuracy_{side}'] * row[f'class_images_{side}'])} of {row[f'class_images_{side}']}"
            for side in ("with", "without")
        ]
        text += f" Of the images that truly are '{row['class']}', it gets {right[0]} right with the cue, "
        text += f"and {right[1]} without."
    return text
