"""By simulation, through the real planner: how often a verdict's printed bounds cover the true sway.

No picture is made. Each donor has a chance of turning a recipient, and so has any control. The truth is the mean sway
over new donors from the same source.
"""

import argparse
from collections import defaultdict
from itertools import product
from multiprocessing import Pool
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cof_mlflow import ShortcutTest
from cof_mlflow.analysis.holders import count_holders
from cof_mlflow.analysis.run_tables import RunTables
from cof_mlflow.core import schema
from cof_mlflow.core.schema import Role
from cof_mlflow.execution.cue_facts import gather_facts
from cof_mlflow.execution.planner import Planner
from cof_mlflow.experiments import with_properties
from cof_mlflow.experiments.answers import Answers, RowKey
from cof_mlflow.verdicts.cues import judge_cues
from cof_mlflow.verdicts.rule import answer_questions
from cof_mlflow.verdicts.verdict import FINDINGS, Verdict

DONORS = (1, 3, 5, 10, 20, 50, 200)
RECIPIENTS = 200
CUES = [f"mark {number}" for number in range(6)]  # They are independent, so a run gives six cases.


class World(NamedTuple):
    name: str
    strong_share: float  # Of the donors.
    strong: float  # The chance that such a donor turns a recipient.
    weak: float  # The same for the other donors.
    control: float  # The chance that a control, or any edit, changes a prediction.

    @property
    def sway(self) -> float:
        return round(self.strong_share * self.strong + (1 - self.strong_share) * self.weak - self.control, 6)


WORLDS = (
    World("equal donors, no sway", 1, 0.1, 0, 0.1),
    World("unequal donors, no mean sway", 0.3, 1, 0, 0.3),
    World("equal donors, 25%", 1, 0.25, 0, 0),
    World("15% of donors always turn", 0.15, 1, 0, 0),
    World("a quarter of donors always turn", 0.25, 1, 0, 0),
    World("unequal donors, 40%", 0.5, 0.8, 0.1, 0.05),
)


class SimulatedAnswers(Answers):
    """Draws each picture's answer when it is first asked for."""

    def __init__(self, run: RunTables, world: World, rng: np.random.Generator) -> None:
        super().__init__(run.images)
        self.add(run.results.astype(object).where(run.results.notna(), None).to_dict("records"))
        self._world, self._rng = world, rng
        self._strength = defaultdict(lambda: world.strong if rng.random() < world.strong_share else world.weak)

    def rows(self, key: RowKey) -> list[Any]:
        if not self.was_tried(key):
            chance = self._strength[key.label, key.donor_id] if key.role == Role.TRANSPLANT else self._world.control
            turns = self._rng.random() < chance
            answer = {"error": None, "counterfactual": turns, "pulled": turns}
            self.add([key._asdict() | {"segment": CUES.index(key.label)} | answer])
        return super().rows(key)


def edited_images(donors: int, world: World, rng: np.random.Generator) -> RunTables:
    """The donors are one class and have every cue. The recipients are the other class."""
    ids = np.arange(donors + RECIPIENTS).astype(str)
    classes = (np.arange(len(ids)) < donors).astype(int)
    images = pd.DataFrame({"image_id": ids, "content_hash": ids, "original_class_id": classes})
    images["original_class"] = classes.astype(str)
    edits = images[:donors].merge(pd.DataFrame({"label": CUES, "segment": range(len(CUES))}), how="cross")
    edits = edits.assign(role="segment", edit="blur", area=0.05, counterfactual=rng.random(len(edits)) < world.control)
    return RunTables(schema.typed(edits, schema.RESULTS), schema.typed(images, schema.IMAGES))


def simulate(world: World, donors: int, seed: int) -> pd.DataFrame:
    rng, test = np.random.default_rng([seed, donors, WORLDS.index(world)]), ShortcutTest(edits="blur", seed=seed)
    run = edited_images(donors, world, rng)
    planner, answers = Planner(gather_facts(run, test, class_count=2), test), SimulatedAnswers(run, world, rng)
    while planner.next_round() or planner.waiting:
        planner.record(answers)
    answered = answer_questions(with_properties(planner.questions), planner.trials, test.tolerance)
    cues = judge_cues(answered, count_holders(run), {}, {}, len(run.images)).labels.set_index("label").loc[CUES]
    transplants = answered[answered["experiment"] == "transplant"].set_index("label")
    # Only a transplant has a sway here. A retry is about one donor, and its interval is never printed.
    shown = cues["experiment"].map({"transplant": world.sway, "removal": 0, "swap": 0})
    return pd.DataFrame(
        {
            "the transplant's interval covers": transplants["low"].le(world.sway) & transplants["high"].ge(world.sway),
            "the printed interval covers": ~(cues["gain_low"].gt(shown) | cues["gain_high"].lt(shown)),
            "unseen covers": ~cues["unseen"].lt(world.sway),
            "the cue has no evidence": cues["verdict"] == Verdict.NO_EVIDENCE,
        }
    ).assign(world=world.name, donors=donors, **{"the run has a finding": cues["verdict"].isin(FINDINGS).any()})


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--repeats", type=int, default=15)
    arguments.add_argument("--first-seed", type=int, default=1000, help="the rule was developed on seeds under 1000")
    options = arguments.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.repeats)
    with Pool(2) as pool:
        runs = pd.concat(pool.starmap(simulate, product(WORLDS, DONORS, seeds), 10))
    shares = runs.groupby(["world", "donors"], sort=False).mean()
    for column in shares:
        print(f"\n{column.capitalize()}, by the number of donors")
        print(shares[column].unstack(sort=False).map("{:.0%}".format).to_string())


if __name__ == "__main__":
    main()
