import json
import os
import struct
import zlib

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies
from PIL import Image
from scenes import PLANTED, flips, planted_flips, scene
from untracked import untracked_run

from cof_mlflow import CofError, Segment, ShortcutTest
from cof_mlflow._util.errors import ImageError
from cof_mlflow._util.sheets import read_text
from cof_mlflow.datasets import open_dataset
from cof_mlflow.engine.segmentation import Segmentation
from cof_mlflow.imaging.decode import decode

QUICK = PLANTED | {"no_controls": True}
LISTED = [("blue/0.png", "001"), ("red/0.png", "NA")]


def listed(data):
    return [(item.image_id, item.true_class) for item in open_dataset(data).items if item.content_hash]


@pytest.mark.parametrize(
    "text",
    [
        "path,class\nblue/0.png,001\nred/0.png,NA\n",
        "\ufeffFile Name; Label \r\nblue\\0.png; 001\r\n;\r\n\r\nred\\0.png;NA\r\n",
        'Holdout images, May\n\n,IMAGE,Class,notes,\n0,"./blue/0.png",001,"a, b",\n1,red/0.png,NA,,\n',
        "sep=;\nclass;path\nNA;red/0.png\n001;blue/0.png\nNA;red/0.png",
        "path\tclass\nblue/0.png\t001\nred/0.png\tNA",
        "blue/0.png,001\nred/0.png,NA",
        "path,class\nblue/0.png,001\nSubtotal,1\nred/0.png,NA\nTotal,2\n",
        "class,path\n001,blue/0.png\nNA,red/0.png\nGrand Total: 2 images,\n",
    ],
)
def test_a_csv_as_it_is_really_saved(text, data):
    (data / "list.csv").write_bytes(text.encode())
    assert listed(data / "list.csv") == LISTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "names", [("Bär", "Möwe"), ("café", "œuf"), ("niño", "É"), ("blåbær", "20°–30°"), ("Ã", "maçã")]
)
def test_a_csv_with_accents_as_excel_saves_it(encoding, names, data):
    (data / "list.csv").write_bytes(
        "path\tclass\r\nblue/0.png\t{}\r\nred/0.png\t{}\r\n".format(*names).encode(encoding)
    )
    assert listed(data / "list.csv") == [("blue/0.png", names[0]), ("red/0.png", names[1])]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(strategies.text(strategies.characters(exclude_categories=["C"]), min_size=1))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "any.txt").write_text(f"path,class\na.png,{text}", encoding="utf-8")
    assert read_text(file) == f"path,class\na.png,{text}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,class\nred/0.png,mare, female horse", "line 2, has 3 cells"),
        (b"path,class\nred/0.png,a\nred/0.png,b", "line 3, lists red/0.png again"),
        (b"path,class,label\nred/0.png,a,1", "several class columns"),
        (b"photo,kind\n17,a", "no column of images among: photo, kind"),
        (b"path,class\n,a", "line 2, has the class 'a' and no image"),
        (b"path\nC:\\photos\\99.png", "Windows"),
        (b'path,class\nred/0.png,"a\nred/1.png,b', "quotation mark"),
        ("path,class\nred/0.png,кошка\nred/1.png,собака".encode("cp1251"), "CSV UTF-8"),
        ("path\n0.png".encode("utf-16-le"), "CSV UTF-8"),
        (b"path,class\n", "lists no images"),
    ],
)
def test_an_ambiguous_csv_names_the_cause(content, message, data):
    (data / "list.csv").write_bytes(content)
    with pytest.raises(CofError, match=message):
        open_dataset(data / "list.csv")


def test_every_form_of_data_gives_the_folders_result(model, data, tmp_path):
    files = sorted(data.glob("*/*"))
    ids, classes = [file.relative_to(data).as_posix() for file in files], [file.parent.name for file in files]
    pd.DataFrame({"path": ids, "class": classes}).to_csv(data / "list.csv")
    pd.DataFrame({"path": ids, "label": [0] * 4 + [1] * 4}).to_parquet(data / "paths.parquet")
    packed = [{"bytes": file.read_bytes(), "path": name} for file, name in zip(files, ids, strict=True)]
    frame = pd.DataFrame({"image": packed, "label": classes})
    frame.to_parquet(tmp_path / "bytes.parquet")
    with mlflow.start_run() as run:
        mlflow.log_artifacts(data, "photos")
    uri = f"runs:/{run.info.run_id}/photos"
    for form in (data / "list.csv", data / "paths.parquet", tmp_path / "bytes.parquet", frame, uri, f"{uri}/list.csv"):
        explanation = untracked_run(model, form, **QUICK)
        assert flips(explanation) == planted_flips()
        assert explanation.metrics["cof_accuracy"] == 1
        assert explanation.data_digest == open_dataset(data).digest


def test_arrays(model):
    images = np.stack([scene("blue"), scene("red")])
    for form in (images, list(map(Image.fromarray, images))):
        explanation = untracked_run(model, form, true_classes=["blue", "red"], **QUICK)
        assert (flips(explanation), explanation.metrics["cof_accuracy"]) == ({("000001", "top left")}, 1)
    for bad, message in ((images / 255, "float64"), (images.transpose(0, 3, 1, 2), "shape"), ([], "0 images")):
        with pytest.raises(CofError, match=message):
            untracked_run(model, bad, **QUICK)


ORANGE = Image.new("RGB", (16, 16), (200, 100, 0))
PICTURES = {
    "cmyk.JPG": (ORANGE.convert("CMYK"), (200, 100, 0)),
    "grey.png": (Image.new("L", (4, 4), 70), (70, 70, 70)),
    "palette.png": (ORANGE.quantize(), (200, 100, 0)),
    "alpha.png": (Image.new("RGBA", (4, 4), (0, 0, 200, 128)), (127, 127, 227)),
    "grey alpha.png": (Image.new("LA", (4, 4), (9, 0)), (255, 255, 255)),
    "16 bits.png": (Image.fromarray(np.full((4, 4), 257 * 90, np.uint16)), (90, 90, 90)),
    "16 bits.TIFF": (Image.fromarray(np.full((4, 4), 257 * 90, np.uint16)), (90, 90, 90)),
    "float.tif": (Image.new("F", (4, 4), 0.2), (51, 51, 51)),
    **{f"猫.{suffix}": (ORANGE, (200, 100, 0)) for suffix in ("webp", "bmp", "HEIC")},
}


@pytest.mark.parametrize("name", PICTURES)
def test_every_kind_of_image_file(name, tmp_path):
    if name.endswith("HEIC"):
        pytest.importorskip("pillow_heif").register_heif_opener()
    picture, colour = PICTURES[name]
    picture.save(tmp_path / name)
    (item,) = open_dataset(tmp_path).items
    assert item.image_id == name
    assert item.load()[1, 1].tolist() == pytest.approx(colour, abs=3)


def test_clutter_is_passed_over_and_any_file_name_is_text(data):
    for name in (".DS_Store", "._0.png", "Thumbs.db"):
        (data / "red" / name).write_text("clutter")
    (data / "red/0.png").rename(data / "red" / os.fsdecode(b"caf\xe9.png"))
    assert [name for name, _ in listed(data)][-5:] == [
        "blue/3.png",
        "red/1.png",
        "red/2.png",
        "red/3.png",
        r"red/caf\xe9.png",
    ]


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side, tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, b"IDAT"))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.raises(ImageError, match="150,000,000"):
        decode(tmp_path / "huge.png")


def found(segmenter, image_id="red/0.png"):
    segment_dataset = Segmentation(ShortcutTest(segmenters=[segmenter], labels={"unrecognised": False}))(
        scene("red"), image_id
    )
    return {entry.segment.label: int(entry.segment.mask.sum()) for entry in segment_dataset.found}


def test_too_many_segments_are_refused_before_their_masks_are_read(tmp_path):
    annotations = [{"image_id": 1, "category_id": 1, "segmentation": "never read"}] * 1001
    coco = {
        "images": [{"id": 1, "file_name": "0.png"}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": annotations,
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    for segmenter in ("masks:coco.json", lambda image: [Segment("a", image[..., 0] > 0)] * 1001):
        with pytest.raises(ImageError, match="limit is 1,000"):
            found(segmenter)


def write_mask(folder, mode, side=24):
    indices = np.zeros((side, side), np.uint8)
    indices[:8, :8], indices[20:, :] = 1, 2
    picture = Image.fromarray(indices)
    if mode != "L":
        picture.putpalette([0, 0, 0, 255, 0, 0, 0, 128, 255])
    (folder / "red").mkdir(parents=True, exist_ok=True)
    picture.convert(mode).save(folder / "red/0.png")


@pytest.mark.parametrize(
    ("modes", "name", "legend"),
    [
        ("L P", "legend.json", '{"1": "no", "2": "001"}'),
        ("L P", "legend.yaml", "no: 1\n'001': 2"),
        ("L P", "legend.csv", "\ufeffLegend\r\nID;Name\r\n1;no\r\n;\r\n2;001"),
        ("L P", "labels.txt", "1 no\n2: 001"),
        ("L P", "labels.txt", "no 1\n001 = 2"),
        ("L P", "legend.json", '{\n\t"1": "no",\n\t"2": "001"\n}'),
        ("P RGB", "labels.txt", "255 0 0\tno\n0 128 255\t001"),
        ("P RGB RGBA", "legend.json", '{"no": [255, 0, 0], "001": "#0080FF"}'),
        ("P RGB", "class_dict.csv", "name, r, g, b\nno, 255, 0, 0\n001, 0, 128, 255"),
        ("P RGB", "labelmap.txt", "# label:color_rgb:parts:actions\nno:255,0,0::\n001:0,128,255::"),
    ],
)
def test_label_pngs(modes, name, legend, tmp_path):
    for mode in modes.split():
        write_mask(tmp_path / "masks", mode)
        (tmp_path / "masks" / name).write_bytes(legend.encode())
        assert found("masks:masks") == {"no": 64, "001": 96}


def test_faulty_label_pngs_are_named_and_missing_ones_counted(model, data, tmp_path):
    write_mask(tmp_path / "masks", "L")
    with pytest.raises(CofError, match="one legend"):
        found("masks:masks")
    (tmp_path / "masks/legend.json").write_text('{"1": "corner"}')
    with pytest.raises(ImageError, match="legend lacks: 2"):
        found("masks:masks")
    (tmp_path / "masks/legend.json").write_text('["rest", "corner", "floor"]')
    Image.new("L", (12, 12)).save(tmp_path / "masks/red/1.png")
    explanation = untracked_run(model, data, segmenter="masks:masks", edit="fill:blue", no_controls=True)
    assert flips(explanation) == {("red/0.png", "corner")}
    assert (explanation.metrics["cof_images_without_mask"], explanation.metrics["cof_images_skipped"]) == (6, 1)
    assert "red/1.png (its mask has shape (12, 12)" in explanation.warnings[0]


def test_a_legend_with_one_broken_line_is_refused(tmp_path):
    write_mask(tmp_path / "masks", "L")
    (tmp_path / "masks/labels.txt").write_text("1 corner\nfloor\n3 sky")
    with pytest.raises(CofError, match="not in the line 'floor'"):
        found("masks:masks")


def test_data_rows_are_never_taken_for_a_header_or_joined_by_stray_quotes(data):
    (data / "list.csv").write_text("red/0.png,image\nred/1.png,file")
    assert listed(data / "list.csv") == [("red/0.png", "image"), ("red/1.png", "file")]
    (data / "list.csv").write_text('path,class\nred/0.png,"red\nred/1.png,"red\nred/2.png,red')
    with pytest.raises(CofError, match="quotation mark"):
        listed(data / "list.csv")


def test_a_class_that_sounds_like_a_total_is_kept(data):
    (data / "red/0.png").rename(data / "red/crash.png")
    (data / "list.csv").write_text("label,image_id\ntotal loss,crash\nTotal,1 image\n")
    assert open_dataset(data / "list.csv").classes == ["total loss"]
