"""Whatever is done in whatever order, an alias never reaches a version with a finding that nobody accepted.

These sequences use real stores, so they are few, and `test_gate_in_memory.py` tries hundreds. A run takes seconds, so
each kind is made once and then copied. `COF_TEST_SEQUENCES` asks for a longer search.
"""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import mlflow
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, currently_in_test_context, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from scenes import corner_classifier, corner_weights, log_sklearn
from test_history import photos, run

from cof_mlflow import CofError, attach, gate, review

KINDS = st.sampled_from(["marked", "grey", "grey", "marked, other test", "grey, other test"])
POSITIONS = st.integers(0, 5)
CHECKS = st.sampled_from([{"max": "ground=0.5"}, {"max": "mark=0.9"}, {"no_shortcuts": True}, {"baseline": 1}])
FLAGS = st.builds(
    lambda one, other, alias: one | other | {"alias": alias},
    CHECKS,
    st.just({}) | CHECKS,
    st.sampled_from(["champion", "champion", None]),
)


@dataclass
class Known:
    """What the test itself knows of a run."""

    run_id: str
    has_finding: bool
    accepts: bool = False
    is_on_version: bool = False
    is_deleted: bool = False


@dataclass
class Templates:
    source: str  # The logged model.
    runs: dict = field(default_factory=dict)


class Promotions(RuleBasedStateMachine):
    def __init__(self, templates):
        super().__init__()
        self.client, self.templates, self.runs = mlflow.MlflowClient(), templates, []
        self.name = self.client.create_registered_model(uuid.uuid4().hex).name
        self.version = mlflow.register_model(templates.source, self.name)

    def pick(self, position):
        return self.runs[-1 - position % len(self.runs)]

    @initialize(kinds=st.tuples(KINDS, KINDS), attached=st.booleans())
    def begin(self, kinds, attached):
        for kind in kinds:
            self.run(kind, attached)

    @rule(kind=KINDS, attached=st.booleans())
    def run(self, kind, attached):
        template, folder = self.templates.runs[kind]
        own = {"cof_model_name": self.name, "cof_model_version": "1"}
        with mlflow.start_run(tags={"cof_model_registered_at": str(self.version.creation_timestamp)}) as copy:
            mlflow.log_params(template.data.params | own)
            mlflow.log_metrics(template.data.metrics)
            mlflow.log_artifacts(folder)
        self.runs.append(Known(copy.info.run_id, kind.startswith("marked")))
        if attached:
            self.attach(0)

    @rule(position=POSITIONS)
    def attach(self, position):
        if not (chosen := self.pick(position)).is_deleted:
            attach(chosen.run_id)
            chosen.is_on_version = True

    @rule(position=POSITIONS, cue=st.sampled_from(["mark", "ground"]))
    def review(self, position, cue):
        if not (chosen := self.pick(position)).is_deleted:
            accepts = chosen.accepts or cue == "mark"
            reviewed = review(chosen.run_id, expect=cue)
            self.runs.append(Known(reviewed.run_id, chosen.has_finding and not accepts, accepts, chosen.is_on_version))

    @rule(position=POSITIONS)
    def delete_or_restore(self, position):
        chosen = self.pick(position)
        (self.client.restore_run if chosen.is_deleted else self.client.delete_run)(chosen.run_id)
        chosen.is_deleted = not chosen.is_deleted

    @rule()
    def rename(self):
        self.client.rename_registered_model(self.name, new := uuid.uuid4().hex)
        self.name = new

    @rule(position=POSITIONS, flags=FLAGS)
    def gate(self, position, flags):
        self.gate_all([(position, flags)])

    @rule(gates=st.lists(st.tuples(POSITIONS, FLAGS), min_size=2, max_size=2))
    def two_gates_at_once(self, gates):
        self.gate_all(gates)

    def teardown(self):
        """Every sequence ends by trying the weakest gate on each run, since chance alone would seldom get to it."""
        for position in range(len(self.runs)):
            self.gate(position, {"max": "ground=0.5", "alias": "champion"})

    def gate_all(self, gates):
        """A finding that only the other gate brings may come too late. So may the other gate's acceptance."""
        before = self.has_open_finding()
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(lambda arguments: self.try_gate(*arguments), gates))
        promoting = []
        for (position, flags), result in zip(gates, results, strict=True):
            chosen = self.pick(position)
            chosen.is_on_version |= result is not None and not chosen.is_deleted
            if result and flags["alias"]:
                promoting.append(flags)
                assert not chosen.has_finding or self.is_accepted()
                assert not before or self.is_accepted()
        if currently_in_test_context():
            event(f"promoted: {bool(promoting)}, with an open finding: {before}")
        assert bool(self.client.get_registered_model(self.name).aliases) <= bool(promoting)
        self.client.delete_registered_model_alias(self.name, "champion")

    def try_gate(self, position, flags):
        if "baseline" in flags:
            flags = flags | {"baseline": self.pick(flags["baseline"]).run_id}
        try:
            return gate(self.pick(position).run_id, **flags)
        except CofError as error:
            assert str(error).startswith("Cannot compare")

    def is_accepted(self):
        return any(one.accepts and not one.is_deleted for one in self.runs)

    def has_open_finding(self):
        return any(one.has_finding and one.is_on_version for one in self.runs) and not self.is_accepted()

    @invariant()
    def the_tags_show_an_open_finding(self):
        tags = self.client.get_model_version(self.name, "1").tags
        if self.has_open_finding() and not any(one.accepts for one in self.runs):
            assert tags["cof_shortcuts"] == "mark"


def make_templates(tmp_path):
    estimator = corner_classifier()
    estimator.coef_ += np.roll(corner_weights(), (8, 8), (0, 1)).reshape(1, -1) / 4
    templates = Templates(log_sklearn(estimator=estimator).model_uri)
    for kind in ("marked", "grey"):
        made = run(templates.source, photos(40, marked=kind == "marked"))
        folder = mlflow.artifacts.download_artifacts(run_id=made.run_id, dst_path=str(tmp_path / kind))
        templates.runs[kind] = mlflow.get_run(made.run_id), folder
        other = mlflow.get_run(made.run_id)
        other.data.params["cof_test"] = "other"
        templates.runs[f"{kind}, other test"] = other, folder
    return templates


@pytest.mark.parametrize("where", ["store", pytest.param("server", marks=pytest.mark.heavy)])
def test_no_sequence_promotes_a_version_with_an_open_finding(where, request, tmp_path):
    request.getfixturevalue(where)
    templates = make_templates(tmp_path)
    effort = settings(
        max_examples=int(os.environ.get("COF_TEST_SEQUENCES", 2)),
        stateful_step_count=10,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: Promotions(templates), settings=effort)


def test_two_gates_at_once_on_a_real_server_leave_both_records(server, tmp_path):
    machine = Promotions(make_templates(tmp_path))
    for kind in ("grey", "marked, other test"):
        machine.run(kind, attached=False)
    flags = {"no_shortcuts": True, "alias": "champion"}
    machine.gate_all([(0, flags), (1, flags)])
    tags = machine.client.get_model_version(machine.name, "1").tags
    assert (tags["cof_gate"], tags["cof_shortcuts"]) == ("failed", "mark")
    assert not gate(machine.pick(1).run_id, max="ground=0.5", alias="champion")
