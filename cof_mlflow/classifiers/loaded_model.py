"""A model in memory, with everything that its flavour reveals about its input and output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from cof_mlflow._util.errors import CofError, describe, format_names
from cof_mlflow._util.versions import absent_requirements, unmet_requirements

_OWN_CODE = "put its folder on PYTHONPATH, or log the model again with code_paths=[...]."


@dataclass(frozen=True)
class LoadedModel:
    forward: Callable[[Any], Any]  # Takes a batch and returns the model's raw output.
    flavour: str
    # The shape of one input, without the batch axis. None stands for a side, or a whole shape, that is free or unknown.
    shape: tuple[int | None, ...] | None = None
    dtype: str = "float32"
    layout: Literal["nchw", "nhwc"] = "nhwc"  # The framework's usual layout, used if the shape is ambiguous.
    interpolation: Literal["antialias", "bilinear", "bicubic", "nearest"] = "antialias"  # That of its usual loader.
    batch_size: int = 8
    device: str = "cpu"
    module: Any = None  # The torch module, from one tensor to the output, which may be converted to ONNX.
    keras_network: Any = None  # For a Keras model, its layers, which a repair trains.
    device_scope: Callable[[], AbstractContextManager[Any]] = nullcontext  # In which Keras works on the `device`.
    fixed_batch: int | None = None  # The only batch size that the model accepts, if it has one.
    classes: list[str] | None = None
    own_settings: dict[str, Any] = field(default_factory=dict)  # The size and scaling that its framework states.
    # A transformers image processor, as a function of a uint8 picture and the options to override; and its class.
    processor: Callable[[Any, dict[str, Any]], Any] | None = None
    processor_name: str = ""
    processor_settings: dict[str, Any] = field(default_factory=dict)
    processor_copy: Any = None  # A `ProcessorCopy`, if one gives exactly what the processor gives.
    outputs: Literal["logits", "probabilities", "labels"] | None = None  # Set if the framework determines it.
    # The inputs that it may take, likeliest first, among `tensor`, `pictures`, `path`, `bytes` and `base64`.
    input_forms: tuple[str, ...] = ("tensor",)
    multi_label: bool = False  # Whether the model itself says that its scores are independent.
    requirements: Sequence[str] = ()
    place: str = ""  # Where it runs, if not in this process.


def missing_dependency(error: BaseException, requirements: Sequence[str]) -> CofError:
    """The environment that a model was logged with has its libraries, and none of the user's own code."""
    problem = f"The model needs code that is not installed here ({describe(error)})."
    if lacking := _unlike_this_machine(requirements):
        return CofError(
            f"{problem} It was logged with {format_names(lacking, 20)}. Install that, or give --model-env uv to run it "
            f"in the environment that it was logged with. If the code is your own, that cannot help: {_OWN_CODE}"
        )
    return CofError(f"{problem} If that is a library, install it. If it is your own code, {_OWN_CODE}")


def failed_to_load(uri: str, error: BaseException, requirements: Sequence[str]) -> CofError:
    remedy = ""
    if (lacking := _unlike_this_machine(requirements)) and "__main__" not in str(error):
        remedy = f" It was logged with {format_names(lacking, 5)}. To run it with those, give --model-env uv."
    if isinstance(error, AttributeError) and "get attribute" in str(error):  # A pickle holds only its class's name.
        remedy += f" A class of your own must be in a module, and not in a script or a notebook: {_OWN_CODE}"
    return CofError(f"{uri} failed to load: {describe(error)}.{remedy}")


def _unlike_this_machine(requirements: Sequence[str]) -> list[str]:
    return [*absent_requirements(requirements), *unmet_requirements(requirements)]


def ways_to_feed(model: LoadedModel) -> str:
    """Every setting that could change what this model is given."""
    flags, keys = ["--size", "--crop"], []
    if model.processor is not None or not {"path", "bytes", "base64"}.intersection(model.input_forms):
        flags.append("--preprocess raw (0-255), unit (0-1), symmetric (-1 to 1) or imagenet")
        keys += ["`mean` and `std`"]
        keys += ["`layout` (nchw, nhwc or flat)", "`channels` (1, 3 or bgr)"] * (model.processor is None)
    if model.flavour == "pyfunc":
        keys.append("`input` (tensor, or image files as path, bytes or base64)")
    text = f"Say what it takes with {', '.join(flags)}"
    text += f"; or under `classifier:` in the test file, also with {', '.join(keys)}." if keys else "."
    if model.flavour != "function":
        text += ' The model can state the same keys itself, if it is logged with metadata={"cof": {...}}.'
    if not model.place and _unlike_this_machine(model.requirements):
        text += " If it needs other versions of its libraries, give --model-env uv."
    return text
