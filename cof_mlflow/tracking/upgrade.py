"""The only reader of what earlier releases stored. It gives today's tables, and never writes to the store."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from cof_mlflow._util.sheets import read_own_csv
from cof_mlflow.analysis.holders import count_holders
from cof_mlflow.analysis.run_tables import RunTables
from cof_mlflow.config.shortcut_test import ShortcutTest, is_expected
from cof_mlflow.core import schema
from cof_mlflow.core.schema import LOOK_EDIT, RETRY_EDIT, Role
from cof_mlflow.core.segment import CONTEXT
from cof_mlflow.execution.cue_facts import gather_facts
from cof_mlflow.execution.planner import question_row, trial_row
from cof_mlflow.experiments import EXPERIMENTS
from cof_mlflow.experiments.answers import COLUMNS, Answers
from cof_mlflow.experiments.experiment import Question, Trial
from cof_mlflow.experiments.image_pool import ImagePool
from cof_mlflow.experiments.transplant import Transplant
from cof_mlflow.report.formats import as_records
from cof_mlflow.report.summary import Summary
from cof_mlflow.verdicts.budget import Stage
from cof_mlflow.verdicts.verdict import Verdict

_TEXT_COLUMNS = ["label", "class", "verdict", "evidence", "evidence_class", "evidence_edit", "not_tested_because"]


def verdicts_of_rule_1(
    file: Callable[[str], Path], run: RunTables, test: ShortcutTest, summary: Summary
) -> pd.DataFrame:
    """The verdicts of a run that has no `verdicts.parquet`. They stand beside each row of its CoF tables."""
    tables = (read_own_csv(file(f"tables/{name}.csv"), _TEXT_COLUMNS) for name in ("cof", "cof_by_class"))
    rows = pd.concat(tables).dropna(subset="verdict").drop_duplicates(["label", "class"])
    rows = rows.merge(count_holders(run)[["label", "class", "images"]].astype({"class": str}), how="left")
    # The context had no row, and was suspected only where it was the run's one concern.
    if f"relies on '{CONTEXT}'" in summary.finding:
        context = {"label": CONTEXT, "verdict": Verdict.SUSPECTED.value, "images": len(run.images)}
        rows = pd.concat([rows, pd.DataFrame([context])], ignore_index=True)
    rows = schema.typed(rows, schema.VERDICTS)

    in_class = pd.Series([is_expected(test.expect, *key) for key in zip(rows["label"], rows["class"], strict=True)])
    in_all_classes = (in_class | rows["class"].isna()).groupby(rows["label"]).transform("all")
    is_expected_cue = in_all_classes & rows["label"].isin(rows.loc[in_class, "label"])
    experiment = rows["evidence"].replace({"moved mask": "removal"})
    experiment = experiment.mask(rows["evidence_edit"] == LOOK_EDIT, "look")
    experiment = experiment.mask(rows["evidence_edit"] == RETRY_EDIT, "retry").mask(
        rows["label"] == CONTEXT, "together"
    )
    rows = rows.assign(
        expected=in_class | (rows["class"].isna() & is_expected_cue) | (rows["verdict"] == Verdict.EXPECTED),
        experiment=experiment,
        order=rows["verdict"].map(list(Verdict).index),
        is_named_first=[f"'{label}'" in summary.finding.partition(". ")[0] for label in rows["label"]],
        sway=rows["effect"] - rows["control"],
    )
    rows = rows.sort_values(["order", "is_named_first", "sway"], ascending=[True, False, False], kind="stable")
    return schema.typed(rows, schema.VERDICTS)


def trials_of_rule_1(run: RunTables, test: ShortcutTest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Today's questions, and those of their trials whose pictures a run without `trials.parquet` made."""
    facts, answers, pairs = gather_facts(run, test, class_count=0), Answers(run.images), defaultdict(list)
    for rows, _ in run.pieces():
        answers.add(as_records(rows[COLUMNS]))
        for row in as_records(rows[rows["role"] == Role.TRANSPLANT_CONTROL]):
            pairs[row["label"], row["edit"]].append(row)
    questions, trials = list[dict[str, Any]](), []
    for cue in facts.cues if test.controls else ():
        for experiment in (one for one in EXPERIMENTS.values() if one.stage != Stage.LAST):
            for question in experiment.questions(cue, facts.pool):
                if isinstance(experiment, Transplant):
                    made = _stored_transplants(experiment, question, pairs[cue.label, question.edit], facts.pool)
                else:
                    made = experiment.trials(question, facts.pool)
                for trial in takewhile(lambda trial: all(map(answers.was_tried, trial[2:4])), made):
                    if outcome := experiment.outcome(trial, answers):
                        trials.append(trial_row(len(questions), trial, outcome, facts.pool))
                questions.append(question_row(question, facts))
    return schema.typed(pd.DataFrame(questions), schema.QUESTIONS), schema.typed(pd.DataFrame(trials), schema.TRIALS)


def _stored_transplants(
    experiment: Transplant, question: Question, controls: list[dict[str, Any]], pool: ImagePool
) -> Iterator[Trial]:
    """Those runs paired their images in another order, and could use a recipient twice."""
    recipients = set()
    for row in controls:
        if not all(row[key] in pool for key in ("donor_id", "image_id", "source_id")):
            continue
        donor, recipient, classmate = (pool.number(row[key]) for key in ("donor_id", "image_id", "source_id"))
        side = question.side or pool.rarest_class(donor)
        is_fair = side in pool.classes_of[donor] - pool.classes_of[recipient] - pool.classes_of[classmate]
        if is_fair and recipient not in recipients and (question.side or not row["follow_up"]):
            recipients.add(recipient)
            yield experiment.trial(question, donor, recipient, classmate, side, pool)
