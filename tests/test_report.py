"""The reports in a real browser."""

import itertools
import json
import shlex
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rule_models import has_mark, rule_test, scenes, species_of
from scenes import HOSTILE, PLANTED, PLANTED_FLAGS, log_sklearn, write_scenes

from cof_mlflow import Segment, ShortcutTest, cof_table, compare, explain, load_run, review
from cof_mlflow.evidence.verdict import Verdict
from cof_mlflow.report.formats import markdown_text, percent
from cof_mlflow.report.wording import count

CLASSES = ["__proto__", "it's <b>", "plain"]
READ_ROWS = """() => [...document.querySelectorAll("#chart .row")].map(row =>
    [...row.parentNode.querySelectorAll(".name, .verdict"), ...row.querySelectorAll("th button, .value > *")]
        .map(cell => cell.textContent))"""
CHOOSE = """filters => {
    for (const [name, value] of Object.entries(filters)) {
        if (name === "frequency") document.querySelector(`[value=${value}]`).checked = true;
        else document.getElementById(name).value = value ?? "";
    }
    document.getElementById("controls").dispatchEvent(new Event("change"));
}"""


def artifact(run, name):
    return Path(mlflow.artifacts.download_artifacts(run_id=run.run_id, artifact_path=name, dst_path=run.run_id))


def open_report(page, run):
    page.goto(artifact(run, "report.html").resolve().as_uri())
    page.wait_for_selector(".chart tbody tr")


def messy_run(**options):
    """Three classes, wrong answers, repeated and hostile labels, two edits of which one fails, and a skipped image."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (90, 3, 3, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)

    def segmenter(image, context):
        if context.image_id == "000007":
            raise ValueError("<i>unlucky</i>")
        cells = np.arange(9).reshape(3, 3).repeat(4, axis=0).repeat(4, axis=1)
        return [Segment(context.rng.choice(HOSTILE[-4:]), cells == cell) for cell in context.rng.permutation(9)[:5]]

    def flaky(image, segment, context):
        return 255 - image if context.rng.random() < 0.9 else None

    def model(batch):
        return batch.mean(axis=(1, 2)) / 10

    truth = [CLASSES[best if rng.random() < 0.6 else rng.integers(3)] for best in model(images).argmax(1)]
    test = {"segmenter": segmenter, "edit": ["fill:red", flaky], "expect": HOSTILE[-1]}
    return explain(model, images, true_classes=truth, classes=CLASSES, **test, **options)


@pytest.fixture(scope="module")
def messy(store, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("messy"))
        patch.setenv("COF_CACHE_DIR", "cache")
        mlflow.set_tracking_uri(store)
        return messy_run()


def as_shown(row, frequency):
    part, whole, unit = {
        "count": (row["count"], row["segments_edited"], "region"),
        "share": (row["count"], row["flips"], "flip"),
        "of_images": (row["images_flipped"], row["images_in_group"], "image"),
        "when_present": (row["images_flipped"], row["images_present"], "image"),
    }[frequency]
    cells = [str(part) if frequency == "count" else percent(row[frequency]), f"{part} of {count(whole, unit)}"]
    if frequency != "count" and whole:
        cells.append(f"{percent(row[f'{frequency}_low'])} to {percent(row[f'{frequency}_high'])}")
    return [row["label"], row["verdict"], row["edit"], *cells]


def test_its_numbers_are_cof_tables_under_every_filter(page, messy):
    open_report(page, messy)
    for (class_, label), edit, only, position in itertools.product(
        [(None, None), (CLASSES[0], None), (None, HOSTILE[-1]), (CLASSES[1], HOSTILE[-2])],
        [None, "python:flaky"],
        [None, "misclassified", "corrected"],
        [None, "top left"],
    ):
        table = cof_table(messy, class_=class_, label=label, edit=edit, only=only, by=["position"] * bool(position))
        table = table.assign(flips=table["count"].sum())
        table = table[table["position"] == position] if position else table
        for frequency, verdict in itertools.product(["count", "share", "of_images", "when_present"], [None, "too few"]):
            filters = {"class": class_, "label": label, "edit": edit, "only": only, "position": position}
            page.evaluate(CHOOSE, filters | {"verdict": verdict, "frequency": frequency})
            rows = [row for row in table.to_dict("records") if verdict in (None, row["verdict"])]
            assert sorted(page.evaluate(READ_ROWS)) == sorted(as_shown(row, frequency) for row in rows), filters
    assert page.problems == []


def test_the_heat_map_the_flows_and_the_command_follow_the_table(page, cof, messy):
    open_report(page, messy)
    classes = page.locator("#heat thead button").all_text_contents()
    cells = {
        (row.locator("th").text_content(), name): cell
        for row in page.locator("#heat tbody tr").all()
        for name, cell in zip(classes, row.locator("td").all_text_contents(), strict=True)
    }
    by_class = cof_table(messy, by="class").to_dict("records")
    assert cells == {
        (f"{row['label']} · {row['edit']}", row["class"]): f"{row['when_present']:.0%}" for row in by_class
    }

    page.locator("#heat").get_by_role("button", name=CLASSES[1]).click()
    page.get_by_role("button", name=f"fill:red on {HOSTILE[-1]}").click()
    flips = messy.results.query("role == 'segment' and counterfactual and original_class == @CLASSES[1]")
    own = flips.query("label == @HOSTILE[-1] and edit == 'fill:red'")
    images = own["image_id"].nunique()
    assert f"{len(own)} edits in {images} images" in page.locator(".detail").text_content() and len(own) > images
    turned = own.loc[own["edited_class"] == CLASSES[0], "image_id"].nunique()
    assert f"{CLASSES[1]} → {CLASSES[0]} in {turned} images" in page.locator(".flows").text_content()

    for verdict, position in itertools.product(page.locator("#verdict option").all_text_contents()[1:], [None, "top"]):
        page.evaluate(CHOOSE, {"verdict": verdict, "position": position})
        status, out, _ = cof(*shlex.split(page.locator("#command").text_content())[1:], "--format", "json")
        listed = sorted([row["label"], row["verdict"], row["edit"]] for row in json.loads(out))
        assert status == 0 and listed == sorted(row[:3] for row in page.evaluate(READ_ROWS))


def test_the_view_is_in_the_address_and_can_be_reset(page, messy):
    open_report(page, messy)
    everything = page.evaluate(READ_ROWS)
    page.evaluate(CHOOSE, {"label": HOSTILE[-2], "class": CLASSES[1], "frequency": "share"})
    page.locator(".row button").first.click()
    chosen = page.evaluate(READ_ROWS)
    page.reload()
    page.wait_for_selector(".detail")
    assert page.evaluate(READ_ROWS) == chosen != everything
    page.get_by_role("button", name="Reset").click()
    assert page.evaluate(READ_ROWS) == everything and page.url.endswith(("#", ".html"))


def test_it_names_what_was_skipped_and_every_row_has_a_picture_in_every_class(page, messy):
    open_report(page, messy)
    assert "000007: python:segmenter failed: ValueError: <i>unlucky</i>" in page.locator("#skipped").text_content()
    assert "1 image that had to be skipped" in page.locator("#summary").text_content()
    assert page.locator(".warnings li").all_text_contents() == messy.warnings
    for row in cof_table(messy, by="class").query("count > 0").to_dict("records"):
        page.evaluate(CHOOSE, {"class": row["class"], "label": row["label"], "edit": row["edit"]})
        page.locator(".row button").click()
        assert page.locator(".detail .sample").first.locator("img").count() >= 3
        page.get_by_role("button", name="Reset").click()

    most = messy.results.query("role == 'segment'").groupby("image_id")["counterfactual"].sum().max()
    fragile = page.locator("#fragile > details").first
    assert fragile.locator("summary b").text_content().startswith(f"{most} of ")
    fragile.locator("summary").first.click()
    assert fragile.locator(".sample img").first.is_visible()


def test_it_works_by_keyboard_and_hostile_text_stays_text(page, messy):
    open_report(page, messy)
    page.locator("[name=frequency]:checked").focus()
    page.keyboard.press("ArrowRight")
    assert page.locator("#meaning").text_content().startswith("of_images: ")
    for key in ["Tab"] * 8 + ["Enter"]:
        page.keyboard.press(key)
    assert page.locator(":focus").get_attribute("aria-expanded") == "true"
    small = page.locator(".detail img").first.bounding_box()["width"]
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    assert page.locator("dialog img").first.bounding_box()["width"] > 2 * small
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()
    assert set(page.locator(".cue .name").all_text_contents()) == set(HOSTILE[-4:])
    assert page.locator("img:not([src^='data:']), i, b b").count() == 0 and page.problems == []


def test_at_320_pixels_the_bars_are_wide_and_nothing_scrolls_sideways(page, messy):
    page.set_viewport_size({"width": 320, "height": 640})
    for run in (messy, compare(messy, messy)):
        open_report(page, run)
        assert page.locator(".track").first.bounding_box()["width"] > 250
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_many_cues_left_out_cues_and_empty_views(page, data, model):
    def segmenter(image, context):
        cells = np.arange(16).reshape(4, 4).repeat(6, axis=0).repeat(6, axis=1)
        return [] if context.image_id == "red/0.png" else [Segment(f"cell {n}", cells == n) for n in range(16)]

    test = ShortcutTest(labels={"keep": [f"cell {n}" for n in range(14)]}, edits=["fill:blue", "blur"])
    run = explain(model, data, test=test, segmenter=segmenter, expect="cell 0", no_controls=True)
    open_report(page, run)
    summary = page.locator("#summary").text_content()
    for fact in ("2 kinds of region that the test leaves out: cell 14, cell 15", "1 image in which nothing was edited"):
        assert fact in summary
    assert "supposed to rely on 'cell 0'" in summary and not page.locator("#by-class").is_visible()
    assert page.locator("#chart tbody").count() == 12 and page.locator(".row").count() == 24
    page.get_by_role("button", name="Show all").click()
    assert page.locator("#chart tbody").count() == 14
    page.evaluate(CHOOSE, {"label": "cell 0", "position": "bottom left"})
    assert page.locator("#status").text_content() == (
        "No row fits all of “Cue: cell 0”, “Position: bottom left”. There are rows without “Position: bottom left”."
    )


def test_a_verdict_is_shown_with_its_reason(page, tmp_path, model):
    def segmenter(image, context):
        cells = np.arange(9).reshape(3, 3).repeat(8, axis=0).repeat(8, axis=1)
        rare = [Segment("rare", cells == 0)] * (context.image_id == "red/0.png")
        whole = [Segment("whole", cells >= 0)] * (context.image_id == "red/1.png")
        return [Segment("corner", cells == 0), Segment("centre", cells == 4), *rare, *whole]

    run = explain(model, write_scenes(tmp_path / "many", 20), segmenter=segmenter, edit="fill:blue")
    seen = {}
    for reviewed in (run, review(run, expect="centre"), review(run, expect="corner")):
        open_report(page, reviewed)
        for heading in page.locator(".cue").all():
            seen[heading.locator(".verdict").text_content()] = heading.locator(".reason").text_content()
        assert page.locator("#summary .sample img").count() == 4 and page.problems == []
    assert set(seen) == set(Verdict) - {Verdict.SUSPECTED, Verdict.MINOR}
    assert seen["shortcut"].startswith("Sway 100% ") and seen["no evidence"].startswith("Sway 0% (")
    assert seen["too few"] == "No verdict, because its masks cover nearly the whole picture."


@pytest.mark.parametrize(("images", "verdict"), [(100, "suspected"), (800, "minor")])
def test_a_small_sway_is_shown_with_its_figure(page, images, verdict):
    def model(batch):
        return np.where(has_mark(batch) & (batch[:, 12, 12, 2] == 255), 1, species_of(batch).clip(0))

    photos = scenes(np.arange(images) % 2, marked=range(1, images, 2))
    photos[::20, 12, 12, 2] = 255  # The mark turns a tenth of the other class.
    open_report(page, explain(model, photos, test=rule_test(), preprocess="raw", size=32))
    heading = page.locator(".cue", has=page.locator(".verdict", has_text=verdict))
    assert heading.locator(".reason").text_content().startswith("Sway 10% (")


def follow(page, name):
    link = page.get_by_role("link", name=name, exact=True).first
    link.evaluate("link => link.removeAttribute('target')")  # So that this page's listeners see what follows.
    link.click()


def test_from_the_version_page_to_a_counterfactual_and_a_comparison_in_a_real_server(server, page, name, tmp_path):
    def segmenter(image):
        corner = np.zeros(image.shape[:2], bool)
        corner[:8, :8] = True
        return [Segment(HOSTILE[-2], corner), Segment("background", ~corner)]

    data, runs = write_scenes(tmp_path / "many", 20), []
    for number in (1, 2, 3):
        log_sklearn(name)
        runs.append(explain(f"models:/{name}/{number}", data, segmenter=segmenter, edit="fill:blue"))
    explain(f"models:/{name}/1", data, test=ShortcutTest(name="other"), **PLANTED, no_controls=True, no_samples=True)
    compare(*runs)
    page.goto(f"{server.url}/#/models/{name}")
    page.get_by_text(f"Relies on: {markdown_text(HOSTILE[-2])}."[:20]).first.wait_for()
    assert "cof:begin" not in page.locator("#root").text_content()

    page.goto(f"{server.url}/#/models/{name}/versions/1")
    assert page.locator("img[src*=finding]").evaluate("image => image.decode().then(() => image.naturalWidth)") == 820
    assert page.get_by_role("link", name="report", exact=True).count() == 2
    follow(page, "report")
    frame = page.frame_locator("iframe")
    frame.get_by_label("Predicted class", exact=True).select_option("red")
    frame.get_by_role("button", name=f"fill:blue on {HOSTILE[-2]}").click()
    card = frame.locator(".detail .sample").first
    assert "red → blue" in card.text_content() and "Now says blue (96%)" in card.text_content()
    assert frame.locator(".row .value b").first.text_content() == "100.0%"
    card.locator("img").first.click()
    assert frame.locator("dialog img").count() == 4

    page.goto(f"{server.url}/#/models/{name}/versions/2")
    follow(page, "comparison")
    word = frame.locator(".versions .name", has_text="background")
    assert word.evaluate("word => word.getClientRects().length") == 1  # It is not broken across lines.
    assert frame.locator(".versions tbody").first.locator(".side").count() == 3
    page.get_by_role("tab", name="Overview").click()
    assert page.get_by_role("link", name=f"{name} v3").first.get_attribute("href").endswith(f"{name}/versions/3")
    assert [problem for problem in page.problems if not problem[0].startswith("http")] == []


def test_a_comparison_shows_the_images_that_it_counts(page, data, name):
    log_sklearn(name, classes=["<script>", "red"])
    biased = explain(f"models:/{name}/1", data, **PLANTED, expect="centre")
    blind = explain(
        lambda images: images[:, -1, -1, 0] > 125, data, classes=["<script>", "red"], **PLANTED, expect="centre"
    )
    comparison = compare(biased, blind)
    open_report(page, comparison)
    corner = page.locator(".versions tbody", has_text="top left")
    assert corner.locator(".value").all_text_contents() == ["100.0%", "0.0%"]
    wrong = (~blind.images.query("true_class == 'red'")["correct"]).sum()
    assert "4 stopped flipping" in corner.text_content() and f"misclassifies {wrong} of" in corner.text_content()
    cards = page.locator("h3:has-text('top left') + .samples .sample")
    assert sorted(cards.locator("h4").all_text_contents()) == [f"red/{n}.png, which truly is red" for n in range(4)]
    assert cards.first.locator("img").count() == 3 and cards.locator("tr:has-text('which is wrong')").count() == wrong
    assert cards.first.locator("tr").nth(1).locator("td").all_text_contents() == [
        "red (96%)",
        "flips to <script> (96%)",
    ]
    assert "stays" in cards.first.locator("tr").last.text_content() and page.problems == []


def test_a_private_run_holds_no_pixels_and_nor_does_its_comparison(page, client, messy):
    private = messy_run(no_samples=True)
    names = {file.path for file in client.list_artifacts(private.run_id)}
    assert names.isdisjoint({"samples", "thumbnails.parquet", "finding.png"})
    open_report(page, private)
    page.locator(".row button").first.click()
    assert page.locator(".sample").count() > 0 and page.locator("img").count() == 0
    open_report(page, compare(messy, private))
    assert page.locator("img").count() == 0


def test_samples_are_bounded(messy):
    stored = pd.read_parquet(artifact(messy, "thumbnails.parquet"))
    assert len(stored) <= 92 < messy.results["counterfactual"].sum()


def markdown_words(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    parts = [child for token in tokens for child in token.children or ()]
    return " ".join("".join(part.content for part in parts).split()), {part.type for part in parts}


def test_one_summary_is_in_the_terminal_the_report_the_model_card_and_the_registry(page, cof, name, client, tmp_path):
    log_sklearn(name)
    flags = "--data", write_scenes(tmp_path / "many", 20), *PLANTED_FLAGS, "--edit", "blur", "--expect", "centre"
    printed = cof("explain", "--model", f"models:/{name}/1", *flags)[1]
    run = load_run(f"models:/{name}/1")
    open_report(page, run)
    points = page.locator("#overview + .points, #summary .points")
    sentences = [run.finding, *points.locator("dd:not(:has(ul, code)), li, code").all_text_contents()]
    headings = ["Next", "Evidence", "How sure", "Consequence", "Expected", "Not tested"]
    assert points.locator("dt").all_text_contents() == headings
    assert "sways 100% of the" in run.finding and "(95% interval" in run.finding
    places = artifact(run, "model_card.md").read_text(), client.get_model_version(name, "1").description
    for text in (" ".join(printed.split()), *(markdown_words(place)[0] for place in places)):
        assert all(" ".join(sentence.split()) in text for sentence in sentences)
        assert "any edit" in text and "removes a region's texture" in text

    logged = json.loads(artifact(run, "cof_table.json").read_text())
    assert len({row[0] for row in logged["data"]}) == len(cof_table(run)) == 18
    assert "| top left | fill:blue | 50.0% (20 of 40 images) |" in artifact(run, "cof_table.md").read_text()
    assert "cof_model_registered_at" not in client.get_run(run.run_id).data.params


def test_the_model_card_holds_the_test_the_data_and_the_limits_as_text(messy):
    text, kinds = markdown_words(artifact(messy, "model_card.md").read_text())
    assert not any(kind.startswith(("html", "link")) for kind in kinds)
    for fact in (messy.finding, messy.test.fingerprint, "89 images", "python:flaky", "stays hidden"):
        assert fact in text
    assert "000007" in messy.warnings[0] and "000007" not in text and "Skipped 1 of 90" in text
    assert len(messy.warnings) == 2 and "The edit python:flaky failed on 37 segments" in text
    assert percent(cof_table(messy)["when_present"].iloc[0]) in text


@pytest.mark.full_report
def test_the_size_is_bounded_even_for_noise():
    images = np.random.default_rng(0).integers(0, 256, (30, 256, 256, 3), np.uint8)
    run = explain(
        lambda batch: batch.sum(axis=(1, 2, 3)) % 9, images, segmenter="grid:2", edit="noise", no_controls=True
    )
    assert artifact(run, "report.html").stat().st_size < 6_500_000
