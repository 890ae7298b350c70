"""Writes new weights into a torch.export archive, and leaves its program, its format and its device as they are."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch

from cof_mlflow.repairing.saved_files import replace_members

_CONFIG = "model_weights_config.json"


def write_weights(archive: Path, parameters: Mapping[str, torch.Tensor]) -> bool:
    """Whether it could. An archive of torch before 2.9 holds no raw weights, and is written anew as a whole."""
    with zipfile.ZipFile(archive) as old:
        folder = next((name.removesuffix(_CONFIG) for name in old.namelist() if name.endswith(_CONFIG)), None)
        entries = json.loads(old.read(folder + _CONFIG))["config"] if folder else {}
        is_raw = all(name in entries and not entries[name]["use_pickle"] for name in parameters)
        files = {name: f"{folder}{entries[name]['path_name']}" for name in parameters if is_raw}
        contents = {file: bytearray(old.read(file)) for file in files.values()}
    if not is_raw:
        program = torch.export.load(archive)
        for name, parameter in parameters.items():
            program.state_dict[name].data.copy_(parameter.data)
        torch.export.save(program, archive)
        return False
    for name, parameter in parameters.items():
        if parameter.numel():
            layout = entries[name]["tensor_meta"]
            strides, offset = [one["as_int"] for one in layout["strides"]], layout["storage_offset"]["as_int"]
            stored = torch.frombuffer(contents[files[name]], dtype=parameter.dtype)
            stored.as_strided(parameter.shape, strides, offset).copy_(parameter.data)
    replace_members(archive, {file: bytes(content) for file, content in contents.items()})
    return True
