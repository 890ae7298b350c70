"""The evidence on one cue, in plain sentences. Each `row` is one of `Verdicts.labels`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cof_mlflow.config.shortcut_test import ShortcutTest, lifted_marks
from cof_mlflow.core.schema import PROBE_EDIT, TRAINING_EDIT, TRAINING_LOOK_EDIT
from cof_mlflow.core.segment import LOOK_PREFIX, UNRECOGNISED, CueKind
from cof_mlflow.cues.probes import PROBE_PREFIX
from cof_mlflow.evidence.questions import Experiment
from cof_mlflow.evidence.verdict import Gap, Verdict, Verdicts
from cof_mlflow.report.wording import count, edit_effects, is_by_scores, is_true, quoted, rounded_up, sway, with_name

RAISE_BUDGET = "Raise `control_calls` in the test file."


def describe_sway(row: Any) -> str:
    """The words that follow the cue's name, as in `sways 44% of the 45 images tested (95% interval 29% to 57%)`."""
    value, low, high = sway(row)
    interval = "" if pd.isna(low) or is_true(row.too_rare) else f" (95% interval {low:z.0%} to {high:z.0%})"
    if is_by_scores(row):
        return f"moves the model's scores {value:z.0%} of the way to another answer{interval}"
    verb = "lifts the class far up the model's ranking in" if _is(row, Experiment.GIVE_IN_RANKS) else "sways"
    text = f"{verb} {value:z.0%} of the {count(row.recipients, 'image')} tested{interval}"
    return f"{text}, though only {count(row.copies, 'image')} had it" if is_true(row.too_rare) else text


def describe_experiment(row: Any, test: ShortcutTest) -> str:
    """What was done and what came of it, in counts."""
    images = count(row.recipients, "image") if row.trials == row.recipients else "images"
    is_taken = _is(row, Experiment.TAKE) or _is(row, Experiment.TAKE_TEXTURE)
    change, result, control = _taking(row, images, edit_effects(test)) if is_taken else _giving(row, images, test)
    text = f"{change} {result} {_how_often(row, row.effect)}."
    if pd.isna(row.control):
        return f"{text} That is so few that no control was needed."
    text += f" As a control, {control} did so {_how_often(row, row.control)}."
    if is_by_scores(row):
        return f"{text} Too few predictions changed to be sure, so the verdict rests on the model's scores."
    return f"{text} The difference is the cue's sway."


def _is(row: Any, experiment: Experiment) -> bool:
    return bool(pd.notna(row.experiment) and row.experiment == experiment)


def _giving(row: Any, images: str, test: ShortcutTest) -> tuple[str, str, str]:
    """The change, its result and its control."""
    name, result = f"'{row.evidence_class}'", "changed the prediction"
    if _is(row, Experiment.GIVE_IN_RANKS):
        ranked = name if pd.notna(row.evidence_class) else "the cue's class"
        result = f"made the model rank {ranked} at least twice as high as in the other picture"
    elif pd.notna(row.evidence_class):
        result = f"made the model {'stop saying' if is_true(row.turns_class_off) else 'say'} {name}"
    if row.evidence_edit == PROBE_EDIT:
        return f"Drawing '{row.label}' into {images}", result, "a scrambled change of the same area and contrast"
    donors = "training images" if row.evidence_edit in (TRAINING_EDIT, TRAINING_LOOK_EDIT) else "images"
    donors += " of another class" + " that need theirs" * _is(row, Experiment.GIVE_FROM_SWAYED)
    cue = f"the {row.label.removeprefix(LOOK_PREFIX)}" if row.label.startswith(LOOK_PREFIX) else f"'{row.label}'"
    control = "doing the same from an image of their own class"
    if row.label in lifted_marks(test):
        control = "hiding the same place without it"
    return f"Giving {cue} from {donors} to {images}", result, control


def _taking(row: Any, images: str, effects: Mapping[str, str]) -> tuple[str, str, str]:
    if pd.notna(row.evidence_class):
        images += (
            f" that the model {'does not call' if is_true(row.turns_class_off) else 'calls'} '{row.evidence_class}'"
        )
    edit = ", which ".join(filter(None, [row.evidence_edit, effects.get(row.evidence_edit)]))
    edit = "by putting soft clouds in its place" if _is(row, Experiment.TAKE_TEXTURE) else edit
    control = "the same edit elsewhere" if row.evidence == "moved mask" else f"another image's '{row.label}'"
    return f"Taking '{row.label}' ({edit}) out of {images}", "changed the prediction", control


def describe_suspicion(row: Any, out_of_budget: bool, names: Mapping[str, str]) -> str:
    """What a `suspected` row rests on, and what would settle it."""
    if row.label == UNRECOGNISED:
        return "The model relies on something outside all masks (`unrecognised`). Give that part of the picture masks."
    where = f" for the class '{row.evidence_class}'" if pd.notna(row.evidence_class) else ""
    name = with_name(row.label, names, "'{}'")
    found = f"{name} is suspected{where}" + (f": it {describe_sway(row)}." if pd.notna(row.effect) else ".")
    if pd.isna(row.more_images):
        return found
    return f"{found} {RAISE_BUDGET if out_of_budget else f'About {row.more_images:,} more images would settle it.'}"


def describe_bounds(verdicts: Verdicts) -> str:
    """How large a sway the cleared cues could still have, over all classes and in the class that is bounded least."""
    cleared = verdicts.cleared
    text = f"With 95% confidence, {'it' if len(cleared) == 1 else 'each'} sways at most "
    text += f"{rounded_up(cleared['unseen'].max()):.0%} of new images like these."
    if (weakest := verdicts.weakest_class) is not None:
        bound = f"at most {rounded_up(weakest['gain_high']):.0%} for '{weakest['label']}'"
        text += f" The weakest bound of one class is that of '{weakest['class']}': {bound}."
    for row in cleared[cleared["verdict"] == Verdict.MINOR].head(3).itertuples():
        text += f" '{row.label}' {describe_sway(row)}, which is within the tolerance."
    return text


def describe_rare(rows: pd.DataFrame, images: int) -> str:
    """`rows` are those of `Verdicts.rare`, in a run over so many images."""
    is_probe, is_part = rows["label"].str.startswith(PROBE_PREFIX), rows["not_tested_because"] == Gap.UNSETTLED_PART
    sentences = [_describe_rare_in_data(rare, images)] if len(rare := rows[~is_probe & ~is_part]) else []
    if is_probe.any():
        sentences.append(f"Whether {quoted(rows.loc[is_probe, 'label'], 8)} would sway it on more images.")
    if is_part.any():
        sentences.append(f"A weak sway by {quoted(rows.loc[is_part, 'label'], 8)}, apart from the other surroundings.")
    return " ".join(sentences)


def _describe_rare_in_data(rows: pd.DataFrame, images: int) -> str:
    shares = [f"'{row.label}' (in {row.images / images:.1%} of the images)" for row in rows.head(5).itertuples()]
    listed = ", ".join(shares) + (f" and {len(rows) - 5} more" if len(rows) > 5 else "")
    return f"New images of cues that are too rare to judge: {listed}. Those in this data did not sway the model."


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
        outcome = "get another class" if row["class"] is None else f"be taken for '{row['class']}'"
        return f"The scan drew this mark itself. A new image that has one like it may {outcome}."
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
