"""Reads the model's answers to the pictures, and gives the stored tables of questions and trials."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cof_mlflow.core import schema
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import BACKDROP_EDIT, OTHER_BACKDROP_EDIT, Role
from cof_mlflow.evidence.pool import ImagePool
from cof_mlflow.evidence.questions import CueType, Experiment, Question, Trial

Classes = frozenset[str]
ClassKey = tuple[int | None, str]  # A class's id, and the model's own name of it.
LEAST_CLASSES_PASSED = 10
_MOST_RANKED = 3
ANSWER_COLUMNS = [
    *("image_id", "role", "label", "edit", "donor_id", "source_id", "kept", "look_value", "segment", "segments"),
    *("error", "edited_class", "edited_class_id", "edited_classes", "class_ranks"),
]


class Answer(NamedTuple):
    """To one recipe. One of the test's edits has a picture for each of the cue's segments."""

    classes: list[Classes]
    ranks: np.ndarray | None = None  # Of the donor's class, or for a probe of every class.


class Outcome(NamedTuple):
    """Whether a trial's change, and its control, turned one class on or off. With None, whether the class changed."""

    name: str | None
    turns_class_off: bool
    effect: bool
    control: bool | None
    ranks: tuple[int, int] | None = None


class Evidence(NamedTuple):
    questions: pd.DataFrame
    trials: pd.DataFrame
    asked: list[Question]  # For each row of `questions`, the one whose pictures it reads.


class Answers:
    """The classes that the model gave to each picture, under the names that tables show."""

    def __init__(self, pool: ImagePool, shown: Mapping[ClassKey, str], names: Sequence[str] | None) -> None:
        """`shown` has the classes of the unchanged images, and `names` are all of the model's, by id."""
        self._pool, self._shown, self._names = pool, dict(shown), names
        self._own_names = {name: own for (_, own), name in shown.items()}
        self._answers: dict[Recipe, Answer] = {}
        self._failed: set[Recipe] = set()

    def add(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Takes in result rows. Of the test's own edits, only those that flipped or failed are needed."""
        for row in rows:
            recipe = Recipe.of(row)._replace(segment=None)
            if row["error"] is not None:
                self._failed.add(recipe)
                continue
            classes = row["edited_classes"]
            classes = [self._name(row["edited_class_id"], row["edited_class"])] if classes is None else classes
            ranks = None if row["class_ranks"] is None else np.asarray(row["class_ranks"], np.int32)
            self._answers.setdefault(recipe, Answer([], ranks)).classes.append(frozenset(classes))

    def evidence(self, questions: Sequence[Question]) -> Evidence:
        question_rows, trial_tables, asked = [], [schema.TRIALS.empty_table()], list[Question]()
        for question in questions:
            for experiment, chosen_among, outcomes in self._readings(question, questions):
                rows = [
                    self._trial_row(trial, outcome) | {"question": len(asked), "trial": number}
                    for number, (trial, of_trial) in enumerate(outcomes.items())
                    for outcome in of_trial
                ]
                trial_tables.append(pa.Table.from_pylist(rows, schema.TRIALS))
                question_rows.append(_question_row(question, experiment) | {"chosen_among": chosen_among})
                asked.append(question)
        tables = pa.Table.from_pylist(question_rows, schema.QUESTIONS), pa.concat_tables(trial_tables)
        return Evidence(schema.to_frame(tables[0]), schema.to_frame(tables[1]), asked)

    def _readings(
        self, question: Question, questions: Sequence[Question]
    ) -> Iterator[tuple[Experiment, int, dict[Trial, list[Outcome]]]]:
        """A trial on which an edit or the model failed does not count."""
        trials = [one for one in question.trials if self._failed.isdisjoint(one.recipes)]
        gained = frozenset().union(*(self._turned(trial.change, trial.image)[False] for trial in trials))
        gained = frozenset() if question.edit == BACKDROP_EDIT else gained  # What a backdrop adds is its own doing.
        turned = {trial: self._outcomes(trial, gained) for trial in trials}
        yield question.experiment, 1, (outcomes := self._asked(turned, question.experiment))
        on_clouds = {trial: own for trial, own in outcomes.items() if trial.change.edit == OTHER_BACKDROP_EDIT}
        if on_clouds and question.cue.type != CueType.PART:
            yield Experiment.TAKE_TEXTURE, 1, on_clouds
        if question.experiment == Experiment.TAKE or not trials:
            return
        has_third_class = len(self._own_names) > 2 and not self._pool.is_multilabel
        if question.cue.type == CueType.REGION and has_third_class:
            diverted = {trial: _to_third_class(own) for trial, own in turned.items()}
            if any(one.effect for own in diverted.values() for one in own):
                yield Experiment.REPLACE, 1, diverted
        if question.cue.type == CueType.SURROUNDINGS:
            if has_third_class:
                lost = self._asked(turned, Experiment.TAKE).items()
                yield Experiment.REPLACE, 1, {trial: [one._replace(name=None) for one in own] for trial, own in lost}
            taken = (one for other in questions if other.cue is question.cue for one in other.trials)
            removals = (one for one in taken if one.change.role == Role.REMOVAL)
            swayed = {one.image for one in removals if self._turned(one.change, one.image)[True]}
            if of_swayed := {trial: rows for trial, rows in outcomes.items() if trial.copy in swayed}:
                yield Experiment.GIVE_FROM_SWAYED, 1, of_swayed
        elif (ranks := self._answers[trials[0].change].ranks) is not None and not question.cue.is_large:
            yield Experiment.GIVE_IN_RANKS, len(ranks), self._in_ranks(trials)

    def _outcomes(self, trial: Trial, gained: Classes) -> list[Outcome]:
        """A trial with a donor asks about the classes in which that differs from both the image and its classmate.

        Any other asks about the image's own classes, and about those that some change of its question has `gained`.
        """
        pool, change, control = self._pool, trial.change, trial.control
        asked = {False: gained - pool.classes_of[trial.image], True: pool.classes_of[trial.image]}
        if change.donor_id and control:
            names = change.donor_id, control.source_id or change.image_id
            donor, classmate = (pool.classes_of[pool.number(name)] for name in names)
            asked = {False: donor - asked[True] - classmate, True: (asked[True] & classmate) - donor}
        by_change, by_control = self._turned(change, trial.image), control and self._turned(control, trial.image)
        return [
            Outcome(name, is_off, name in by_change[is_off], name in by_control[is_off] if by_control else None)
            for is_off, names in asked.items()
            for name in sorted(names)
        ]

    def _asked(self, turned: dict[Trial, list[Outcome]], experiment: Experiment) -> dict[Trial, list[Outcome]]:
        """With one class to an image, giving is about the class that wins, and taking about the one that is lost.

        No one class need win from a probe, so there it also counts whether the prediction changed at all.
        """

        def asked(trial: Trial, outcome: Outcome) -> Iterator[Outcome]:
            if self._pool.is_multilabel or outcome.turns_class_off == (experiment == Experiment.TAKE):
                yield outcome
            elif trial.change.role == Role.PROBE:
                yield outcome._replace(name=None)

        return {trial: [one for outcome in own for one in asked(trial, outcome)] for trial, own in turned.items()}

    def _turned(self, recipe: Recipe, image: int) -> dict[bool, Classes]:
        """The classes that its pictures turned off, under True, and those that they turned on."""
        own, answer = self._pool.classes_of[image], self._answers.get(recipe)
        given = answer.classes if answer else [own]
        return {True: own - frozenset.intersection(*given), False: frozenset.union(*given) - own}

    def _in_ranks(self, trials: list[Trial]) -> dict[Trial, list[Outcome]]:
        """For a mark, its donor's class. For a probe, the few classes that it lifts most often and furthest."""
        ranks = np.array([[self._answers[recipe].ranks for recipe in trial.recipes] for trial in trials])
        after, before = ranks[:, 0], ranks[:, 1]
        wins, losses = _is_lifted(after, before), _is_lifted(before, after)
        merit = (wins.mean(axis=0) - losses.mean(axis=0)) * np.log(before / after).mean(axis=0).clip(0)
        outcomes = defaultdict(list)
        for column in np.argsort(-merit, kind="stable")[:_MOST_RANKED].tolist():
            for row, trial in enumerate(trials):
                name = self._pool.group_of[trial.copy]
                if trial.change.donor_id is None:
                    name = self._name(column, self._names[column] if self._names else str(column))
                if name not in self._pool.classes_of[trial.image]:
                    pair = int(after[row, column]), int(before[row, column])
                    outcomes[trial].append(Outcome(name, False, wins[row, column], losses[row, column], pair))
        return outcomes

    def _name(self, class_id: int | None, own: str) -> str:
        """Two classes of one name are told apart by their ids."""
        if (class_id, own) not in self._shown:
            is_taken = own in self._own_names.values()
            name = self._shown[class_id, own] = f"{own} ({class_id})" if is_taken else own
            self._own_names[name] = own
        return self._shown[class_id, own]

    def _trial_row(self, trial: Trial, outcome: Outcome) -> dict[str, Any]:
        source = trial.control.source_id if trial.control and trial.control.look_value is None else None
        true_class, correct = self._pool.truth(trial.image)
        return {
            "image_id": trial.change.image_id,
            "true_class": true_class,
            "correct": correct,
            "donor_id": trial.change.donor_id,
            "copy_id": self._pool.unit_id(trial.copy),
            "unit_id": self._pool.unit_id(trial.image),
            "control_unit_id": self._pool.unit_id(self._pool.number(source)) if source else None,
            "class": outcome.name,
            "original_class": outcome.name and self._own_names.get(outcome.name, outcome.name),
            "turns_class_off": outcome.turns_class_off,
            "effect": float(outcome.effect),
            "control": None if outcome.control is None else float(outcome.control),
            "ranks": outcome.ranks,
        }


def _to_third_class(outcomes: list[Outcome]) -> list[Outcome]:
    """Whether the image lost its class to one that is not the donor's."""
    gains = [one for one in outcomes if not one.turns_class_off]
    by_change, by_control = any(one.effect for one in gains), any(one.control for one in gains)
    return [
        Outcome(None, True, one.effect and not by_change, bool(one.control) and not by_control)
        for one in outcomes
        if one.turns_class_off
    ]


def _question_row(question: Question, experiment: Experiment) -> dict[str, Any]:
    return {
        "label": question.cue.label,
        "cue": question.cue.label,
        "cue_type": question.cue.type.value,
        "experiment": experiment.value,
        "edit": question.edit,
        "images": question.copies,
        "is_unfamiliar": question.is_unfamiliar or experiment != question.experiment,
        "is_cut_short": question.is_cut_short and experiment == question.experiment,
    }


def _is_lifted(rank: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Whether a class has passed half of the classes that stood before it, and at least ten."""
    return before - rank >= np.maximum(before / 2, LEAST_CLASSES_PASSED)
