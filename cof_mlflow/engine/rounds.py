"""Runs the controls round by round: draw trials, make their pictures, read the answers, and draw again."""

from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cof_mlflow._util.log import logger
from cof_mlflow.core import schema
from cof_mlflow.core.schema import Role
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.attempts import IMAGE_COLUMNS
from cof_mlflow.engine.cue_facts import Training, gather_facts
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.planner import Planner
from cof_mlflow.engine.probing import ProbeScreening, probe_budget
from cof_mlflow.engine.resume import SavedWork
from cof_mlflow.engine.shard import Shard
from cof_mlflow.engine.tasks import ControlTask, Workers, run_tasks
from cof_mlflow.experiments.answers import COLUMNS, Answers
from cof_mlflow.experiments.workbench import ExplainedImage, Job
from cof_mlflow.imaging import rle
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.run_tables import RunTables

_JOBS_PER_SHARD = 256


def run_control_rounds(
    explainer: Explainer, dataset: Dataset, folder: Path, saved: SavedWork, workers: Workers, edit_calls: int
) -> tuple[list[Shard], bool]:
    """Returns the controls, and whether their budget ran out.

    `folder` has the three tables so far, and gets the questions and their trials. `edit_calls` were made for those.
    """
    if not (test := explainer.test).controls:
        _write_trials(folder, pd.DataFrame(), pd.DataFrame())
        return [], False
    edits = RunTables(folder / "results.parquet", schema.read_table(folder / "images.parquet"))
    training = None
    if dataset.training:
        images = schema.read_table(folder / "training_images.parquet")
        training = Training(images, read_areas(folder / "training_segments.parquet"))
    facts = gather_facts(edits, test, explainer.classifier.class_count, training)
    planner, answers = Planner(facts, test), Answers(edits.images)
    shards, rounds, read = list[Shard](), count(1), set[str]()

    def make(jobs: list[Job], activity: str) -> None:
        for shard in run_tasks(activity, _tasks(jobs, dataset, folder), saved, workers) if jobs else ():
            shards.append(shard)
            answers.add(shard.results.select(COLUMNS).to_pylist())

    def run_rounds() -> None:
        while (jobs := planner.next_round()) or planner.waiting:
            if jobs and not shards:
                logger.info(
                    f"The controls begin with {planner.spent:,} model calls. "
                    f"Open questions can take that to {max(planner.budget, planner.spent):,}."
                )
            make(jobs, f"Controls, round {next(rounds)}" if jobs else "")
            if unread := {one.change.image_id for one in planner.waiting if one.change.role == Role.SEGMENT} - read:
                filters: schema.Filters = [("image_id", "in", unread), ("role", "==", Role.SEGMENT.value)]
                answers.add(schema.read_rows(folder / "results.parquet", filters).select(COLUMNS).to_pylist())
                read.update(unread)
            planner.record(answers)

    run_rounds()
    ran_out = planner.ran_out
    if test.probes:
        calls = edit_calls + sum(shard.calls for shard in shards)
        budget = probe_budget(test, calls, planner.budget - planner.spent)
        screening = ProbeScreening(facts, test, explainer.classifier, budget)
        make(jobs := list(screening.jobs()), "Probes")
        planner.begin_probes(screening.cues(answers), budget - len(jobs))
        run_rounds()
    _write_trials(folder, planner.questions, planner.trials)
    return shards, ran_out


def _write_trials(folder: Path, questions: pd.DataFrame, trials: pd.DataFrame) -> None:
    schema.write_table(questions, folder / "questions.parquet")
    schema.write_table(trials, folder / "trials.parquet")


def _tasks(jobs: list[Job], dataset: Dataset, folder: Path) -> list[ControlTask]:
    needed = {image_id for job in jobs for image_id in (job.image_id, *job.sources)}
    items = {item.image_id: item for item in dataset.all_items if item.image_id in needed}
    filters: schema.Filters = [("image_id", "in", needed)]
    prefixes = ("", "training_") if dataset.training else ("",)
    images, segments = (
        pa.concat_tables(schema.read_rows(folder / f"{prefix}{name}.parquet", filters) for prefix in prefixes)
        for name in ("images", "segments")
    )
    rows = images.select([*IMAGE_COLUMNS, *schema.LOOK_COLUMNS.values()]).to_pylist()
    masks = rle.by_image(segments.to_pylist())
    explained = {row["image_id"]: ExplainedImage(items[row["image_id"]], row, masks[row["image_id"]]) for row in rows}
    parts = (jobs[start : start + _JOBS_PER_SHARD] for start in range(0, len(jobs), _JOBS_PER_SHARD))
    return [
        ControlTask(part, {name: explained[name] for job in part for name in (job.image_id, *job.sources)})
        for part in parts
    ]
