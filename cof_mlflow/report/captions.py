"""The words around the pictures of one edit: the original, the cue, the edited image and the control."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import LOOK_PREFIX


class Caption(NamedTuple):
    heading: str  # What the picture is.
    detail: str  # What the model made of it.


def captions(row: Mapping[str, Any]) -> list[Caption]:
    """`row` is one of the result table. There is a fourth caption if it has its control's answer too."""
    label = row["label"]
    if row["role"] == Role.PROBE:
        cue, edited, control = Caption(f"The cue: {label}", "It is outlined."), "With it drawn in", "scrambled"
    elif row["donor_id"] is None:
        region = f"{len(row['segments'])} regions: {label}" if row["role"] == Role.SET else f"The cue: {label}"
        cue, edited, control = Caption(region, "It is outlined."), f"After {row['edit']}", "elsewhere"
    else:
        cue = Caption(f"The cue: {label}", f"Taken from class {row['donor_class']}")
        edited, control = "With the cue pasted", "same class" if row["source_id"] else "painted over"
        if row["look_value"] is not None:
            edited = f"With that {label.removeprefix(LOOK_PREFIX)}"
    shown = [
        Caption("Original", _answer(row["original_class"], row["original_score"])),
        cue,
        Caption(edited, _answer(row["edited_class"], row["edited_class_score"], flipped=row["counterfactual"])),
    ]
    if row.get("control_class") is not None:
        control = f"other {label}" if row["control_recipe"].role == Role.SWAP and not row["donor_id"] else control
        answer = _answer(row["control_class"], row["control_class_score"], flipped=row["control_flip"])
        shown.append(Caption(f"Control: {control}", answer))
    return shown


def describe_change(row: Mapping[str, Any]) -> str:
    """A card's heading, as in `zebra → horse`."""
    return (
        f"{row['original_class']} → {row['edited_class']}" if row["counterfactual"] else f"Still {row['edited_class']}"
    )


def crossed_classes(row: Mapping[str, Any]) -> list[str]:
    """The classes of a multi-label model whose score the edit took across the threshold."""
    return [] if row["edited_classes"] is None else sorted(set(row["original_classes"]) ^ set(row["edited_classes"]))


def describe_image(row: Mapping[str, Any]) -> str:
    text = row["image_id"] + ("" if row["true_class"] is None else f", which truly is {row['true_class']}") + "."
    if row.get("lifted") is not None:
        return text + " The class {} has the rank {} with the cue, and {} in the control.".format(*row["lifted"])
    if row["original_score"] is not None:
        text += f" The score of {row['original_class']} goes from {row['original_score']:.0%} to "
        text += f"{row['edited_score']:.0%}."
    return text


def _answer(name: str, score: float | None, *, flipped: bool | None = None) -> str:
    verb = "Says" if flipped is None else "Now says" if flipped else "Still says"
    return f"{verb} {name}" + ("" if score is None else f" ({score:.0%})")
