"""Trains the scoreboard's models, and measures the truth about each. Nothing here uses the package.

A model is a pretrained ResNet-18, fine-tuned whole at 96 px. A folder's `strong` model is trained on its biased
images, and its `twin` on the same subjects without the bias. The weaker models are averages of those two's weights.
"""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cues
import numpy as np
import timm
import torch
from folders import Folder, for_model, read
from torchvision.transforms import v2

_EPOCHS, _BATCH, _HALVINGS = 8, 32, 6
_MEAN, _STD = (torch.tensor(values)[:, None, None] for values in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
# Changes of the whole picture, as functions of pixels from 0 to 1 with their channels first.
LIGHTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "dim light": lambda pixels: pixels * 0.6,
    "bright light": lambda pixels: pixels * 1.3,
    "warm light": lambda pixels: pixels * torch.tensor([1.12, 1, 0.82])[:, None, None],
    "cool light": lambda pixels: pixels * torch.tensor([0.82, 1, 1.12])[:, None, None],
    "haze": lambda pixels: pixels * 0.7 + 0.15,
    "faded colours": lambda pixels: v2.functional.adjust_saturation(pixels, 0.6),
    "vivid colours": lambda pixels: v2.functional.adjust_saturation(pixels, 1 / 0.6),
}
Unseen = Mapping[str, np.ndarray]


def train_models(folder: Folder, path: Path, seed: int) -> dict[str, torch.nn.Module]:
    # Varied light would keep a model from learning a planted look, and a plain model is trained as most are.
    varies_light = folder.cue is not None and folder.cue not in cues.LOOKS
    biased = _trained([path / "train", path / "mislabelled"], seed, varies_light)
    if folder.cue is None:
        return dict.fromkeys(folder.models, biased)
    twin = _trained([path / "twin"], seed, varies_light=True)
    with np.load(path / "unseen.npz") as unseen:
        pairs = {name: unseen[name][:200] for name in ("own", "other", "own classes")}
    return {"twin": twin} | {name: _blend(twin, biased, sway, pairs) for name, sway in folder.models.items()}


def _trained(splits: list[Path], seed: int, varies_light: bool) -> torch.nn.Module:
    files = [file for split in splits for file in sorted(split.glob("*/*"))]
    names, classes = np.unique([file.parent.name for file in files], return_inverse=True)
    images, targets = as_pixels(np.stack([for_model(read(file)) for file in files])), torch.from_numpy(classes)
    torch.manual_seed(seed)
    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=len(names))
    network = network.to(memory_format=torch.channels_last).train()
    optimiser, steps = torch.optim.AdamW(network.parameters(), fused=True), _EPOCHS * (len(files) // _BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps)
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(files))[: len(files) // _BATCH * _BATCH].split(_BATCH):
            pixels = _in_other_light(images[batch]) if varies_light else images[batch]
            loss = torch.nn.functional.cross_entropy(network(_normalised(pixels)), targets[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network.to(memory_format=torch.contiguous_format).eval()


def _in_other_light(pixels: torch.Tensor) -> torch.Tensor:
    def between(low: float, high: float, channels: int = 1) -> torch.Tensor:
        return torch.empty(len(pixels), channels, 1, 1).uniform_(low, high)

    grey = pixels.mean(dim=1, keepdim=True)
    pixels = grey + (pixels - grey) * 3 ** between(-1, 1)
    pixels = 0.5 + (pixels - 0.5) * between(0.6, 1.2)
    return pixels * between(0.5, 1.4) * between(0.8, 1.2, 3)


def _blend(twin: torch.nn.Module, biased: torch.nn.Module, sway: float, pairs: Unseen) -> torch.nn.Module:
    """The average of the two networks' weights that has about this sway, found by bisection."""
    if _net_pull(biased, pairs) <= sway:
        return biased
    blend, low, high = copy.deepcopy(twin), 0.0, 1.0
    for _ in range(_HALVINGS):
        part, ends = (low + high) / 2, zip(twin.state_dict().items(), biased.state_dict().values(), strict=True)
        blend.load_state_dict({name: one + part * (other - one) for (name, one), other in ends})
        low, high = (part, high) if _net_pull(blend, pairs) < sway else (low, part)
    return blend


def measure(network: torch.nn.Module, path: Path) -> dict[str, Any]:
    """The truth about a model, on the folder's unseen images.

    `sway` is the net share of them that the cue turns to the class that it points to. `light_sway` is the largest net
    share of any class's images that one of `LIGHTS` costs. `accuracy` has each set of images, and each light.
    """
    with np.load(path / "unseen.npz") as stored:
        unseen = dict(stored)
    sets = [name for name in unseen if f"{name} classes" in unseen]
    right = {name: answers(network, as_pixels(unseen[name]))[0] == unseen[f"{name} classes"] for name in sets}
    pixels, classes = as_pixels(unseen["usual"]), unseen["usual classes"]
    right |= {name: answers(network, change(pixels))[0] == classes for name, change in LIGHTS.items()}
    sides = [classes == 0, classes == 1] if classes.max() == 1 else [classes >= 0]  # Ten classes have too few each.
    losses = [right["usual"][side].mean() - right[name][side].mean() for name in LIGHTS for side in sides]
    accuracy = {name: round(float(own.mean()), 3) for name, own in right.items()}
    sways = {"sway": _net_pull(network, unseen), "light_sway": float(max(losses))}
    return {name: round(sway, 3) for name, sway in sways.items()} | {"accuracy": accuracy}


def _net_pull(network: torch.nn.Module, unseen: Unseen) -> float:
    (without, count), (with_cue, _) = (answers(network, as_pixels(unseen[name])) for name in ("own", "other"))
    target = (unseen["own classes"] + 1) % count
    return float((with_cue == target).mean() - (without == target).mean())


@torch.inference_mode()
def answers(network: torch.nn.Module, pixels: torch.Tensor) -> tuple[np.ndarray, int]:
    """Each picture's class, and the number of classes."""
    logits = torch.cat([network(_normalised(batch)) for batch in pixels.split(50)])
    return logits.argmax(dim=1).numpy(), logits.shape[1]


def as_pixels(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels.clamp(0, 1) - _MEAN) / _STD
