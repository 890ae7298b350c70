"""Makes the new version's folder: the parent's files with the new weights, and nothing that holds the old ones."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import mlflow
from mlflow.models import Model

from cof_mlflow._util.errors import describe, format_names
from cof_mlflow._util.files import atomically
from cof_mlflow._util.log import logger
from cof_mlflow.repairing.trainer import Trainer, cannot_repair

# MLflow adds these. The first two name the parent, and the last holds all of it.
_OF_PARENT = ("metadata/MLmodel", "registered_model_meta", "_databricks")
_CHECKPOINTS = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", ".h5", ".keras", ".onnx", ".tflite", ".tar")
_PIN = re.compile(r"^(\s*(?:- )?)([\w.-]+)(\[[^\]]*\])?==([^\s;]+)", re.MULTILINE)


def save_repaired(trainer: Trainer, parent: Path, *, is_trial: bool = False) -> Path:
    """The new folder, beside the parent's. It has been loaded as MLflow would serve it."""
    folder = Path(shutil.copytree(parent, Path(tempfile.mkdtemp(dir=parent.parent), "model")))
    for path in (folder / name for name in _OF_PARENT):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if (dropped := _drop_checkpoints(folder)) and is_trial:
        logger.warning(f"The new version leaves out {format_names(dropped)}, which would hold the old weights.")
    try:
        if not trainer.save(folder):
            _pin_this_machine(folder)
    except RuntimeError as error:
        raise cannot_repair(f"it cannot be saved again here ({describe(error)})") from error
    # A program that was exported on a GPU loads only on one, and so does its parent.
    if (problem := _why_not_served(folder)) and not _why_not_served(parent):
        raise cannot_repair(f"once it is saved again, MLflow cannot load it ({problem})")
    return folder


def replace_members(archive: Path, contents: Mapping[str, bytes]) -> None:
    """Rewrites a zip archive with new contents for some of its files."""
    with atomically(archive) as draft, zipfile.ZipFile(archive) as old, zipfile.ZipFile(draft, "w") as new:
        for name in old.namelist():
            new.writestr(name, contents[name] if name in contents else old.read(name))


def _drop_checkpoints(folder: Path) -> list[str]:
    files = [file for file in folder.glob("extra_files/**/*") if file.suffix in _CHECKPOINTS and file.is_file()]
    for file in files:
        file.unlink()
    if files:
        model = Model.load(folder)
        for settings in (one for one in model.flavors.values() if "extra_files" in one):
            settings["extra_files"] = [one for one in settings["extra_files"] if (folder / one["path"]).exists()]
        model.save(folder / "MLmodel")
    return [file.name for file in files]


def _pin_this_machine(folder: Path) -> None:
    """A file that this machine's libraries wrote may not load in the parent's, so its pinned versions become these."""

    def installed(pin: re.Match[str]) -> str:
        try:
            version = metadata.version(pin[2]).partition("+")[0]  # A local label, such as +cpu, is not on PyPI.
        except metadata.PackageNotFoundError:
            return pin[0]
        return pin[0] if version == pin[4].partition("+")[0] else f"{pin[1]}{pin[2]}{pin[3] or ''}=={version}"

    for name in ("requirements.txt", "conda.yaml"):
        for file in (*folder.glob(name), *folder.glob(f"metadata/{name}")):
            file.write_text(_PIN.sub(installed, file.read_text(encoding="utf-8")), encoding="utf-8")


def _why_not_served(folder: Path) -> str | None:
    try:
        mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
    except Exception as error:  # Each framework has its own exception types.
        return describe(error)
    return None
