"""Images of over 8 bits, and DICOM files."""

from pathlib import Path

import cv2
import mlflow
import numpy as np
import pytest
from PIL import Image
from scenes import PLANTED, PLANTED_FLAGS, flips, planted_flips

from cof_mlflow import CofError, ShortcutTest, explain, load_run, show
from cof_mlflow._util.errors import ImageError
from cof_mlflow.imaging.decode import decode

LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16)
TWELVE_BITS = (LEVELS * (4095 / 255)).round().astype(np.uint16)


@pytest.mark.parametrize(
    ("name", "values", "high", "bits"), [("a.png", TWELVE_BITS, 4095, 12), ("a.tif", LEVELS.astype(np.int32), 255, 8)]
)
def test_few_bits_in_a_deep_file_need_a_window(name, values, high, bits, model):
    Image.fromarray(values).save(name)
    assert np.array_equal(decode(Path(name), (0, high))[..., 0], LEVELS)
    with pytest.raises(CofError, match=rf"hold {bits} bits.*--window 0,{high}"):
        explain(model, name, **PLANTED)


def test_a_window_reaches_colour_files_the_fingerprint_and_the_redrawn_picture(data, model, cof):
    for file in data.glob("*/*"):
        cv2.imwrite(str(file), cv2.imread(str(file)).astype(np.uint16) * 16)
    command = "explain", "--model", model, "--data", data, *PLANTED_FLAGS, "--no-controls"
    assert "12 bits" in cof(*command)[2] and cof(*command, "--window", "0,4080")[0] == 0
    run = load_run(model)
    assert flips(run) == planted_flips() and (255, 0, 0) in set(
        map(tuple, np.asarray(show(run, "red/0.png")).reshape(-1, 3))
    )
    stated = ShortcutTest(segmenters="grid:3", edits="fill:blue", classifier={"window": [0, 4080]})
    assert stated.fingerprint == run.test.fingerprint != stated.model_copy(update={"window": None}).fingerprint


def write_dicom(file, values, interpretation="MONOCHROME2", bits=None, **fields):
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "PatientName": "Secret^Patient"} | fields)
    dataset.set_pixel_data(values, interpretation, bits or (8 if values.dtype == np.uint8 else 12))
    dataset.save_as(file, enforce_file_format=True)
    return Path(file)


@pytest.mark.parametrize(("interpretation", "expected"), [("MONOCHROME2", LEVELS), ("MONOCHROME1", 255 - LEVELS)])
def test_dicom_follows_the_files_rescale_and_window(interpretation, expected):
    stored = LEVELS.astype(np.uint16) * 2 + 1000
    fields = {"RescaleSlope": 0.5, "RescaleIntercept": -600, "WindowCenter": [28, 500], "WindowWidth": [256, 2000]}
    file = write_dicom("1.2.840.1", stored, interpretation, **fields)
    assert np.array_equal(decode(file)[..., 0], expected)
    assert np.array_equal(decode(write_dicom("bare.dcm", LEVELS, interpretation))[..., 0], expected)
    assert np.array_equal(decode(file, (-101, -100))[..., 0], np.full_like(LEVELS, expected.flat[-1]))


@pytest.mark.parametrize(
    "fields",
    [
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": None, "WindowWidth": 400},
        {"RescaleSlope": 0.0001, "RescaleIntercept": 0, "WindowCenter": 0.2, "WindowWidth": 0.4},
    ],
)
def test_dicom_without_a_usable_rescale_or_window_shows_the_range_of_its_bits(fields):
    assert np.array_equal(decode(write_dicom("a.dcm", TWELVE_BITS, bits=12, **fields))[..., 0], LEVELS)


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_enhanced_dicom_follows_its_functional_groups(groups):
    group, rescale, window = (pytest.importorskip("pydicom").Dataset() for _ in range(3))
    rescale.update({"RescaleSlope": 1, "RescaleIntercept": -1000})
    window.update({"WindowCenter": 128, "WindowWidth": 256})
    group.update({"PixelValueTransformationSequence": [rescale], "FrameVOILUTSequence": [window]})
    file = write_dicom("a.dcm", np.array([[0, 1000, 1100, 4000]], np.uint16), **{groups: [group]})
    assert decode(file)[0, :, 0].tolist() == [0, 0, 100, 255]


@pytest.mark.parametrize("entry_type", [np.uint8, np.uint16])
def test_dicom_follows_a_table_of_8_bit_entries(entry_type):
    table = pytest.importorskip("pydicom").Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "OW", (np.arange(4096) // 16).astype(entry_type).tobytes())
    assert np.array_equal(decode(write_dicom("a.dcm", TWELVE_BITS, VOILUTSequence=[table]))[..., 0], TWELVE_BITS // 16)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"WindowCenter": 200, "WindowWidth": 401, "VOILUTFunction": ""}, [0, 64, 255]),
        ({"WindowCenter": 100, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"}, [69, 128, 243]),
        ({"WindowCenter": 100, "WindowWidth": 1}, [0, 255, 255]),
        (
            {"RescaleSlope": 0.001, "WindowCenter": 0.2, "WindowWidth": 0.8, "VOILUTFunction": "LINEAR_EXACT"},
            [64, 96, 191],
        ),
        ({"PresentationLUTShape": "INVERSE"}, [255, 249, 230]),
        ({"PresentationLUTShape": "INVERSE", "interpretation": "MONOCHROME1"}, [255, 249, 230]),
    ],
)
def test_dicom_follows_its_display_fields(fields, expected):
    assert decode(write_dicom("a.dcm", np.array([[0, 100, 400]], np.uint16), **fields))[0, :, 0].tolist() == expected


@pytest.mark.parametrize(("dtype", "bits", "scale"), [(np.uint8, 8, 1), (np.uint16, 12, 4095 / 255)])
def test_a_dark_dicom_file_stays_dark(dtype, bits, scale):
    stored = np.rint(np.array([[10, 20, 30, 40]]) * scale).astype(dtype)
    assert decode(write_dicom("a.dcm", stored, bits=bits))[0, :, 0].tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_a_dicom_file_whose_bits_say_nothing_about_its_range_needs_a_window(dtype):
    file = write_dicom("a.dcm", np.array([[0, 100, 400]], dtype), bits=16)
    with pytest.raises(ImageError, match=r"from 0 to 400.*--window"):
        decode(file)
    assert decode(file, (0, 400))[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize(("stated_bits", "scale"), [(8, 1), (16, 1), (16, 257)])
def test_a_dicom_palette_that_is_stored_in_16_bits(stated_bits, scale):
    fields = {}
    for colour, entries in {"Red": np.arange(256), "Green": 255 - np.arange(256), "Blue": np.zeros(256)}.items():
        fields[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, stated_bits]
        fields[f"{colour}PaletteColorLookupTableData"] = (entries * scale).astype("<u2").tobytes()
    file = write_dicom("a.dcm", np.array([[0, 200]], np.uint8), "PALETTE COLOR", **fields)
    assert decode(file).tolist() == [[[0, 255, 0], [200, 55, 0]]]


@pytest.mark.parametrize("name", ["image_dfl.dcm", "SC_rgb_jpeg.dcm", "MR_small_bigendian.dcm", "rtdose.dcm"])
@pytest.mark.filterwarnings("ignore")
def test_dicom_files_that_pydicom_reads_are_read(name):
    pydicom = pytest.importorskip("pydicom")
    file = Path(pydicom.__file__).parent / "data/test_files" / name
    header, picture = pydicom.dcmread(file), decode(file, (800_000, 1_300_000) if name == "rtdose.dcm" else None)
    assert picture.shape == (header.Rows, header.Columns, 3) and np.ptp(picture) > 100


def test_the_depth_of_every_image_is_checked(data, model):
    Image.fromarray(TWELVE_BITS).save(data / "red/deep.png")
    run = explain(model, data, **PLANTED, no_controls=True)
    assert run.metrics["cof_images_skipped"] == 1 and "--window 0,4095" in run.warnings[0]


def test_a_window_leaves_8_bit_colour_dicom_alone():
    colours = np.dstack([LEVELS] * 3)
    assert np.array_equal(decode(write_dicom("a.dcm", colours, "RGB"), (0, 4095)), colours)


@pytest.mark.full_report
def test_a_folder_of_dicom_files_is_explained_and_no_patient_field_reaches_the_run(data, model, capsys):
    for file in list(data.glob("*/*")):
        write_dicom(file.with_suffix(""), np.asarray(Image.open(file)), "RGB")
        file.unlink()
    (data / "red/cut.dcm").write_bytes((data / "red/0").read_bytes()[:-200])
    run = explain(model, data, **PLANTED)
    assert len(flips(run)) == 4 and run.metrics["cof_accuracy"] == 1 and "red/cut.dcm" in run.warnings[0]
    files = Path(mlflow.artifacts.download_artifacts(run_id=run.run_id, dst_path="run")).rglob("*.*")
    said = str(mlflow.get_run(run.run_id).to_dictionary()) + run.images.to_csv() + "".join(capsys.readouterr())
    assert "Secret" not in said and not any(b"Secret" in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("descriptor", "entries", "fields"),
    [
        ([4096, 2**16 - 1024, 16], np.arange(4096) * 16 + 8, {"RescaleIntercept": -1024, "RescaleSlope": 1}),
        ([4096, 0, 8], (np.arange(4096) // 16).astype(np.uint8).view("<u2"), {}),
    ],
)
def test_dicom_follows_a_table_with_a_negative_start_or_packed_entries(descriptor, entries, fields):
    table = pytest.importorskip("pydicom").Dataset()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", "US", entries.tolist())
    grey = decode(write_dicom("a.dcm", TWELVE_BITS, VOILUTSequence=[table], **fields))[..., 0]
    assert np.abs(grey.astype(int) - TWELVE_BITS // 16).max() <= 1
