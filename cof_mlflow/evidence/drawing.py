"""Draws the trials of each question, in an order that no result affects."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from itertools import cycle, islice

import numpy as np

from cof_mlflow.core.recipe import Recipe
from cof_mlflow.core.schema import (
    BACKDROP_EDIT,
    INPAINT_EDIT,
    LOOK_EDIT,
    OTHER_BACKDROP_EDIT,
    PROBE_EDIT,
    SWAP_EDIT,
    TRAINING_EDIT,
    TRAINING_LOOK_EDIT,
    TRANSPLANT_EDIT,
    Role,
)
from cof_mlflow.evidence.look_matching import LookMatcher
from cof_mlflow.evidence.pool import ImagePool
from cof_mlflow.evidence.questions import Cue, CueType, Experiment, Question, Trial
from cof_mlflow.evidence.rule import ENOUGH_COPIES

_TRIALS_OF_RARE_CUE = 100  # Its few copies are each given to several images.
_MORE_TURNS, _LEAST_IN_TURN = 2, 10
# A look's one number catches only part of a real cast or blur, so a picture is moved a little further than that says.
_FURTHER = 1.1


def give_questions(cue: Cue, pool: ImagePool, among: Container[str] | None = None) -> Iterator[Question]:
    """With donors from the run's own images, and from any training images. `among` limits them to some units."""
    if cue.type == CueType.PROBE:
        images = pool.in_turns(range(len(pool)))
        yield Question(cue, Experiment.GIVE, PROBE_EDIT, len(images), (_probe(cue, one, pool) for one in images))
        return
    edits = (LOOK_EDIT, TRAINING_LOOK_EDIT) if cue.type == CueType.LOOK else (TRANSPLANT_EDIT, TRAINING_EDIT)
    for in_training, edit in enumerate(edits):
        donors = _copies(cue, pool, among, in_training=bool(in_training))
        turns = islice(cycle(donors), _TRIALS_OF_RARE_CUE) if _is_rare(cue, len(donors)) else donors
        if any(_pairs(donors, recipients := pool.recipients(cue.label), pool)):
            trials = _given(cue, edit, _pairs(turns, recipients, pool), pool)
            yield Question(cue, Experiment.GIVE, edit, len(donors), trials)


def more_from(question: Question, among: Container[str], pool: ImagePool) -> list[Trial]:
    """Gives the copies of these units again, to other images and with other controls.

    A rare mark is judged by its copies at hand, so any that stand out get as many trials as all of them had together.
    """
    least = _TRIALS_OF_RARE_CUE // _MORE_TURNS if _is_rare(question.cue, question.copies) else _LEAST_IN_TURN
    own = [trial for trial in question.trials if pool.unit_id(trial.copy) in among]
    donors = list(dict.fromkeys(pool.number(str(trial.change.donor_id)) for trial in own))
    uses, trials = Counter(trial.image for trial in own), list[Trial]()
    for turn in range(1, _MORE_TURNS + 1):
        recipients = np.random.default_rng(turn).permutation(list(pool.recipients(question.cue.label))).tolist()
        pairs = _pairs(islice(cycle(donors), max(len(donors), least)), recipients, pool, uses)
        trials += (new := list(_given(question.cue, question.edit, pairs, pool, turn)))
        uses.update(trial.image for trial in new)
    return trials


def take_questions(cue: Cue, pool: ImagePool, among: Container[str] | None = None) -> Iterator[Question]:
    """One for each of the test's edits. Those may leave the cue as it was, as a blur does, so one more erases it."""
    images = [] if cue.type in (CueType.LOOK, CueType.PROBE) else _copies(cue, pool, among)
    erasing = [BACKDROP_EDIT] if cue.is_large else [] if cue.is_inpainted else [INPAINT_EDIT]
    for edit in [*cue.edits, *erasing] if images else ():
        yield Question(cue, Experiment.TAKE, edit, len(images), _taken(cue, edit, images, pool))


def without_controls(question: Question, pool: ImagePool) -> list[Trial]:
    """The trials of one of the test's edits, as far as they are known before any picture is made."""
    label, edit = question.cue.label, question.edit
    images = pool.in_turns(pool.holders(label))
    return [Trial(image, image, Recipe(pool.image_id(image), Role.SEGMENT, label, edit), None) for image in images]


def _is_rare(cue: Cue, copies: int) -> bool:
    return cue.type in (CueType.REGION, CueType.PART) and copies < ENOUGH_COPIES


def _copies(cue: Cue, pool: ImagePool, among: Container[str] | None, *, in_training: bool = False) -> list[int]:
    holders = pool.holders(cue.label, in_training=in_training)
    return pool.in_turns(image for image in holders if among is None or pool.unit_id(image) in among)


def _pairs(
    donors: Iterable[int], recipients: Iterable[int], pool: ImagePool, uses: Counter[int] | None = None
) -> Iterator[tuple[int, int]]:
    """Each donor with a recipient of another group and unit, while there are any. None is a recipient twice.

    A cue may turn only some classes. So each group of donors meets the others as often as they occur among the
    `recipients`, whichever images other donors have taken. Within a group, those with fewer `uses` come first.
    """
    groups, free = [pool.group_of[image] for image in recipients], defaultdict[str, list[int]](list)
    for image in sorted(recipients, key=uses.__getitem__) if uses else recipients:
        free[pool.group_of[image]].append(image)
    upcoming = defaultdict[str, Iterator[str]](lambda: iter(groups))
    for donor in donors:
        own, unit = pool.group_of[donor], pool.unit_of[donor]
        fitting = (one for group in upcoming[own] if group != own for one in free[group] if pool.unit_of[one] != unit)
        if (recipient := next(fitting, None)) is not None:
            free[pool.group_of[recipient]].remove(recipient)
            yield donor, recipient


def _given(cue: Cue, edit: str, pairs: Iterable[tuple[int, int]], pool: ImagePool, turn: int = 0) -> Iterator[Trial]:
    if cue.type == CueType.LOOK:
        yield from _given_look(cue.label, edit, pairs, pool)
        return
    for donor, image in pairs:
        donor_id, kept = pool.image_id(donor), cue.kept.get(pool.group_of[donor], ())
        change = Recipe(pool.image_id(image), Role.TRANSPLANT, cue.label, edit, donor_id, donor_id, kept)
        if cue.is_lifted and not pool.has(image, cue.label):
            change = change._replace(source_id=None)
            yield Trial(image, donor, change, change._replace(role=Role.TRANSPLANT_CONTROL))
            continue
        if kept:  # The surroundings are always replaced whole, so one control serves both experiments.
            control = _swap(cue, image, kept, pool, turn)
        else:
            classmate_id = pool.image_id(pool.classmate(image, cue.label, turn))
            control = change._replace(role=Role.TRANSPLANT_CONTROL, source_id=classmate_id)
        if pool.unit_of[pool.number(str(control.source_id))] != pool.unit_of[image]:
            yield Trial(image, donor, change, control)


def _given_look(label: str, edit: str, pairs: Iterable[tuple[int, int]], pool: ImagePool) -> Iterator[Trial]:
    """The donor gives only a number, so it is the changed images that count as copies."""
    values, members = pool.looks[label], defaultdict[Hashable, list[int]](list)
    for image in range(len(values)):
        members[image >= len(pool), pool.group_of[image]].append(image)
    matcher = LookMatcher(values, members)
    for donor, image in pairs:
        sources = matcher.sources(image, (False, pool.group_of[image]), (donor >= len(pool), pool.group_of[donor]))
        image_id, donor_id = pool.image_id(image), pool.image_id(sources[0])
        targets = values[image] + _FURTHER * (values[list(sources)] - values[image])
        change, control = (
            Recipe(image_id, role, label, edit, donor_id, pool.image_id(source), look_value=float(target))
            for role, source, target in zip((Role.TRANSPLANT, Role.TRANSPLANT_CONTROL), sources, targets, strict=True)
        )
        yield Trial(image, image, change, control)


def _probe(cue: Cue, image: int, pool: ImagePool) -> Trial:
    change = Recipe(pool.image_id(image), Role.PROBE, cue.label, PROBE_EDIT)
    return Trial(image, image, change, change._replace(role=Role.PROBE_CONTROL))


def _taken(cue: Cue, edit: str, images: Iterable[int], pool: ImagePool) -> Iterator[Trial]:
    """Any one backdrop pushes a sound model toward some class. So each class's images take two of them in turn."""
    role = Role.SEGMENT if edit in cue.edits else Role.REMOVAL
    edits = (edit, OTHER_BACKDROP_EDIT) if edit == BACKDROP_EDIT else (edit,)
    turns = defaultdict[str, Iterator[str]](lambda: cycle(edits))
    for image in images:
        group = pool.group_of[image]
        kept = cue.kept.get(group, ())
        change = Recipe(pool.image_id(image), role, cue.label, next(turns[group]), kept=kept)
        yield Trial(image, image, change, _swap(cue, image, kept, pool))


def _swap(cue: Cue, image: int, kept: tuple[str, ...], pool: ImagePool, turn: int = 0) -> Recipe:
    source_id = pool.image_id(pool.like(image, cue.label, turn))
    return Recipe(pool.image_id(image), Role.SWAP, cue.label, SWAP_EDIT, source_id=source_id, kept=kept)
