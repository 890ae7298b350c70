import pytest

from cof_mlflow import CofError, ShortcutTest
from cof_mlflow.config.overrides import resolve_test


def read(tmp_path, text, name="my test.yaml", encoding="utf-8"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text, encoding=encoding)
    return ShortcutTest.from_file(tmp_path / name)


def test_an_empty_file_is_the_default_test_named_after_it(tmp_path):
    assert read(tmp_path, "") == ShortcutTest(name="my test")


@pytest.mark.parametrize(
    "text", ["edits: [hue:60]", "edits: hue:60", "edits:\n- hue: 60\nexpect:", "edits: [{kind: hue, degrees: 60}]"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_way_to_type_an_edit_means_the_same(text, encoding, tmp_path):
    assert read(tmp_path, text, encoding=encoding) == ShortcutTest(name="my test", edits="hue:60")


def test_labels_stay_as_typed_through_a_round_trip(tmp_path):
    test = read(tmp_path, "expect: {007: [no, 1.50, café, 'null']}\nsegmenters: [grid:2]\nlabels: {unrecognised: no}")
    assert test.expect == {"007": ["no", "1.50", "café", "null"]}
    assert read(tmp_path, test.to_yaml(), "other.yaml") == test


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("segmentors: [grid]", "unknown option 'segmentors'. Did you mean 'segmenters'"),
        ("edits: [{kind: blur, sgima: 2}]", "edits: unknown option 'sgima'. Did you mean 'sigma'"),
        ("classifier: {preproces: raw}", "classifier: unknown option 'preproces'"),
        ("classifier: {preprocess: half}", "'raw', 'unit', 'symmetric' or 'imagenet', not 'half'"),
        ("edits: [hue:lots]", "degrees: Input should be a valid number"),
        ("edits: [fill:plaid]", "'plaid' is no colour"),
        ("edits: [grey:1]", "grey takes no argument"),
        ("edits: [blur, blur]", "two edits are called 'blur'"),
        ("segmenters: [masks:gone.json]", "gone.json does not exist"),
        ("seed: 1\nseed: 2", "line 2.*'seed' appears twice"),
        ("edits: [blur", "not valid YAML"),
        ("- blur", "must hold `key: value` lines"),
        ("version: 2\nnovelty: 1", "version 2; this release reads up to 1"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(CofError, match=message):
        read(tmp_path, text)


def test_the_fingerprint_hashes_files_by_content_wherever_they_lie(tmp_path):
    def fingerprint(folder, code):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{folder}.py").write_text(code)
        return read(tmp_path, f"edits: [python:{folder}.py:edit]", f"{folder}/test.yaml").fingerprint

    assert fingerprint("a", "x = 1") == fingerprint("b", "x = 1") != fingerprint("c", "x = 2")


def test_the_fingerprint_covers_what_decides_the_attempts():
    base = {"segmenters": "grid", "edits": ["blur", "grey"]}
    same = [{}, {"name": "x"}, {"expect": "top"}, {"classifier": {"resize": 8}}, {"segmenters": "grid:3"}]
    other = [{"seed": 1}, {"segmenters": "grid:2"}, {"edits": "blur:2"}, {"labels": {"unrecognised": True}}]
    # Pinned: stored runs stay comparable with new ones only while this value holds.
    assert {ShortcutTest(**base | change).fingerprint for change in same} == {"8665eee4233229bc4cbdf391222cb677"}
    assert len({ShortcutTest(**base | change).fingerprint for change in [{}, *other]}) == 5


def test_a_flag_replaces_the_files_whole_list(tmp_path):
    test = resolve_test(read(tmp_path, "edits: [blur, grey]\nseed: 3\nexpect: a"), edits=["noise"], seed=0, expect=())
    assert ([edit.name for edit in test.edits], test.seed, test.expect) == (["noise"], 0, {"*": ["a"]})


@pytest.mark.parametrize(
    ("file", "text"),
    [("c.txt", "\ufeffmare, female horse\r\nzebra\r\n\r\n"), ("c.json", '{"1": "zebra", "0": "mare, female horse"}')],
)
def test_class_names_from_a_file(file, text, tmp_path):
    (tmp_path / file).write_text(text)
    assert resolve_test(None, **{"classifier.classes": file}).classifier.classes == ["mare, female horse", "zebra"]
