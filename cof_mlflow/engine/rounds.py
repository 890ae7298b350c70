"""Carries out the plan of trials: it has each round's pictures made and classified, shard by shard."""

import math
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cof_mlflow._util.log import logger
from cof_mlflow.config.shortcut_test import ShortcutTest, has_whole_subject
from cof_mlflow.core import schema
from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import Role
from cof_mlflow.datasets.dataset import Dataset
from cof_mlflow.engine.attempts import IMAGE_COLUMNS
from cof_mlflow.engine.conditions import condition_recipes
from cof_mlflow.engine.cue_facts import CueFacts, Training, gather_facts
from cof_mlflow.engine.explainer import Explainer
from cof_mlflow.engine.resume import SavedWork
from cof_mlflow.engine.shard import Shard
from cof_mlflow.engine.tasks import ControlTask, Workers, run_tasks
from cof_mlflow.engine.workbench import ExplainedImage
from cof_mlflow.evidence.outcomes import ANSWER_COLUMNS
from cof_mlflow.evidence.plan import Plan
from cof_mlflow.imaging import rle
from cof_mlflow.tables.areas import read_areas
from cof_mlflow.tables.run_tables import RunTables

_RECIPES_PER_SHARD = 512
_MANY_LABELS, _CALLS_PER_EDIT = 30, 1.8
_MOVED_IMAGES, _MOVED_SEGMENTS = 12, 10  # For each cue, and of it in each image.


def trial_budget(test: ShortcutTest, labels: float, edit_count: float) -> float:
    """The most model calls that the trials may make. Only a test with many labels needs a limit by default."""
    return test.control_calls or (_CALLS_PER_EDIT * edit_count if labels > _MANY_LABELS else math.inf)


def run_trials(
    explainer: Explainer, dataset: Dataset, folder: Path, saved: SavedWork, workers: Workers
) -> tuple[list[Shard], bool]:
    """Returns the shards, and whether the budget ran out.

    `folder` has the three tables so far, and gets the questions and their trials.
    """
    test = explainer.test
    if not (test.controls or test.conditions or test.backdrop):
        _write_trials(folder, pd.DataFrame(), pd.DataFrame())
        return [], False
    edits = RunTables(folder / "results.parquet", schema.read_table(folder / "images.parquet"))
    training, shards = None, list[Shard]()
    if dataset.training:
        images = schema.read_table(folder / "training_images.parquet")
        training = Training(images, read_areas(folder / "training_segments.parquet"))
    facts = gather_facts(edits, test, explainer.classifier.names, training)

    def make(recipes: list[Recipe], number: int, activity: str = "") -> None:
        if not recipes:
            return
        activity = activity or f"Trials, round {number} of 3"
        logger.info(f"{activity}: {len(recipes):,} pictures.")
        recipes = sorted(recipes, key=lambda recipe: facts.pool.number(recipe.image_id))
        for shard in run_tasks(activity, _tasks(recipes, dataset, folder), saved, workers):
            facts.answers.add(shard.results.select(ANSWER_COLUMNS).to_pylist())
            shards.append(_with_follow_up(shard, number > 1))

    budget = trial_budget(test, len(edits.by_edit["label"].unique()), edits.by_edit["tried"].sum())
    plan = Plan(facts.pool, test, facts.own_names, facts.answers, make, budget)
    evidence = plan.run(facts.cues if test.controls else [], has_surroundings=not has_whole_subject(test))
    moved = _moved_masks(facts, folder) if test.controls else []
    moved = moved[: int(min(len(moved), max(0, budget - plan.spent)))]
    make(moved + condition_recipes(test, facts), 0, "Conditions and moved masks")
    _write_trials(folder, evidence.questions, evidence.trials)
    return shards, plan.ran_out


def _moved_masks(facts: CueFacts, folder: Path) -> list[Recipe]:
    """A CoF table shows how often each edit flips a few images when it is made elsewhere. No verdict reads that."""
    pool, edits = facts.pool, {cue.label: cue.edits for cue in facts.cues if cue.edits}
    turns = {
        (label, pool.image_id(image)): turn
        for label in edits
        for turn, image in enumerate(pool.in_turns(pool.holders(label), _MOVED_IMAGES))
    }
    if not turns:
        return []
    segments = schema.read_table(folder / "segments.parquet", [("image_id", "in", {name for _, name in turns})])
    segments = segments.groupby(["label", "image_id"]).head(_MOVED_SEGMENTS)[["label", "image_id", "segment"]]
    recipes = [
        Recipe(image_id, Role.MOVED_MASK, label, edit, segment=int(number))
        for label, image_id, number in segments.to_numpy()
        for edit in (edits[label] if (label, image_id) in turns else ())
    ]
    return sorted(recipes, key=lambda recipe: turns[recipe.label, recipe.image_id])


def _with_follow_up(shard: Shard, is_follow_up: bool) -> Shard:
    place = shard.results.schema.get_field_index("follow_up")
    return shard._replace(
        results=shard.results.set_column(place, "follow_up", pa.repeat(is_follow_up, len(shard.results)))
    )


def _write_trials(folder: Path, questions: pd.DataFrame, trials: pd.DataFrame) -> None:
    schema.write_table(questions, folder / "questions.parquet")
    schema.write_table(trials, folder / "trials.parquet")


def _tasks(recipes: list[Recipe], dataset: Dataset, folder: Path) -> list[ControlTask]:
    needed = {image_id for recipe in recipes for image_id in recipe.image_ids}
    items = {item.image_id: item for item in dataset.all_items if item.image_id in needed}
    filters: schema.Filters = [("image_id", "in", needed)]
    prefixes = ("", "training_") if dataset.training else ("",)
    images, segments = (
        pa.concat_tables(schema.read_rows(folder / f"{prefix}{name}.parquet", filters) for prefix in prefixes)
        for name in ("images", "segments")
    )
    rows, masks = images.select(IMAGE_COLUMNS).to_pylist(), rle.by_image(segments.to_pylist())
    explained = {row["image_id"]: ExplainedImage(items[row["image_id"]], row, masks[row["image_id"]]) for row in rows}
    parts = (recipes[start : start + _RECIPES_PER_SHARD] for start in range(0, len(recipes), _RECIPES_PER_SHARD))
    return [
        ControlTask(part, {name: explained[name] for recipe in part for name in recipe.image_ids}) for part in parts
    ]
