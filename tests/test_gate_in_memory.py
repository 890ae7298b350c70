"""Whatever is recorded in whatever order, the gate passes a version exactly if no finding on it is left open.

The gate is a pure function of records, so the runs are made once, and no store is needed.
"""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from rule_models import has_mark, judged, scenes, species_of

from cof_mlflow.config.revising import revised_test, with_decisions
from cof_mlflow.core import schema
from cof_mlflow.evidence.judging import judge_cues, judged_views
from cof_mlflow.gating import findings
from cof_mlflow.gating.decision import Policy, check_history, check_run
from cof_mlflow.gating.history import Entry, History
from cof_mlflow.gating.reasons import outcome_of
from cof_mlflow.tables.holders import count_holders

KINDS = np.arange(60) % 2
DECISIONS = ["none", "expect the mark", "expect the ground", "allow all of the mark", "allow a tenth of the mark"]
ACCEPTING = ("expect the mark", "allow all of the mark")
POLICIES = {
    "no shortcuts": Policy(no_shortcuts=True, moves_alias=True),
    "another cue's limit": Policy(limits={"ground": 0.5}, moves_alias=True),
    "a limit that only the mark's flips meet": Policy(limits={"mark": 0.5}, moves_alias=True),
}


class Run(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def model(batch):
    """A mark in full magenta turns any animal into species 1. Taking it off one of those changes nothing."""
    return (has_mark(batch) & (batch[:, 3, 3, 2] > 250) | (species_of(batch) == 1)).astype(int)


@cache
def results_on(data):
    images = scenes(KINDS, marked=range(1, 60, 2), seed=len(data))
    images[1::2, 1:6, 1:6, 2] = 255 if data == "marked" else 200
    return judged(model, images).results


@cache
def run_on(data, decision):
    results = results_on(data)
    expect = {"*": [decision.split()[-1]]} if decision.startswith("expect") else {}
    allow = {"mark": 1 if "all of" in decision else 0.1} if decision.startswith("allow") else {}
    test = with_decisions(revised_test(results.test, expect, {}), allow, (), {})
    trials = results.trials[schema.TRIALS.names]
    questions = results.trials.drop_duplicates("question").set_index("question")[schema.QUESTIONS.names]
    verdicts = judge_cues(judged_views(questions, trials, test), count_holders(results.tables), test, len(KINDS))
    same = {"fingerprint": "same", "is_verified": True, "out_of_budget": False, "missing_classes": []}
    own = {"run_id": data, "data_location": data, "test": test, "verdicts": verdicts, "questions": questions}
    return Run(**same, **own, tables=results.tables, training_images=pd.DataFrame({"content_hash": []}))


findings_of, own_reasons = cache(findings.findings_of), cache(lambda run, policy: check_run(run, POLICIES[policy]))


class Version(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.entries, self.facts, self.current = {}, {}, {}

    def add(self, data, decision, test, **times):
        run_id, run = str(len(self.entries)), run_on(data, decision)
        self.entries[run_id] = Entry(run_id, test, **times, images=len(KINDS), findings=findings_of(run), run=run)
        self.facts[run_id] = data, decision
        return run_id

    def pick(self, position):
        return self.entries[str(position % len(self.entries))]

    @rule(data=st.sampled_from(["marked", "harmless", "harmless"]), test=st.sampled_from("ab"), attaches=st.booleans())
    def run(self, data, test, attaches):
        run_id = self.add(data, "none", test, started_at=len(self.entries))
        self.current |= {test: run_id} if attaches else {}

    @precondition(lambda self: self.entries)
    @rule(position=st.integers(0, 9), decision=st.sampled_from(DECISIONS))
    def review(self, position, decision):
        """Each review here takes the place of all that the last one decided, as --undo lets it."""
        if not (entry := self.pick(position)).is_deleted:
            origin, times = entry.review_of or entry.run_id, {"reviewed_at": len(self.entries)}
            data = self.facts[entry.run_id][0]
            run_id = self.add(data, decision, entry.test, started_at=entry.started_at, review_of=origin, **times)
            if (attached := self.entries.get(self.current.get(entry.test))) and origin in (
                attached.run_id,
                attached.review_of,
            ):
                self.current[entry.test] = run_id

    @precondition(lambda self: self.entries)
    @rule(position=st.integers(0, 9))
    def delete_or_restore(self, position):
        entry = self.pick(position)
        self.entries[entry.run_id] = replace(entry, is_deleted=not entry.is_deleted)

    def is_open(self, entry):
        """Whether it found the mark, and neither a later review of it nor its test's current run has a say on that."""
        data, decision = self.facts[entry.run_id]
        live = [other for other in self.entries.values() if not other.is_deleted]
        origin = entry.review_of or entry.run_id
        is_reviewed = any(other.review_of == origin and other.reviewed_at > entry.reviewed_at for other in live)
        is_accepted = any(
            self.current.get(entry.test) == other.run_id
            and other.started_at > entry.started_at
            and self.facts[other.run_id][1] in ACCEPTING
            for other in live
        )
        return data == "marked" and decision not in ACCEPTING and not is_reviewed and not is_accepted

    def teardown(self):
        history = History(self.entries, list(self.current.values()))
        is_clear = not any(map(self.is_open, self.entries.values()))
        event(f"clear: {is_clear}")
        for entry in (entry for entry in self.entries.values() if not entry.is_deleted):
            for name, policy in POLICIES.items():
                own = own_reasons(entry.run, name)
                outcome = outcome_of([*own, *check_history(history, entry, policy)])
                assert (outcome == "passed") == (is_clear and outcome_of(own) == "passed")


def test_a_runs_own_checks_are_as_the_sequences_assume():
    def passes(*run):
        return [outcome_of(own_reasons(run_on(*run), policy)) == "passed" for policy in POLICIES]

    assert passes("harmless", "none") == [True, True, True]
    assert passes("marked", "none") == passes("marked", "allow a tenth of the mark") == [False, True, False]
    assert passes("marked", "expect the mark") == passes("marked", "allow all of the mark") == [True, True, False]


def test_a_version_passes_exactly_if_no_finding_is_open(monkeypatch):
    monkeypatch.setattr(findings, "_answers", cache(findings._answers))
    monkeypatch.setattr("cof_mlflow.gating.history.clears", cache(findings.clears))
    effort = settings(max_examples=400, stateful_step_count=10, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Version, settings=effort)
