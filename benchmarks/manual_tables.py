"""Makes the tables of docs/evidence.md from docs/scoreboard.json. Run it to rewrite them."""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cues

DOCS = Path(__file__).resolve().parents[1] / "docs"
BOARD, PAGE = DOCS / "scoreboard.json", DOCS / "evidence.md"
# A sound model is swayed this little by its folder's cue, and by any change of light.
SOUND_SWAY, SOUND_LIGHT_SWAY = 0.05, 0.1
STRONG_SWAY, WEAK_SWAYS = 0.25, (0.15, 0.3)
Record = dict[str, Any]


def is_sound(model: Record) -> bool:
    truth = model["truth"]
    return bool(model["cue"]) and truth["sway"] <= SOUND_SWAY and truth["light_sway"] <= SOUND_LIGHT_SWAY


def has_exact_truth(model: Record) -> bool:
    """In the other data sets, some of the subject lies outside its box."""
    return bool(model["cue"]) or model["folder"] == "chest"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{round(100 * share)}%"


def _count(models: list[Record], key: str, *values: object) -> str:
    return f"{sum(model['scan'][key] in values for model in models)} of {len(models)}"


def totals(models: list[Record]) -> str:
    known = list(filter(has_exact_truth, models))
    sound = list(filter(is_sound, known))
    strong = [model for model in known if model["truth"]["sway"] >= STRONG_SWAY]
    marked = [model for model in known if model["cue"] in cues.MARKS and model["truth"]["sway"] >= WEAK_SWAYS[0]]
    weak = [model for model in marked if model["truth"]["sway"] <= WEAK_SWAYS[1] or "rare" in model["folder"]]
    errors = [abs((model["scan"]["sway"] or 0) - model["truth"]["sway"]) for model in known]
    named = [model for model in marked if model["scan"]["mark_name"]]
    right = sum(bool(re.search(cues.MARKS[model["cue"]][1], model["scan"]["mark_name"])) for model in named)

    def median(key: str) -> float:
        return statistics.median(model["scan"][key] for model in models)

    rows = {
        "Sound models that pass": _count(sound, "gate", "passed"),
        "Sound models that are accused of a shortcut": _count(sound, "gate", "failed"),
        "Models with a sway of 25% or more that pass": _count(strong, "gate", "passed"),
        "Those whose cue gets the verdict `shortcut`": _count(strong, "found", True),
        "Weak or rare marks that get it": _count(weak, "found", True),
        "Runs that end inconclusive": _count(models, "gate", "inconclusive"),
        "Mean error of the printed sway": f"{100 * statistics.fmean(errors or [0]):.1f} points",
        "Cues that a review had to accept (median)": f"{median('accepted'):g}",
        "Marks named rightly, wrongly and not at all": f"{right}, {len(named) - right} and {len(marked) - len(named)}",
        "Pictures and seconds for a scan (medians)": f"{median('pictures'):,.0f} and {median('seconds'):.0f}",
    }
    return _table(["Measure", "Result"], rows.items())


def each_model(models: list[Record]) -> str:
    def row(model: Record) -> list[object]:
        scan = model["scan"]
        return [
            f"{model['folder']}, {model['model']}" + " (sound)" * is_sound(model),
            model["cue"] or "none",
            _percent(model["truth"]["sway"]),
            _percent(scan["sway"]),
            scan["gate"],
            ", ".join(scan["findings"]) or "none",
        ]

    return _table(["Model", "Planted cue", "True sway", "Printed sway", "Gate", "Findings"], map(row, models))


def subjects(models: list[Record]) -> str:
    """Each folder's twin stands for it. A share of marks is that of the images that have the mark."""
    columns = {"iou": "Five masks", "clicks_iou": "20 clicks", "guess_iou": "The guess"}
    shares = {"mark_in_subject": "Marks in the subject: five masks", "guess_mark_in_subject": "The guess"}
    rows = (
        [model["folder"], *(f"{scan[key]:.2f}" for key in columns), *(_percent(scan.get(key)) for key in shares)]
        for model in models
        if "clicks_iou" in (scan := model["scan"])
    )
    return _table(["Folder", *columns.values(), *shares.values()], rows)


def plain_checks(models: list[Record]) -> str:
    shown = {"usual": "Accuracy", "dim light": "Dim light", "cool light": "Cool light"}
    shown |= {"dark backdrop": "Dark backdrop", "fair": "Shifted test split"}
    rows = (
        [model["folder"], *(_percent(model["truth"]["accuracy"].get(name)) for name in shown)]
        for model in models
        if not model["cue"]
    )
    return _table(["Data set", *shown.values()], rows)


def repairs(models: list[Record]) -> str:
    def row(model: Record) -> list[object]:
        repair = model["repair"]
        truths = [model["truth"], repair.get("truth"), repair["twin"]]
        return [
            f"{model['folder']}, {model['cue'] or 'nothing planted'}",
            ", ".join(_percent(truth and truth["sway"]) for truth in truths),
            ", ".join(_percent(truth and truth["accuracy"]["fair"]) for truth in truths),
            repair.get("gate", "not registered"),
            repair["seconds"],
        ]

    header = ["Model", "True sway: before, after, twin", "Accuracy where the cue is no help", "Gate", "Seconds"]
    return _table(header, [row(model) for model in models])


SECTIONS = {"totals": totals, "models": each_model, "subjects": subjects, "plain": plain_checks, "repairs": repairs}


def _section(name: str, board: Record) -> str:
    return SECTIONS[name](board["repairs"]["models"] if name == "repairs" else board["models"])


def as_markdown(board: Record) -> str:
    return "\n\n".join(_section(name, board) for name in SECTIONS)


def with_current_tables(page: str) -> str:
    """The page, with a new table between each pair of comments such as `<!-- totals -->` and `<!-- end -->`."""
    board = json.loads(BOARD.read_text())
    pattern = re.compile(rf"(<!-- ({'|'.join(SECTIONS)}) -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda found: f"{found[1]}{_section(found[2], board)}\n{found[3]}", page)


def update_manual() -> None:
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    update_manual()
