"""The three rounds of a run's trials.

A round depends only on the seed and on the results before it, so a resumed run and a run on Spark make the same trials.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import pandas as pd

from cof_mlflow.config.shortcut_test import EVERY_CLASS, ShortcutTest, expected_labels
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role
from cof_mlflow.core.segment import SURROUNDINGS
from cof_mlflow.evidence.drawing import give_questions, more_from, take_questions, without_controls
from cof_mlflow.evidence.judging import accepted_cues
from cof_mlflow.evidence.outcomes import Answers, Evidence
from cof_mlflow.evidence.pool import MOST_IMAGES, ImagePool
from cof_mlflow.evidence.questions import Cue, CueType, Experiment, Question
from cof_mlflow.evidence.rule import ENOUGH_COPIES, MARGIN, Answer, answer_views

Make = Callable[[list[Recipe], int], None]  # Makes these pictures in this round, and adds them to the answers.
Wanted = dict[Question, int]  # How many trials each should have.

_LARGEST_FIRST_SAMPLE = 200
# The first sample of a mark or a look. A smaller one often misses a cue that turns a fifth of one class.
# It is also all that a probe or a part gets.
_SAMPLE = 100
_MOST_REPEATED_VIEWS = 10
_MOST_REPEATED_TRIALS = 400  # With more, chance has little part in a sway.
_BUDGET_BY_ROUND = {1: 0.6, 2: 0.9, 3: 1}  # The share of a limited budget that may be spent by the round's end.
_MOSTLY = 0.9


def first_sample_size(classes: int) -> int:
    """The fewest trials that can clear a cue, and two for each of many classes."""
    return min(max(ENOUGH_COPIES, 2 * classes), _LARGEST_FIRST_SAMPLE)


class Plan:
    """Attributes:
    spent: The pictures that have been made.
    ran_out: Whether the budget denied a trial that was wanted.
    """

    def __init__(
        self,
        pool: ImagePool,
        test: ShortcutTest,
        own_names: Mapping[str, str],
        answers: Answers,
        make: Make,
        budget: float = math.inf,
    ) -> None:
        """`own_names` has the model's name of each class that tables show. `answers` has those to the test's edits."""
        self._pool, self._test, self._own_names, self._answers, self._make = pool, test, own_names, answers, make
        self._budget, self._expect = budget, accepted_cues(test)
        self._first = first_sample_size(len(pool.members))
        self._questions: list[Question] = []
        self._made: set[Recipe] = set()
        self.spent, self.ran_out = 0, False

    def run(self, cues: Sequence[Cue], *, has_surroundings: bool = True) -> Evidence:
        regions = [cue.label for cue in cues if cue.type in (CueType.REGION, CueType.PART)]
        subjects = sorted(expected_labels(self._expect).intersection(regions))
        cues = self._with_parts(cues, subjects if has_surroundings else [])
        self._round(1, self._first_samples(cues))

        views = self._views()
        wanted = {question: self._most(question) for question in self._open(views)}
        # A mark that is a finding stays where it is, or the surroundings would be blamed for it as well.
        found = views.loc[(views["answer"] == Answer.FINDING) & (views["cue_type"] == CueType.REGION), "label"]
        if not expected_labels(self._expect).difference(views["label"], [SURROUNDINGS]) or subjects:
            wanted |= self._surroundings(subjects or sorted(set(found)), set(found)) if has_surroundings else {}
        self._round(2, wanted)

        views, trials = self._views(), self._answers.evidence(self._questions).trials
        self._round(3, self._repeats(views, trials) | self._parts(cues, views, trials))
        return self._answers.evidence(self._questions)

    def _with_parts(self, cues: Sequence[Cue], subjects: list[str]) -> list[Cue]:
        """A large region is a part only where the subject has masks. Otherwise it is tested by itself."""
        with_subject = {image for label in subjects for image in self._pool.holders(label)}

        def typed(cue: Cue) -> Cue:
            holders = self._pool.holders(cue.label)
            is_within = subjects and len(with_subject.intersection(holders)) >= _MOSTLY * len(holders)
            return cue if is_within and cue.label not in subjects else replace(cue, type=CueType.REGION)

        others = (cue for cue in cues if not (subjects and cue.label == SURROUNDINGS))
        return [typed(cue) if cue.type == CueType.PART else cue for cue in others]

    def _first_samples(self, cues: Sequence[Cue]) -> Wanted:
        """The test's own edits have been made already, and need controls only where they flip enough images."""
        for cue in cues:
            self._questions += give_questions(cue, self._pool) if cue.type != CueType.PART else ()
            self._questions += take_questions(cue, self._pool)
        edited = [question for question in self._questions if question.edit in question.cue.edits]
        for question in edited:
            question.trials = without_controls(question, self._pool)
        wanted: Wanted = {}
        for question in self._open(self._views(edited), even_if_expected=True):
            question.trials, wanted[question] = [], self._most(question)
        for question in self._questions:
            if question.edit not in question.cue.edits and question.cue.type != CueType.PART:
                is_common = question.cue.type != CueType.PROBE and question.copies >= ENOUGH_COPIES
                wanted[question] = min(max(self._first, _SAMPLE) if is_common else self._first, self._most(question))
        return wanted

    def _surroundings(self, subjects: list[str], found: set[str]) -> Wanted:
        """A region that only other classes expect is among a class's surroundings, if it is common there."""
        pool, expect = self._pool, self._expect
        if not subjects or any(question.cue.label == SURROUNDINGS for question in self._questions):
            return {}

        def is_kept(label: str, group: str) -> bool:
            own = (*expect.get(EVERY_CLASS, []), *expect.get(self._own_names.get(group, group), []))
            is_rare = pool.share_with(label, group) < self._test.tolerance
            return label in (*found, *own) or not expect or is_rare or pool.is_multilabel

        pool.add_surroundings(subjects)
        labels = sorted({*subjects, *found})
        kept = {group: tuple(one for one in labels if is_kept(one, group)) for group in set(pool.group_of)}
        kept = {group: own or tuple(labels) for group, own in kept.items()}
        cue = Cue(SURROUNDINGS, CueType.SURROUNDINGS, is_large=True, kept=kept)
        questions = [*give_questions(cue, pool), *take_questions(cue, pool)]
        self._questions += questions
        return {question: self._most(question) for question in questions}

    def _parts(self, cues: Sequence[Cue], views: pd.DataFrame, trials: pd.DataFrame) -> Wanted:
        """Each part is given, or taken, in the images whose surroundings as a whole sway the model that way."""
        views = views[(views["cue_type"] == CueType.SURROUNDINGS) & (views["answer"] <= Answer.SUSPECTED)]
        if views.empty or SURROUNDINGS in self._test.expect.get(EVERY_CLASS, []):
            return {}
        questions = list[Question]()
        for is_take, own in views.groupby(views["experiment"].str.startswith(Experiment.TAKE)):
            narrowest = own.dropna(subset="class")[["question", "class"]]
            among = set(trials.merge(narrowest if len(narrowest) else own[["question"]])["copy_id"])
            for cue in (cue for cue in cues if cue.type == CueType.PART):
                asked = (take_questions if is_take else give_questions)(cue, self._pool, among)
                questions += [question for question in asked if question.edit not in cue.edits]
        self._questions += questions
        return {question: self._most(question) for question in questions}

    def _repeats(self, views: pd.DataFrame, trials: pd.DataFrame) -> Wanted:
        """Where a sway is suspected, or is large in a few trials, it may be chance. Its donors are given again."""
        found = views.loc[(views["answer"] == Answer.FINDING) & ~views["expected"], "label"]
        is_given = views["experiment"].isin([Experiment.GIVE, Experiment.GIVE_FROM_SWAYED])
        views = views[is_given & (views["cue_type"] != CueType.PROBE) & (views["trials"] <= _MOST_REPEATED_TRIALS)]
        views = views[~views["expected"] & ~views["label"].isin(found)]
        has_few = views["class"].notna() & (views["trials"] < ENOUGH_COPIES) & (views["sway"] > self._test.tolerance)
        is_suspected = (views["answer"] == Answer.SUSPECTED) & (views["cue_type"] != CueType.LOOK)
        units = defaultdict[Question, set[str]](set)
        repeated = views[has_few | is_suspected].nlargest(_MOST_REPEATED_VIEWS, "low")
        for question, number, name in repeated[["asked", "question", "class"]].to_numpy():
            own = trials[trials["question"] == number]
            units[question].update((own if pd.isna(name) else own[own["class"] == name])["copy_id"])
        wanted: Wanted = {}
        for question, among in units.items():
            more = more_from(question, among, self._pool)
            question.upcoming, wanted[question] = iter(more), len(question.trials) + len(more)
        return wanted

    def _most(self, question: Question) -> int:
        if question.cue.label in self._expect.get(EVERY_CLASS, []):
            return self._first
        is_side_question = question.cue.type == CueType.PROBE or (
            question.cue.type == CueType.PART and question.edit not in question.cue.edits
        )
        return max(_SAMPLE, self._first) if is_side_question else MOST_IMAGES

    def _views(self, questions: Sequence[Question] | None = None) -> pd.DataFrame:
        evidence = self._answers.evidence(self._questions if questions is None else questions)
        views = answer_views(evidence.questions, evidence.trials, self._expect, self._test.tolerance)
        return views.assign(asked=[evidence.asked[number] for number in views["question"]])

    def _open(self, views: pd.DataFrame, *, even_if_expected: bool = False) -> Iterable[Question]:
        """A sample settles a question if it clears the cue as far as that is needed, and no class shows a sway."""
        is_chance = (views["chosen_among"] > 1) & (views["low"] <= 0)
        is_aside = views["is_unfamiliar"] | (views["cue_type"] == CueType.PART)
        sways = views["sway"] > is_aside.map({True: self._test.tolerance, False: MARGIN})
        is_open = (sways & ~is_chance) | (views["answer"] <= Answer.MINOR)
        return dict.fromkeys(views.loc[is_open & (~views["expected"] | even_if_expected), "asked"])

    def _round(self, number: int, wanted: Wanted) -> None:
        """The questions take turns, so that a short budget is spread over them."""
        limit, recipes = _BUDGET_BY_ROUND[number] * self._budget, []
        for question in wanted:
            question.is_cut_short = False
        while wanted:
            for question, total in list(wanted.items()):
                if len(question.trials) >= total or (trial := next(question.upcoming, None)) is None:
                    del wanted[question]
                elif self.spent >= limit:
                    question.upcoming = chain([trial], question.upcoming)
                    question.is_cut_short = self.ran_out = True
                    del wanted[question]
                else:
                    question.trials.append(trial)
                    new = [one for one in trial.recipes if one.role != Role.SEGMENT and one not in self._made]
                    self._made.update(new)
                    self.spent += len(new)
                    recipes += new
        self._make(recipes, number)
