"""Draws the trials of a run, round by round, and keeps their outcomes.

A round depends only on the seed and on the results before it, so a resumed run and a run on Spark make the same trials.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa

from cof_mlflow.config.shortcut_test import ShortcutTest, expected_labels, expected_mask, probe_labels
from cof_mlflow.core import schema
from cof_mlflow.engine.cue_facts import CueFacts
from cof_mlflow.evidence.budget import Stage, default_budget, spare_trials, wanted_trials
from cof_mlflow.evidence.folding import uncovers
from cof_mlflow.evidence.rule import Answer, answer_questions, trials_to_clear
from cof_mlflow.experiments import EXPERIMENTS, with_properties
from cof_mlflow.experiments.answers import Answers
from cof_mlflow.experiments.apart import cues_to_test_apart, removable_findings
from cof_mlflow.experiments.experiment import Cue, Question, Trial
from cof_mlflow.experiments.together import add_context
from cof_mlflow.experiments.workbench import Job
from cof_mlflow.tables.multilabel import is_absence, opposite

_FIRST_ROUND_SHARE = 0.6  # Of the budget. The rest is for following up what it shows.
_TURNS = (1, 3, 7)  # The trials that every question gets before any gets more.
_APART_SHARE, _LAST_STAGE_SHARE = 0.3, 0.1  # Of the budget, which the earlier stages leave over for these.


class _Draw:
    """One question's trials. They are taken in their order, and none is skipped."""

    def __init__(self, question: Question, trials: Iterable[Trial]) -> None:
        self.question, self._trials = question, iter(trials)
        self.upcoming, self.answered = next(self._trials, None), 0
        self.waiting: list[Trial] = []
        # A control can only lower a sway. So where changes can be made alone, they come first, and if none of them
        # changes a prediction, their controls are never made. That saves a scan 14% of its pictures.
        self.can_screen = bool(self.upcoming and self.upcoming.change_jobs)
        self.screening: list[Trial] = []  # The trials whose changes are being made alone.
        self.changed_nothing = False
        self.owed = 0  # The trials that it must have next, because one of their changes had an effect.

    def cost(self, total: int) -> int:
        """About how many model calls would bring it to so many trials."""
        calls_for_each = sum(job.calls for job in self.upcoming.jobs) if self.upcoming else 0
        return calls_for_each * max(0, total - self.answered - len(self.waiting))

    def take(self) -> None:
        assert self.upcoming is not None
        self.waiting.append(self.upcoming)
        self.upcoming = next(self._trials, None)


class Planner:
    def __init__(self, facts: CueFacts, test: ShortcutTest) -> None:
        self._facts, self._pool, self._test = facts, facts.pool, test
        self._draws: list[_Draw] = []
        self._question_rows: list[dict[str, Any]] = []
        self._trial_rows: list[dict[str, Any]] = []
        self._made: set[Job] = set()
        self._turned: dict[str, dict[int, None]] = defaultdict(dict)  # The donors that beat their control, by cue.
        self._ask(facts.cues, Stage.FIRST, Stage.SECOND)
        self._stage = Stage.FIRST
        self._frozen: set[str] = set()
        self._shown = pd.Index([])  # The questions that showed a sway before the probes began.
        to_screen = 2 * trials_to_clear(test.tolerance) * len(facts.cues)
        self.budget = test.control_calls or default_budget(facts.edit_calls, to_screen)
        self.spent = 0
        self.ran_out = False  # Whether the budget stopped a trial that was wanted.

    @property
    def questions(self) -> pd.DataFrame:
        return schema.to_frame(pa.Table.from_pylist(self._question_rows, schema.QUESTIONS))

    @property
    def trials(self) -> pd.DataFrame:
        return schema.to_frame(pa.Table.from_pylist(self._trial_rows, schema.TRIALS))

    @property
    def waiting(self) -> list[Trial]:
        """The trials that were drawn and have no outcome yet. There are none at the end."""
        return [trial for draw in self._draws for trial in (*draw.screening, *draw.waiting)]

    def next_round(self) -> list[Job]:
        """Draws more trials, and returns the jobs that they need, sorted by image."""
        answers = self._answers()
        if self._stage == Stage.PROBES:
            # More questions widen every interval a little, so a finding may need a few more trials to stand.
            is_due = (answers["stage"] == Stage.PROBES) | (answers.index.isin(self._shown) & ~answers["is_shown"])
            jobs = self._afford(wanted_trials(answers[is_due], self._test.tolerance), 1, evenly=False)
            return sorted(jobs, key=lambda job: self._pool.number(job.image_id))
        # A finding settles its cue's other questions, but not whether it is one apart from a stronger finding.
        due = answers[(answers["stage"] == Stage.APART) == (self._stage == Stage.APART)]
        is_start = not self.spent or (self._stage == Stage.APART and not due["trials"].any())
        jobs = self._afford(wanted_trials(due, self._test.tolerance), self._share(answers), evenly=is_start)
        if not self.waiting and self._stage != Stage.LAST:
            (self._begin_apart_stage if self._stage == Stage.FIRST else self._begin_last_stage)(answers)
            return self.next_round()
        if not self.waiting and not self.ran_out:
            jobs = self._afford(spare_trials(due, self._test.tolerance), 1, evenly=True)
        return sorted(jobs, key=lambda job: self._pool.number(job.image_id))

    def begin_probes(self, probes: Iterable[Cue], calls: int) -> None:
        """Goes on with the probes, which may make so many model calls."""
        answers = self._answers()
        self._stage, self.budget, self._shown = Stage.PROBES, self.spent + calls, answers.index[answers["is_shown"]]
        self._ask(probes, Stage.PROBES)

    def record(self, answers: Answers) -> None:
        """Reads the outcomes of the waiting trials. One on which an edit or the model failed does not count."""
        for number, draw in enumerate(self._draws):
            experiment = draw.question.experiment
            if draw.screening and all(_changed_nothing(trial, answers) for trial in draw.screening):
                self._question_rows[number] |= {"edited": len(draw.screening), "flipped": 0}
                draw.changed_nothing = True
            else:
                draw.owed = len(draw.screening)
            for trial in draw.waiting:
                if (outcome := experiment.outcome(trial, answers)) is None:
                    continue
                draw.answered += 1
                self._trial_rows.append(trial_row(number, trial, outcome, self._facts))
                if outcome == (1, 0) and experiment.stage == Stage.FIRST and not experiment.in_scores:
                    self._turned[draw.question.cue.label][trial.copy] = None
            draw.waiting, draw.screening = [], []

    def _ask(self, cues: Iterable[Cue], *stages: Stage) -> None:
        for cue in cues:
            for experiment in (one for one in EXPERIMENTS.values() if one.stage in stages):
                for question in experiment.questions(cue, self._pool):
                    self._draws.append(_Draw(question, experiment.trials(question, self._pool)))
                    self._question_rows.append(question_row(question, self._facts))

    def _answers(self) -> pd.DataFrame:
        answers = answer_questions(with_properties(self.questions), self.trials, self._test.tolerance)
        has_more = pd.Series([draw.upcoming is not None for draw in self._draws], dtype=bool)
        changed_nothing = pd.Series([draw.changed_nothing for draw in self._draws], dtype=bool)
        has_more &= ~answers["label"].isin(self._frozen) & ~(changed_nothing & (answers["answer"] == Answer.CLEARED))
        return answers.assign(has_more=has_more, expected=expected_mask(answers, self._test.expect))

    def _share(self, answers: pd.DataFrame) -> float:
        """How much of the budget may be spent by the end of this round."""
        if self._stage == Stage.LAST:
            return 1
        saves_more = self._stage == Stage.FIRST and bool(removable_findings(answers, self._facts.cues, self._test))
        return 1 - _LAST_STAGE_SHARE - saves_more * _APART_SHARE if self.spent else _FIRST_ROUND_SHARE

    def _begin_apart_stage(self, answers: pd.DataFrame) -> None:
        self._stage = Stage.APART
        self._ask(cues_to_test_apart(answers, self._facts.cues, self._pool, self._test), Stage.APART)

    def _begin_last_stage(self, answers: pd.DataFrame) -> None:
        self._stage = Stage.LAST
        answers = answers[(answers["stage"] != Stage.APART) | uncovers(answers)]
        kept = {*answers.loc[answers["answer"] <= Answer.SUSPECTED, "label"], *expected_labels(self._test.expect)}
        others = [
            replace(cue, stood_out=list(dict.fromkeys([*cue.stood_out, *self._turned[cue.label]])))
            for cue in self._facts.cues
            if cue.label not in kept
        ]
        regions = [cue.label for cue in self._facts.cues if cue.label in kept and cue.classes and not cue.is_look]
        # If the expected regions have no masks, the context would hold the subject.
        subjects = expected_labels(self._test.expect).difference(self._test.looks, probe_labels(self._test))
        has_context = regions and (not subjects or subjects.intersection(regions))
        context = [add_context(self._pool, regions, self._facts.class_names, self._test)] if has_context else []
        self._ask([*context, *others], Stage.LAST)
        # The context leaves the suspected cues out, so they must not be cleared after all.
        is_certain = answers["is_shown"] | answers["expected"] & answers["class"].isna()
        self._frozen = set(answers.loc[answers["answer"] == Answer.SUSPECTED, "label"]).difference(
            answers.loc[is_certain, "label"]
        )

    def _afford(self, wanted: pd.Series, share: float, *, evenly: bool) -> list[Job]:
        """Takes the wanted trials while this `share` of the budget lasts, and then any whose pictures exist anyway.

        With `evenly` the questions take turns, so that a short budget is spread over them.
        """
        limit, is_follow_up, jobs = share * self.budget, self.spent > 0, []
        enough = trials_to_clear(self._test.tolerance)

        def order(needed: Iterable[Job]) -> None:
            for job in (job for job in needed if job not in self._made):
                self._made.add(job)
                self.spent += job.calls
                jobs.append(replace(job, follow_up=is_follow_up))

        for draw in self._draws:
            while draw.upcoming and draw.answered + len(draw.waiting) < draw.owed:
                order(draw.upcoming.jobs)
                draw.take()
        # Changes go first only if all of the round's controls could follow. Otherwise a flip might never be counted.
        is_ample = self.spent + sum(self._draws[number].cost(total) for number, total in wanted.items()) <= limit
        for totals in [wanted.clip(upper=most) for most in _TURNS if evenly] + [wanted]:
            for number, total in totals.items():
                draw = self._draws[number]
                is_due = draw.answered + len(draw.waiting) < enough <= wanted[number]
                if draw.can_screen and is_due and is_ample:
                    trials = draw.question.experiment.trials(draw.question, self._pool)
                    draw.screening, draw.can_screen = list(islice(trials, enough)), False
                    order(job for trial in draw.screening for job in trial.change_jobs)
                if draw.screening:
                    continue
                while draw.upcoming and draw.answered + len(draw.waiting) < total and self.spent < limit:
                    order(draw.upcoming.jobs)
                    draw.take()
        self.ran_out = len(wanted) > 0 and self.spent >= limit
        for draw in self._draws:
            # A question that its changes alone have settled would only be unsettled by a few trials.
            has_flips = draw.question.flips or draw.screening or draw.changed_nothing
            while draw.upcoming and (draw.answered or not has_flips) and self._is_made(draw.upcoming):
                draw.take()
        return jobs

    def _is_made(self, trial: Trial) -> bool:
        return self._made.issuperset(trial.jobs)


def _changed_nothing(trial: Trial, answers: Answers) -> bool:
    """A change that failed shows nothing, so it does not count as one that left the prediction alone."""
    return bool(rows := answers.rows(trial.change)) and not answers.flips(rows, trial.side)


def question_row(question: Question, facts: CueFacts) -> dict[str, Any]:
    side, label = question.side, question.cue.label
    edited, flipped = question.flips or (None, None)
    return {
        "label": label,
        "cue": label,
        "class": opposite(side) if side and is_absence(side) else side,
        "original_class": side and facts.class_names.get(side, opposite(side) if is_absence(side) else side),
        "turns_class_off": is_absence(side),
        "experiment": question.experiment.name,
        "edit": question.edit,
        "images": question.images,
        "cue_images": question.cue_images or len(facts.pool.holders(label, None)),
        "edited": edited,
        "flipped": flipped,
        "neutralised": question.cue.neutraliser and list(question.cue.neutraliser.labels),
    }


def trial_row(question: int, trial: Trial, outcome: tuple[float, float], facts: CueFacts) -> dict[str, Any]:
    pool = facts.pool
    return {
        "question": question,
        "image_id": trial.change.image_id,
        "donor_id": trial.change.donor_id,
        "copy_id": pool.unit_id(trial.copy),
        "copy_class": None if pool.is_multilabel else facts.class_names[pool.rarest_class(trial.copy)],
        "effect": float(outcome[0]),
        "control": float(outcome[1]),
    }
