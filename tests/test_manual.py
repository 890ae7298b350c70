"""Runs the manual's `sh` and `python` blocks on the demo's store. `bash` blocks need the reader's own data."""

import io
import re
import shlex
import shutil
from contextlib import redirect_stdout
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
import yaml

from cof_mlflow import CofError, ShortcutTest, cof_table
from cof_mlflow.cli import main
from cof_mlflow.cli.parser import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    for page in PAGES:
        yield from re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(language):
    lines = (line for block in blocks(language) for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture(scope="module")
def demo(shared_folder, empty_database, tmp_path_factory):
    """One run of `cof demo` in a store of its own, and an `untouched` copy of the folder as the demo left it."""
    with shared_folder() as folder, redirect_stdout(io.StringIO()) as out:
        mlflow.set_tracking_uri(store := f"sqlite:///{shutil.copy(empty_database, folder)}")
        assert main(["demo"]) == 0
    untouched = shutil.copytree(folder, tmp_path_factory.mktemp("demo") / "untouched")
    return SimpleNamespace(folder=folder, store=store, out=out.getvalue(), untouched=untouched)


def test_the_demo_reproduces_table_ii_matches_the_readme_and_can_run_twice(demo, cof, monkeypatch):
    monkeypatch.chdir(demo.folder)
    mlflow.set_tracking_uri(demo.store)
    biased = cof_table("models:/digits/1", by="true_class", label="background")
    assert len(biased) == 10
    assert biased["of_images"].min() >= 0.9
    assert cof_table("models:/digits/2", label="background")["of_images"].item() <= 0.1

    def shape(text):  # The network's exact figures may move with scikit-learn's version.
        return re.sub(r"[0-9a-f]{32}|[\d.]+", "0", re.sub(r"[\s─]+", " ", text)).strip()

    shown = re.search(r"\$ make demo\n(.*?)\n…", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert shape(demo.out).startswith(shape(shown)) and "As a control" in shown
    status, again, _ = cof("demo")
    assert "digits v2 is digits v1 with" in demo.out and "An earlier demo has registered" in again
    assert status == 0 and again.partition("digits v2 is better")[2] == demo.out.partition("digits v2 is better")[2]
    assert "Gate failed" in again and "Gate passed" in again
    for version in mlflow.MlflowClient().search_model_versions():  # The registry's Compare button shows these.
        assert "cof_shortcuts/background" in mlflow.get_run(version.run_id).data.metrics
    assert len(mlflow.MlflowClient().search_model_versions()) == 2


def test_its_commands_and_programs_run(demo, tmp_path, cof):
    shutil.copytree(demo.untouched, tmp_path, dirs_exist_ok=True)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    for program in blocks("python"):
        if name := re.match(r"# (\w+\.py)\n", program):
            Path(name[1]).write_text(program)
        exec(program, {})
    assert len(commands("sh")) > 5
    for words in commands("sh"):
        assert words[0] == "cof", words
        status, _, err = cof(*words[1:])
        assert status == 0, (words, err)


def test_commands_for_the_readers_own_data_have_valid_flags():
    """`parse` raises for a flag or a value that the command does not take."""
    with pytest.raises(CofError, match="--datum"):
        parse(["scan", "--datum", "photos"])
    entries = yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"]
    parsed = {parse(words[1:]).command for words in commands("bash") if words[0] == "cof"}
    assert parsed >= {"scan", "review", "repair", "gate", "explain"}
    for words in commands("bash"):
        if words[:2] == ["mlflow", "run"]:
            parameters = entries[words[words.index("-e") + 1] if "-e" in words else "main"]["parameters"]
            assert {after.partition("=")[0] for flag, after in pairwise(words) if flag == "-P"} <= parameters.keys()
        if words[0] == "python":
            assert (ROOT / words[1]).is_file()


def test_commands_shown_with_their_output_have_valid_flags():
    lines = [line for block in blocks("console") for line in block.splitlines() if line.startswith("$ cof ")]
    assert len(lines) > 5
    for words in map(shlex.split, lines):
        assert parse(words[2:]).command == words[2]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in readme] == []


def test_its_test_files_are_valid(tmp_path):
    for text in blocks("yaml"):
        (tmp_path / "test.yaml").write_text(text)
        assert ShortcutTest.from_file(tmp_path / "test.yaml").to_yaml()


def test_its_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]


def test_the_evidence_pages_tables_are_those_of_the_scoreboard(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = import_module("manual_tables")
    page = tables.PAGE.read_text(encoding="utf-8")
    assert all(f"<!-- {section} -->" in page for section in tables.SECTIONS)
    assert tables.with_current_tables(page) == page, "Run `python benchmarks/manual_tables.py`."
